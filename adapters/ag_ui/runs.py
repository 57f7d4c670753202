"""Continuations as the events of an AG-UI run, which ends with interrupts for those that are pending."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ...core import Caller, Continuation, Refusal, answers, credentials, values
from ...core.identity.answering import Permission, permission
from ..projection import Loss, Projection

MAPPING_VERSION = 1
NAMESPACE = "pausemesh"
"""Our one key in AG-UI's `metadata` and `state`."""

_SECRETS = ("token", "claim")
_LARGEST_EXACT = 2**53 - 1


PROTOCOL_VERSION = "1.0"

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Binding:
    thread_id: str
    run_id: str

    def __post_init__(self) -> None:
        if not self.thread_id or not self.run_id:
            raise Refusal("INVALID_REQUEST", "An AG-UI run needs a thread id and a run id. Give both.")


def our_binding(view: Continuation) -> Binding:
    """Runs are named by clients, so outside one the continuation's id stands for it."""
    return Binding(view.thread, view.id)


def project(view: Continuation, binding: Binding, url_hosts: Collection[str] = ()) -> Projection:
    """The `RUN_FINISHED` event of a run that shows this one continuation."""
    if view.status == "pending":
        event = run_finished(binding, [view], url_hosts=url_hosts)
    else:
        event = run_finished(binding, [], {view.id: view}, url_hosts)
    return Projection(MAPPING_VERSION, event, tuple(_losses(view, url_hosts)))


def run_finished(
    binding: Binding,
    pending: Sequence[Continuation],
    batch: Mapping[str, Continuation | None] | None = None,
    url_hosts: Collection[str] = (),
    *,
    caller: Caller | None = None,
) -> dict[str, Any]:
    """`batch` is what stands for each id that the run's batch named: None if it is no longer kept."""
    event: dict[str, Any] = {"type": "RUN_FINISHED", "threadId": binding.thread_id, "runId": binding.run_id}
    if batch:
        stands = [
            {"id": id, "removed": True} if view is None else _shown(view, url_hosts)
            for id, view in batch.items()
        ]
        event["result"] = {"continuations": stands}
    if not pending:
        return event | {"outcome": {"type": "success"}}
    interrupts = [interrupt(view, url_hosts, caller=caller) for view in pending]
    return event | {"outcome": {"type": "interrupt", "interrupts": interrupts}}


def interrupt(
    view: Continuation, url_hosts: Collection[str] = (), *, caller: Caller | None = None
) -> dict[str, Any]:
    """It has no `expiresAt`: once that passes for one interrupt, CopilotKit answers none of the run's.

    With a `caller`, an approval offers only what that caller may do, and says why in `why_not`.
    """
    if view.status != "pending":
        raise Refusal("INVALID_REQUEST", f"It is {view.status}, so it is no interrupt. Use `project`.")
    body: dict[str, Any] = {"id": view.id, "reason": "input_required", "message": view.message}
    if view.kind == "approval":
        body |= {"reason": "confirmation"} if view.action is None else {"reason": "tool_call"}
    if view.action is not None:
        body["toolCallId"] = view.id
    allowed = permission(caller, view) if caller and view.kind == "approval" else None
    if view.kind != "authorization" and (allowed is None or allowed.may):
        body["responseSchema"] = _response_schema(view, allowed)
    rest = _shown(view, url_hosts)
    if allowed and not allowed.may_say_yes:
        rest["why_not"] = allowed.why_not
    for name in ("message", "schema", "first", "next"):
        rest.pop(name, None)
    return body | {"metadata": {NAMESPACE: rest}}


def _response_schema(view: Continuation, allowed: Permission | None) -> dict[str, Any]:
    schema = answers.answer_schema(view)
    if view.kind != "approval":
        return schema
    # Clients offer to edit a call only where the schema has a property of this very name.
    properties = {"editedArgs" if k == "arguments" else k: v for k, v in schema["properties"].items()}
    if allowed and "edit" not in allowed.may:
        properties.pop("editedArgs", None)
    if allowed and "approve" not in allowed.may:
        properties["approved"] = {"type": "boolean", "const": False}
    return schema | {"properties": properties}


def _shown(view: Continuation, url_hosts: Collection[str]) -> dict[str, Any]:
    hidden = (*_SECRETS, "url") if _hides_url(view, url_hosts) else _SECRETS
    return {name: value for name, value in view.to_json().items() if name not in hidden}


def _hides_url(view: Continuation, url_hosts: Collection[str]) -> bool:
    return view.url is not None and not credentials.may_show(view.url, url_hosts)


def _losses(view: Continuation, url_hosts: Collection[str]) -> Iterator[Loss]:
    if view.status == "pending":
        yield Loss("expires_at", "Only in metadata: some clients answer nothing once an `expiresAt` is past.")
        if view.approvals:
            yield Loss("approvals", "Only in metadata. The interrupt comes again until enough have approved.")
        if view.kind == "authorization":
            yield Loss("answer", "Only its callback answers an authorization. A `resolved` entry is ignored.")
    elif view.status != "resumed" or view.approved is False:
        yield Loss("status", "A run's outcome cannot say denied, cancelled or expired. Read `result`.")
    if _hides_url(view, url_hosts):
        yield Loss("url", "Its host is not in PAUSEMESH_URL_HOSTS, so it is left out.")
    if view.work is not None:
        yield Loss("work", "AG-UI shows it, but cannot claim, report, steer or stop.")
    for name in ("snapshot", "outcome_snapshot"):
        if getattr(view, name) is not None:
            yield Loss(name, "AG-UI shows its summary, but no files. Use diff or restore.")
    for name, value in view.to_json().items():
        if name in _SECRETS:
            yield Loss(name, "A secret is never projected.")
        elif _has_huge_integer(value):
            yield Loss(name, "It holds an integer past 2^53, which a JavaScript client rounds.")


def _has_huge_integer(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_huge_integer, cast("dict[str, Any]", value).values()))
    if isinstance(value, list):
        return any(map(_has_huge_integer, cast("list[Any]", value)))
    return isinstance(value, int) and abs(value) > _LARGEST_EXACT


def run_started(binding: Binding, parent_run_id: str | None = None) -> Json:
    event = {
        "type": "RUN_STARTED",
        "threadId": binding.thread_id,
        "runId": binding.run_id,
        "protocolVersion": PROTOCOL_VERSION,
    }
    return event if parent_run_id is None else event | {"parentRunId": parent_run_id}


def run_error(refusal: Refusal) -> Json:
    event: Json = {"type": "RUN_ERROR", "code": refusal.code, "message": refusal.message}
    if (view := refusal.continuation) is None:
        return event
    message, fields = refusal.message, dict(refusal.fields)
    if view.action is not None:
        message = message.replace("/arguments", "/editedArgs")
        fields = {where.replace("/arguments", "/editedArgs"): what for where, what in fields.items()}
    ours = {"id": view.id, "fields": fields}
    return event | {"message": f"Interrupt {view.id}: {message}", "metadata": {NAMESPACE: ours}}


def transcript(
    pending: Sequence[Continuation],
    settled: Iterable[Continuation],
    messages: Sequence[Mapping[str, Any]],
    state: Any,
    room: int | None = None,
) -> list[Json]:
    """What comes before `RUN_FINISHED`: each action as a tool call, then the client's own data with ours.

    A client sends all of it back with its answers, so no call is added that takes it past `room` bytes.
    """
    history = {message["id"]: dict(message) for message in messages}
    size = len(values.encode([messages, state]))
    events: list[Json] = []
    for view in settled:
        if _call_id(view) in history and (result := _result(view))["id"] not in history:
            history[result["id"]] = result
            said = {"messageId": result["id"], "toolCallId": view.id, "content": result["content"]}
            events.append({"type": "TOOL_CALL_RESULT", **said})
    for view in pending:
        if view.action is None:
            continue
        function = {"name": view.action["name"], "arguments": _text(view.action["arguments"])}
        call = {"id": view.id, "type": "function", "function": function}
        message = {"id": _call_id(view), "role": "assistant", "toolCalls": [call]}
        # Streamed again, the arguments of a call that the client has would be appended to themselves.
        if message["id"] not in history:
            grown = size + len(values.encode(message))
            if room is not None and grown > room:
                continue
            size = grown
            events += _stream(view, function)
        history[_call_id(view)] = message
    if state is None or isinstance(state, dict):
        state = cast("Json", state or {}) | {NAMESPACE: {"pending": [view.id for view in pending]}}
    return [
        *events,
        {"type": "STATE_SNAPSHOT", "snapshot": state},
        {"type": "MESSAGES_SNAPSHOT", "messages": list(history.values())},
    ]


def _stream(view: Continuation, function: Mapping[str, str]) -> Iterator[Json]:
    named = {"toolCallName": function["name"], "parentMessageId": _call_id(view)}
    yield {"type": "TOOL_CALL_START", "toolCallId": view.id, **named}
    yield {"type": "TOOL_CALL_ARGS", "toolCallId": view.id, "delta": function["arguments"]}
    yield {"type": "TOOL_CALL_END", "toolCallId": view.id}


def _result(view: Continuation) -> Json:
    """The decision, and how far the work is. Whoever claims the action runs it, not this run."""
    stands = {"status": view.status, "approved": view.approved, "work": view.work}
    content = _text({name: value for name, value in stands.items() if value is not None})
    return {"id": f"{view.id}-result", "role": "tool", "toolCallId": view.id, "content": content}


def _call_id(view: Continuation) -> str:
    return f"{view.id}-call"


def _text(value: Any) -> str:
    return values.encode(value).decode("utf-8")
