"""What a model reads before its first call: the instructions, and each tool with its schemas."""

from typing import Any

from mcp_types import Tool, ToolAnnotations

from ..settings import Settings

LONGEST_WAIT = 45
"""Seconds. Some hosts cut a call off near 60."""
SHORT_WAIT = 4
"""Seconds. Some frameworks give up on a call after 5."""

INSTRUCTIONS = """\
Before you do anything that is hard to undo (delete or overwrite data, deploy, force-push, pay, send a \
message to others, change access), get a person's approval with PauseMesh's pause tool, unless the user has \
already approved that exact step. Also use it for a decision that only a person can make. The question is \
kept across crashes, restarts and new chats.
1. Call pause with a short message and the exact action, such as {"message": "Drop the old table?", \
"action": {"name": "sql", "arguments": {"query": "DROP TABLE old"}}}. For a question, leave out action.
2. While it is waiting (status "pending"), do not act. Call wait, or tell the user and end your turn: \
the pause keeps.
3. If it is approved, call claim, run the action that claim returns once, then call report. Never run a \
denied action.
You cannot approve your own request: only a person can. Every result has `next`, which says what to do. \
If you have lost an id, or are picking up earlier work, call list."""

INSTRUCTIONS_BESIDE_THE_HOOK = (
    "Shell commands and file edits need no pause, even a force-push or a delete: PauseMesh's hook checks "
    "each one in this host, and asks the person itself. Just make the call, or they are asked twice. The "
    "rest of this is about your other tools.\n"
    + INSTRUCTIONS.replace("deploy, force-push, pay", "deploy, pay")
)


def _schema(kind: str, description: str | None = None, **more: Any) -> dict[str, Any]:
    return {"type": kind, **({"description": description} if description else {}), **more}


_ID = _schema("string", "The continuation's id.")
_KEY = _schema("string", "Any unique text. A retry with the same key changes nothing.")
_IF_VERSION = _schema("integer", "Refuse unless the continuation is at this version.")
_ACTION = {
    "properties": {
        "name": _schema("string"),
        "arguments": _schema("object", "All that the person needs to see."),
    },
    "required": ["name"],
}
_STATUSES = ["pending", "resumed", "cancelled", "expired"]
_WORK = ["unclaimed", "held", "lost", "done", "failed", "stopped"]

# No output field is required, because some clients validate refusals against the output schema too.
_VIEW: dict[str, Any] = {
    "id": _schema("string"),
    "version": _schema("integer"),
    "status": _schema("string", "pending means waiting.", enum=_STATUSES),
    "first": _schema("boolean", "False if this call repeated an earlier one."),
    "kind": _schema("string"),
    "message": _schema("string"),
    "url": _schema("string"),
    "thread": _schema("string"),
    "note": _schema("string"),
    "scope": _schema("string", "Where it was asked from."),
    "action": _schema("object", "The action in force, after any edit."),
    "expires_at": _schema("string"),
    "approvals": _schema("integer"),
    "needs": _schema("array", "Whose approval is still missing."),
    "approved": _schema("boolean"),
    "approved_by": _schema("array", "Who has approved so far, where several must."),
    "comments": _schema("array", "What each of several approvers wrote."),
    "answer": {"description": "Any JSON value, as it was given."},
    "answered_by": _schema("object"),
    "work": _schema("string", enum=_WORK),
    "next": _schema("string", "What to do now."),
}
_REFUSAL = {
    "error": _schema(
        "object",
        "Only in a refusal.",
        properties={"code": _schema("string"), "message": _schema("string")},
        required=["code", "message"],
    ),
    "continuation": _schema("object", "In a refusal: what stands."),
}
_IGNORED = {"ignored": _schema("array", "Arguments that this tool does not have.", items=_schema("string"))}
_LEASE = {"attempt": _schema("integer"), "lease_ends_at": _schema("string")}


def _tool(
    name: str,
    title: str,
    description: str,
    arguments: dict[str, Any],
    *,
    required: tuple[str, ...] = ("id",),
    returns: dict[str, Any] = _VIEW,
    reads: bool = False,
    idempotent: bool = False,
    destructive: bool = False,
) -> Tool:
    needed = {"required": list(required)} if required else {}
    return Tool(
        name=name,
        title=title,
        description=description,
        # Some model APIs accept only schemas with one type per property and no `additionalProperties`.
        input_schema={"type": "object", "properties": arguments, **needed},
        output_schema={"type": "object", "properties": {**returns, **_REFUSAL, **_IGNORED}},
        annotations=ToolAnnotations(
            title=title,
            read_only_hint=reads,
            destructive_hint=destructive,
            idempotent_hint=reads or idempotent,
            open_world_hint=False,
        ),
    )


TOOLS = (
    _tool(
        "pause",
        "Ask a person",
        "Get a person's approval before an action that is hard to undo, or ask them a question. "
        "Returns the answer if they give it at once, else it is waiting: then call wait, or tell the user "
        "and end your turn.",
        {
            "message": _schema("string", "The question, for a person to read."),
            "kind": _schema(
                "string",
                "Default: approval with an action, authorization with a url, else input.",
                enum=["input", "approval", "authorization"],
            ),
            "choices": _schema("array", "Input only: the allowed answers.", items=_schema("string")),
            "schema": _schema(
                "object", "Input only: a JSON Schema for the answer. Flat ones show as a form."
            ),
            "action": _schema(
                "object", "Approval only: exactly what will be done, once, if approved.", **_ACTION
            ),
            "approvals": _schema("integer", "Approval only: how many people must approve. Default 1."),
            "to": _schema(
                "array", "Only if the user names who must answer: people or groups.", items=_schema("string")
            ),
            "escalate": _schema(
                "object",
                "With to: who else counts after a time.",
                properties={"after": _schema("string"), "to": _schema("array", items=_schema("string"))},
            ),
            # As a boolean, a strict API would have the model send false for "not used".
            "self_approval": _schema("string", '"false" rules out the user that you act for.'),
            "url": _schema(
                "string", "Authorization only: where the person signs in or pays. No credentials."
            ),
            "note": _schema("string", "For whoever carries on: what was done, what comes next."),
            "thread": _schema("string", "Groups the pauses of one conversation or job."),
            "idempotency_key": _KEY,
            "expires_in": _schema("string", 'Such as "90s", "15m", "2h" or "7d" (the default).'),
            "expires_at": _schema("string", "Or a time with its offset, such as 2030-01-31T09:00:00Z."),
            "metadata": _schema("object", "Your own data, returned as it is."),
            "ask": _schema("boolean", "Default true. False records it without showing it to the person."),
        },
        required=("message",),
        returns={
            **_VIEW,
            "token": _schema("string", "Lets its holder answer this input."),
            "same_as": _schema("string", "An earlier pause, still waiting, that asks the same."),
        },
    ),
    _tool(
        "resume",
        "Answer, or ask again",
        "With only id, show a waiting pause to the person again. With answer and token, deliver the "
        "answer that the user gave to an input. You cannot answer an approval.",
        {
            "id": _ID,
            "answer": _schema("string", "What the user said: text, a choice, or JSON that fits the schema."),
            "token": _schema("string", "The token that pause returned."),
            "idempotency_key": _KEY,
            "if_version": _IF_VERSION,
        },
        idempotent=True,
    ),
    _tool(
        "cancel",
        "Withdraw a question",
        "Withdraw a waiting pause that is no longer needed. Nobody can answer it afterwards.",
        {"id": _ID, "reason": _schema("string"), "idempotency_key": _KEY, "if_version": _IF_VERSION},
        idempotent=True,
        destructive=True,
    ),
    _tool(
        "wait",
        "Wait for the answer",
        "Return as soon as the pause is no longer waiting, or when the time is up. If it is still waiting, "
        "wait again, or tell the user and end your turn.",
        {
            "id": _ID,
            "seconds": _schema(
                "number",
                f"Best left out. 0 reads. Up to {LONGEST_WAIT}; some clients allow {SHORT_WAIT}.",
                minimum=0,
            ),
        },
        reads=True,
    ),
    _tool(
        "list",
        "Find pauses",
        "Find pauses, newest first, with their notes and answers. Default (recent): what is waiting, "
        "approved but not yet done, or settled in the last 7 days. Rows are short: wait with "
        "seconds 0 reads one in full.",
        {
            "status": _schema("string", enum=["recent", *_STATUSES, "all"]),
            "work": _schema(
                "string", "unclaimed finds approved actions that nobody has run.", enum=["any", *_WORK]
            ),
            "thread": _schema("string"),
            "cursor": _schema("string", "From the previous page."),
            "limit": _schema("integer", "Default 20."),
            "full": _schema("boolean", "Whole records, which are long."),
        },
        required=(),
        returns={
            "items": _schema("array", items=_schema("object", properties=_VIEW)),
            "cursor": {"description": "Pass it to list for the next page, if there is one."},
            "left_out": _schema("integer", "How many more are from a newer release."),
            "next": _schema("string"),
        },
        reads=True,
    ),
    _tool(
        "claim",
        "Take an approved action",
        "Call this before you act on an approval: the action is handed out only once. Run the action that it "
        "returns, which the person may have edited, then call report. If it is refused, do not act.",
        {
            "id": _ID,
            "action": _schema(
                "object", "What you are about to run. Refused unless it is what was approved.", **_ACTION
            ),
            "lease": _schema(
                "string", 'How long you need until your next report, such as "10m" (the default).'
            ),
        },
        returns={**_VIEW, **_LEASE, "claim": _schema("string", "Pass it to report.")},
    ),
    _tool(
        "report",
        "Report on claimed work",
        "Record how claimed work went. During long work, report progress to renew the lease, and follow the "
        "instruction that comes back: continue, steer (read steers) or stop (stop, then report stopped).",
        {
            "id": _ID,
            "claim": _schema("string", "The claim that claim returned."),
            "outcome": _schema("string", enum=["progress", "done", "failed", "stopped"]),
            "result": _schema("string", "What happened."),
            "seen": _schema("integer", "The number of the last steer that you have read."),
        },
        required=("id", "claim", "outcome"),
        returns={
            **_VIEW,
            **_LEASE,
            "instruction": _schema("string", enum=["continue", "steer", "stop"]),
            "steers": _schema("array", "What a person has told you since `seen`."),
        },
    ),
)


_WORKSPACE = {
    "pause": "A directory's absolute path. Its files are kept with the pause; claim refuses if they change.",
    "claim": "The absolute path of a restored copy, if you work there.",
}
_RESTORE = _tool(
    "restore",
    "Restore a workspace",
    "Rebuild the files of a pause that has a snapshot, if its directory is gone or elsewhere. "
    "Then pass the copy to claim as workspace.",
    {
        "id": _ID,
        "into": _schema("string", "The absolute path of a new or empty directory, or of a clean clone."),
        "home": _schema("boolean", "Also restore the agent's own saved state under the home directory."),
    },
    required=("id", "into"),
    returns={**_VIEW, "restored": _schema("object", "`exact`, or what is `missing`.")},
    idempotent=True,
)


def _with_workspace(tool: Tool) -> Tool:
    if tool.name not in _WORKSPACE:
        return tool
    arguments = tool.input_schema["properties"] | {"workspace": _schema("string", _WORKSPACE[tool.name])}
    return tool.model_copy(update={"input_schema": tool.input_schema | {"properties": arguments}})


_WITH_WORKSPACES = (*map(_with_workspace, TOOLS), _RESTORE)


def tools_for(settings: Settings) -> tuple[Tool, ...]:
    """The tools to list. Workspaces are left out unless `settings` has roots in which they can be used."""
    return _WITH_WORKSPACES if settings.workspace_roots else TOOLS
