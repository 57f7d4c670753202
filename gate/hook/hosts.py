"""Each host's hook protocol, as a table: its events, its tools and the shape of a reply.

The hook imports this for every tool call, so it imports nothing slow.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

Data = dict[str, Any]
Ending = tuple[Literal["done", "failed"], Data | None]
"""An outcome and its result."""

UNKNOWN: Ending = ("done", {"outcome": "unknown", "detail": "It ran. The host does not say how it went."})


class Tool(NamedTuple):
    """One of a host's own tools. Each field of its input that is not named here keeps its name."""

    action: str
    place: str | None = None
    """The field that names its file, or for a command its directory."""
    renamed: Mapping[str, str] = {}
    """From the host's name for a field to the action's."""
    searches: bool = False
    """Whether it may name no place, and then reads the working directory."""
    keeps_name: bool = False
    """Whether a rule may also match it by the host's name for it."""


class Format(NamedTuple):
    title: str
    before: str
    after: tuple[str, ...]
    tools: Mapping[str, Tool]
    allow: Callable[[Data | None, str], Data | None]
    """The reply, from the edited input if there is one, and what the model is to be told if anything."""
    deny: Callable[[str], Data]
    ending: Callable[[Data], Ending]
    """From the event after the tool."""
    tells_after: bool = False
    """Whether only the reply to the event after the tool reaches the model."""
    merges_edits: bool = False
    """Whether a field that an edit leaves out may keep its old value."""
    respells: bool = False
    """Whether it writes `_` for whatever is no letter or digit in the name of an MCP server or tool."""


def specific(event: str, **fields: Any) -> Data:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return {"hookSpecificOutput": {"hookEventName": event, **given}}


def _claude_allow(edited: Data | None, told: str) -> Data:
    return specific(
        "PreToolUse",
        permissionDecision="allow",
        permissionDecisionReason="Approved in PauseMesh.",
        updatedInput=edited,
        additionalContext=told,
    )


def _claude_deny(reason: str) -> Data:
    return specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)


def _claude_ending(event: Data) -> Ending:
    match event:
        case {"hook_event_name": str(name)} if name.endswith("Failure"):
            return "failed", {"error": str(event.get("error", "")).partition("\n")[0][:200]}
        case {"tool_response": {"interrupted": True}}:
            return "failed", {"error": "It was interrupted."}
        case {"tool_response": {"backgroundTaskId": _}} | {"tool_input": {"run_in_background": True}}:
            return UNKNOWN
        case _:
            return UNKNOWN if event.get("tool_name") == "Monitor" else ("done", None)


_REPLACES = {"oldString": "old_string", "newString": "new_string"}
# VS Code, Cursor and Copilot CLI load Claude Code's hooks too.
_OF_OTHER_HOSTS = {
    # VS Code
    **dict.fromkeys(("run_in_terminal", "send_to_terminal", "create_and_run_task"), Tool("shell")),
    **dict.fromkeys(("create_file", "insert_edit_into_file", "edit_notebook_file"), Tool("edit", "filePath")),
    "replace_string_in_file": Tool("edit", "filePath", _REPLACES),
    "multi_replace_string_in_file": Tool("edit"),
    "apply_patch": Tool("edit", renamed={"input": "patch"}),
    "create_directory": Tool("edit", "dirPath"),
    **dict.fromkeys(("read_file", "view_image", "read_notebook_cell_output"), Tool("read", "filePath")),
    "grep_search": Tool(
        "read", renamed={"includePattern": "glob", "includeIgnoredFiles": "no_ignore"}, searches=True
    ),
    "fetch_webpage": Tool("fetch", renamed={"urls": "url"}),
    # Cursor
    **dict.fromkeys(("Delete", "StrReplace"), Tool("edit", "file_path")),
    "EditNotebook": Tool("edit", "target_notebook"),
}

_CLAUDE = Format(
    title="Claude Code",
    before="PreToolUse",
    after=("PostToolUse", "PostToolUseFailure"),
    tools={
        "Bash": Tool("shell"),
        "PowerShell": Tool("shell"),
        "Monitor": Tool("shell"),
        "Shell": Tool("shell", "working_directory"),  # Cursor's
        "Write": Tool("edit", "file_path"),
        "Edit": Tool("edit", "file_path"),
        "MultiEdit": Tool("edit", "file_path"),
        "NotebookEdit": Tool("edit", "notebook_path"),
        "Read": Tool("read", "file_path"),
        "Grep": Tool("read", "file_path", searches=True, keeps_name=True),
        "WebFetch": Tool("fetch"),
        **{name: tool._replace(keeps_name=True) for name, tool in _OF_OTHER_HOSTS.items()},
    },
    allow=_claude_allow,
    deny=_claude_deny,
    ending=_claude_ending,
)


def _codex_allow(edited: Data | None, told: str) -> Data | None:
    """An `allow` without an edit counts as a failure of the hook."""
    if edited is None and not told:
        return None
    decision = None if edited is None else "allow"
    return specific("PreToolUse", permissionDecision=decision, updatedInput=edited, additionalContext=told)


def _codex_ending(event: Data) -> Ending:
    match event:
        case {"tool_name": "apply_patch", "tool_response": str(text)} if text.startswith("Exit code: "):
            return ("done", None) if text.split()[2:3] == ["0"] else ("failed", None)
        case {"tool_response": {"isError": True}}:
            return "failed", None
        case {"tool_response": {"content": _}}:
            return "done", None
        case _:
            return UNKNOWN


_CODEX = Format(
    title="Codex",
    before="PreToolUse",
    after=("PostToolUse",),
    tools={
        "Bash": Tool("shell"),
        "apply_patch": Tool("edit", renamed={"command": "patch"}),
        "view_image": Tool("read", "path"),
    },
    allow=_codex_allow,
    deny=_claude_deny,
    ending=_codex_ending,
    respells=True,
)


def _gemini_allow(edited: Data | None, told: str) -> Data:
    return {"decision": "allow"} | ({} if edited is None else specific("BeforeTool", tool_input=edited))


def _gemini_deny(reason: str) -> Data:
    return {"decision": "deny", "reason": reason}


def _gemini_ending(event: Data) -> Ending:
    match event:
        case {"tool_response": {"error": error}} if error:
            return "failed", None
        case {"tool_name": "run_shell_command", "tool_response": {"llmContent": str(text)}}:
            # The command's own output comes first, so only the last lines count.
            last = re.search(
                r"(?:^Exit Code: (-?\d+)\n)?(^Signal: .*\n)?(^Background PIDs: .*\n)?^Process Group PGID: \d+"
                r"\s*(?:</untrusted_context>\s*)?\Z",
                text[-1000:],
                re.MULTILINE,
            )
            if last and (last[2] or int(last[1] or 0)):
                return "failed", {"exit_code": int(last[1])} if last[1] else None
            return ("done", None) if last else UNKNOWN
        case {"tool_name": "run_shell_command"}:
            return UNKNOWN
        case _:
            return "done", None


# Its events have no call id.
_GEMINI = Format(
    title="Gemini CLI",
    before="BeforeTool",
    after=("AfterTool",),
    tools={
        "run_shell_command": Tool("shell", "dir_path"),
        "write_file": Tool("edit", "file_path"),
        "replace": Tool("edit", "file_path", {"allow_multiple": "replace_all"}),
        "read_file": Tool("read", "file_path"),
        "read_many_files": Tool("read", "include"),
        **dict.fromkeys(
            ("grep_search", "search_file_content"),
            Tool("read", "dir_path", {"include_pattern": "glob"}, searches=True, keeps_name=True),
        ),
        "web_fetch": Tool("fetch"),
    },
    allow=_gemini_allow,
    deny=_gemini_deny,
    ending=_gemini_ending,
    tells_after=True,
    merges_edits=True,
)


FORMATS: dict[str, Format] = {"claude-code": _CLAUDE, "codex": _CODEX, "gemini": _GEMINI}
