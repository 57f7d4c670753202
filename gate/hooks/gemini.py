"""Gemini CLI's events. They have no call id."""

import re

from .formats import UNKNOWN, Data, Ending, Format, Tool, specific


def _allow(edited: Data | None, told: str) -> Data:
    return {"decision": "allow"} | ({} if edited is None else specific("BeforeTool", tool_input=edited))


def _deny(reason: str) -> Data:
    return {"decision": "deny", "reason": reason}


def _ending(event: Data) -> Ending:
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


FORMAT = Format(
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
    allow=_allow,
    deny=_deny,
    ending=_ending,
    tells_after=True,
    merges_edits=True,
)
