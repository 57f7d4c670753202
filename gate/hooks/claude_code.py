"""Claude Code's events. VS Code, Cursor and Copilot CLI load its hooks too."""

from .formats import UNKNOWN, Data, Ending, Format, Tool, specific


def _allow(edited: Data | None, told: str) -> Data:
    return specific(
        "PreToolUse",
        permissionDecision="allow",
        permissionDecisionReason="Approved in PauseMesh.",
        updatedInput=edited,
        additionalContext=told,
    )


def deny(reason: str) -> Data:
    return specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)


def _ending(event: Data) -> Ending:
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

FORMAT = Format(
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
    allow=_allow,
    deny=deny,
    ending=_ending,
)
