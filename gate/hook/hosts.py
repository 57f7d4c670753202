"""Each host's hook protocol: its events, its tools, and the shape of a reply."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from ..json_data import Data, dict_at

ToolOutcome = tuple[Literal["done", "failed"], Data | None]
"""An outcome and its result."""

_UNKNOWN: ToolOutcome = (
    "done",
    {"outcome": "unknown", "detail": "It ran. The host does not say how it went."},
)


class HostTool(NamedTuple):
    """How one of a host's tools maps to an action. An input field that is not named here keeps its name."""

    action: str
    place: str | None = None
    """The field that names its file, or for a command its directory."""
    renamed: Mapping[str, str] = {}
    """From the host's name for a field to the action's."""
    searches: bool = False
    """Whether the tool searches the working directory when it is given no path."""
    keeps_name: bool = False
    """Whether a rule may also match the tool by the host's name for it."""


class HookFormat(NamedTuple):
    title: str
    before: str
    after: tuple[str, ...]
    tools: Mapping[str, HostTool]
    allow: Callable[[Data | None, str], Data | None]
    """Builds the reply that allows a call, from the edited input (if any) and the notes for the model."""
    deny: Callable[[str], Data]
    ending: Callable[[Data], ToolOutcome]
    """Reads the outcome from the event that follows the tool."""
    notes_after_tool: bool = False
    """Whether notes reach the model only in the reply to the event that follows the tool."""
    merges_edits: bool = False
    """Whether a field that an edit leaves out may keep its old value."""
    uses_underscores: bool = False
    """Whether the host replaces punctuation with `_` in the names of MCP servers and tools."""
    prompt: str | None = None
    """The event for the host's own permission prompt, if a hook can answer that."""
    prompts_after_approval: bool = False
    """Whether the host still shows that prompt for a call that the hook has allowed."""
    batch: str | None = None
    """The event that follows all of a turn's calls, also those that were refused."""

    @property
    def events(self) -> tuple[str, ...]:
        return (self.before, *self.after, *filter(None, (self.prompt, self.batch)))


def hook_output(event: str, **fields: Any) -> Data:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return {"hookSpecificOutput": {"hookEventName": event, **given}}


def permission(behavior: str, **fields: Any) -> Data:
    """The reply that answers the host's own prompt."""
    given = {name: value for name, value in fields.items() if value is not None}
    return hook_output("PermissionRequest", decision={"behavior": behavior, **given})


def telling(reply: Data | None, line: str) -> Data | None:
    """Add a line for the person to a reply. All three hosts show it, and keep it from the model."""
    return (reply or {}) | {"systemMessage": f"PauseMesh: {line}"} if line else reply


def runs_in_background(event: Data) -> bool:
    """Whether the command is still running when the host says that its tool has ended."""
    match event:
        case {"tool_response": {"backgroundTaskId": _}} | {"tool_name": "Monitor"}:
            return True
        case _:
            return True in map(dict_at(event, "tool_input").get, ("run_in_background", "is_background"))


def _claude_allow(edited: Data | None, notes: str) -> Data:
    return hook_output(
        "PreToolUse",
        permissionDecision="allow",
        permissionDecisionReason="Approved in PauseMesh.",
        updatedInput=edited,
        additionalContext=notes,
    )


def _claude_deny(reason: str) -> Data:
    return hook_output("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)


def _claude_ending(event: Data) -> ToolOutcome:
    match event:
        case {"hook_event_name": str(name)} if name.endswith("Failure"):
            return "failed", {"error": str(event.get("error", "")).partition("\n")[0][:200]}
        case {"tool_response": {"interrupted": True}}:
            return "failed", {"error": "It was interrupted."}
        case _:
            return _UNKNOWN if runs_in_background(event) else ("done", None)


_REPLACE_FIELDS = {"oldString": "old_string", "newString": "new_string"}
# VS Code, Cursor and Copilot CLI load Claude Code's hooks too.
_OTHER_HOSTS_TOOLS = {
    # VS Code
    **dict.fromkeys(("run_in_terminal", "send_to_terminal", "create_and_run_task"), HostTool("shell")),
    **dict.fromkeys(
        ("create_file", "insert_edit_into_file", "edit_notebook_file"), HostTool("edit", "filePath")
    ),
    "replace_string_in_file": HostTool("edit", "filePath", _REPLACE_FIELDS),
    "multi_replace_string_in_file": HostTool("edit"),
    "apply_patch": HostTool("edit", renamed={"input": "patch"}),
    "create_directory": HostTool("edit", "dirPath"),
    **dict.fromkeys(("read_file", "view_image", "read_notebook_cell_output"), HostTool("read", "filePath")),
    "grep_search": HostTool(
        "read", renamed={"includePattern": "glob", "includeIgnoredFiles": "no_ignore"}, searches=True
    ),
    "fetch_webpage": HostTool("fetch", renamed={"urls": "url"}),
    # Cursor
    **dict.fromkeys(("Delete", "StrReplace"), HostTool("edit", "file_path")),
    "EditNotebook": HostTool("edit", "target_notebook"),
}

_CLAUDE = HookFormat(
    title="Claude Code",
    before="PreToolUse",
    after=("PostToolUse", "PostToolUseFailure"),
    tools={
        "Bash": HostTool("shell"),
        "PowerShell": HostTool("shell"),
        "Monitor": HostTool("shell"),
        "Shell": HostTool("shell", "working_directory"),  # Cursor's
        "Write": HostTool("edit", "file_path"),
        "Edit": HostTool("edit", "file_path"),
        "MultiEdit": HostTool("edit", "file_path"),
        "NotebookEdit": HostTool("edit", "notebook_path"),
        "Read": HostTool("read", "file_path"),
        "Grep": HostTool("read", "file_path", searches=True, keeps_name=True),
        "WebFetch": HostTool("fetch"),
        **{name: tool._replace(keeps_name=True) for name, tool in _OTHER_HOSTS_TOOLS.items()},
    },
    allow=_claude_allow,
    deny=_claude_deny,
    ending=_claude_ending,
    prompt="PermissionRequest",
    batch="PostToolBatch",
)


def _codex_allow(edited: Data | None, notes: str) -> Data | None:
    """Codex treats an `allow` without an edit as a failure of the hook, so a plain approval is silent."""
    if edited is None and not notes:
        return None
    decision = None if edited is None else "allow"
    return hook_output(
        "PreToolUse", permissionDecision=decision, updatedInput=edited, additionalContext=notes
    )


def _codex_ending(event: Data) -> ToolOutcome:
    match event:
        case {"tool_name": "apply_patch", "tool_response": str(text)} if text.startswith("Exit code: "):
            return ("done", None) if text.split()[2:3] == ["0"] else ("failed", None)
        case {"tool_response": {"isError": True}}:
            return "failed", None
        case {"tool_response": {"content": _}}:
            return "done", None
        case _:
            return _UNKNOWN


_CODEX = HookFormat(
    title="Codex",
    before="PreToolUse",
    after=("PostToolUse",),
    tools={
        "Bash": HostTool("shell"),
        "apply_patch": HostTool("edit", renamed={"command": "patch"}),
        "view_image": HostTool("read", "path"),
    },
    allow=_codex_allow,
    deny=_claude_deny,
    ending=_codex_ending,
    uses_underscores=True,
    prompt="PermissionRequest",
    prompts_after_approval=True,
)


def _gemini_allow(edited: Data | None, notes: str) -> Data:
    return {"decision": "allow"} | ({} if edited is None else hook_output("BeforeTool", tool_input=edited))


def _gemini_deny(reason: str) -> Data:
    return {"decision": "deny", "reason": reason}


def _gemini_ending(event: Data) -> ToolOutcome:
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
            return ("done", None) if last else _UNKNOWN
        case {"tool_name": "run_shell_command"}:
            return _UNKNOWN
        case _:
            return "done", None


# Gemini CLI's events have no call id.
_GEMINI = HookFormat(
    title="Gemini CLI",
    before="BeforeTool",
    after=("AfterTool",),
    tools={
        "run_shell_command": HostTool("shell", "dir_path"),
        "write_file": HostTool("edit", "file_path"),
        "replace": HostTool("edit", "file_path", {"allow_multiple": "replace_all"}),
        "read_file": HostTool("read", "file_path"),
        "read_many_files": HostTool("read", "include"),
        **dict.fromkeys(
            ("grep_search", "search_file_content"),
            HostTool("read", "dir_path", {"include_pattern": "glob"}, searches=True, keeps_name=True),
        ),
        "web_fetch": HostTool("fetch"),
    },
    allow=_gemini_allow,
    deny=_gemini_deny,
    ending=_gemini_ending,
    notes_after_tool=True,
    merges_edits=True,
)


FORMATS: dict[str, HookFormat] = {"claude-code": _CLAUDE, "codex": _CODEX, "gemini": _GEMINI}
