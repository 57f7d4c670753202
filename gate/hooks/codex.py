"""Codex's events."""

from .claude_code import deny
from .formats import UNKNOWN, Data, Ending, Format, Tool, specific


def _allow(edited: Data | None, told: str) -> Data | None:
    """An `allow` without an edit counts as a failure of the hook."""
    if edited is None and not told:
        return None
    decision = None if edited is None else "allow"
    return specific("PreToolUse", permissionDecision=decision, updatedInput=edited, additionalContext=told)


def _ending(event: Data) -> Ending:
    match event:
        case {"tool_name": "apply_patch", "tool_response": str(text)} if text.startswith("Exit code: "):
            return ("done", None) if text.split()[2:3] == ["0"] else ("failed", None)
        case {"tool_response": {"isError": True}}:
            return "failed", None
        case {"tool_response": {"content": _}}:
            return "done", None
        case _:
            return UNKNOWN


FORMAT = Format(
    title="Codex",
    before="PreToolUse",
    after=("PostToolUse",),
    tools={
        "Bash": Tool("shell"),
        "apply_patch": Tool("edit", renamed={"command": "patch"}),
        "view_image": Tool("read", "path"),
    },
    allow=_allow,
    deny=deny,
    ending=_ending,
    respells=True,
)
