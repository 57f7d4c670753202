"""Claude Code's events. Cursor and Copilot CLI load its hooks too."""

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
        "WebFetch": Tool("fetch"),
    },
    allow=_allow,
    deny=deny,
    ending=_ending,
)
