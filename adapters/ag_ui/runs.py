"""Continuations as the events of an AG-UI run, which ends with interrupts for those that are pending."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ...core import Caller, Continuation, Refusal, answers, credentials, values
from ...core.display.summaries import status_word
from ...core.identity.answering import Permission, permission
from ..projection import Loss, Projection

MAPPING_VERSION = 1
NAMESPACE = "pausemesh"
"""The only key that PauseMesh adds to AG-UI's `metadata` and `state`."""

_SECRETS = ("token", "claim")
_LARGEST_EXACT = 2**53 - 1
_PROTOCOL_VERSION = "1.0"

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Binding:
    """The ids of the AG-UI thread and run in which continuations are shown."""

    thread_id: str
    run_id: str

    def __post_init__(self) -> None:
        if not self.thread_id or not self.run_id:
            raise Refusal("INVALID_REQUEST", "An AG-UI run needs a thread id and a run id. Give both.")


def our_binding(view: Continuation) -> Binding:
    """Clients choose run ids, so outside a run the continuation's id is used as one."""
    return Binding(view.thread, view.id)


def project(view: Continuation, binding: Binding, url_hosts: Collection[str] = ()) -> Projection:
    """Show one continuation as a run's `RUN_FINISHED` event, and list what the event cannot carry.

    Args:
        view: The continuation.
        binding: The run's ids.
        url_hosts: An authorization's URL is included only if its host is one of these.
    """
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
) -> Json:
    """Return the `RUN_FINISHED` event that ends a run.

    Args:
        binding: The run's ids.
        pending: The continuations to show as interrupts. With none, the run ends in success.
        batch: The current view for each id that the run's batch named, or None if it has been removed.
        url_hosts: As for `project`.
        caller: If given, an approval offers only what this caller may do, and says why in `why_not`.
    """
    event: Json = {"type": "RUN_FINISHED", "threadId": binding.thread_id, "runId": binding.run_id}
    if batch:
        views = [
            {"id": id, "removed": True} if view is None else _visible_fields(view, url_hosts)
            for id, view in batch.items()
        ]
        event["result"] = {"continuations": views}
    if not pending:
        return event | {"outcome": {"type": "success"}}
    interrupts = [_interrupt(view, url_hosts, caller) for view in pending]
    return event | {"outcome": {"type": "interrupt", "interrupts": interrupts}}


def run_started(binding: Binding, parent_run_id: str | None = None) -> Json:
    event = {
        "type": "RUN_STARTED",
        "threadId": binding.thread_id,
        "runId": binding.run_id,
        "protocolVersion": _PROTOCOL_VERSION,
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
    """Return the events before `RUN_FINISHED`: each action as a tool call, then the state and the messages.

    A client sends all of this back with its answers, so a tool call is left out if it would exceed `room`
    bytes.
    """
    history = {message["id"]: dict(message) for message in messages}
    size = len(values.encode([messages, state]))
    events: list[Json] = []
    for view in settled:
        if _call_message_id(view) in history and (result := _result_message(view))["id"] not in history:
            history[result["id"]] = result
            said = {"messageId": result["id"], "toolCallId": view.id, "content": result["content"]}
            events.append({"type": "TOOL_CALL_RESULT", **said})
    for view in pending:
        if view.action is None:
            continue
        function = {"name": view.action["name"], "arguments": _json_text(view.action["arguments"])}
        call = {"id": view.id, "type": "function", "function": function}
        message = {"id": _call_message_id(view), "role": "assistant", "toolCalls": [call]}
        # If the client has this call already, streaming it again would append its arguments twice.
        if message["id"] not in history:
            grown = size + len(values.encode(message))
            if room is not None and grown > room:
                continue
            size = grown
            events += _tool_call_events(view, function)
        history[_call_message_id(view)] = message
    if state is None or isinstance(state, dict):
        state = cast("Json", state or {}) | {NAMESPACE: {"pending": [view.id for view in pending]}}
    return [
        *events,
        {"type": "STATE_SNAPSHOT", "snapshot": state},
        {"type": "MESSAGES_SNAPSHOT", "messages": list(history.values())},
    ]


def _interrupt(view: Continuation, url_hosts: Collection[str], caller: Caller | None) -> Json:
    """`expiresAt` is left out: once it passes for one interrupt, CopilotKit answers none of the run's."""
    if view.status != "pending":
        raise Refusal(
            "INVALID_REQUEST", f"It is {status_word(view)}, so it cannot be an interrupt. Use `project`."
        )
    body: Json = {"id": view.id, "reason": "input_required", "message": view.message}
    if view.kind == "approval":
        body |= {"reason": "confirmation"} if view.action is None else {"reason": "tool_call"}
    if view.action is not None:
        body["toolCallId"] = view.id
    allowed = permission(caller, view) if caller and view.kind == "approval" else None
    if view.kind != "authorization" and (allowed is None or allowed.may):
        body["responseSchema"] = _response_schema(view, allowed)
    rest = _visible_fields(view, url_hosts)
    if allowed and not allowed.may_say_yes:
        rest["why_not"] = allowed.why_not
    for name in ("message", "schema", "first", "next"):
        rest.pop(name, None)
    return body | {"metadata": {NAMESPACE: rest}}


def _response_schema(view: Continuation, allowed: Permission | None) -> Json:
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


def _visible_fields(view: Continuation, url_hosts: Collection[str]) -> Json:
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
        return any(map(_has_huge_integer, cast("Json", value).values()))
    if isinstance(value, list):
        return any(map(_has_huge_integer, cast("list[Any]", value)))
    return isinstance(value, int) and abs(value) > _LARGEST_EXACT


def _tool_call_events(view: Continuation, function: Mapping[str, str]) -> Iterator[Json]:
    named = {"toolCallName": function["name"], "parentMessageId": _call_message_id(view)}
    yield {"type": "TOOL_CALL_START", "toolCallId": view.id, **named}
    yield {"type": "TOOL_CALL_ARGS", "toolCallId": view.id, "delta": function["arguments"]}
    yield {"type": "TOOL_CALL_END", "toolCallId": view.id}


def _result_message(view: Continuation) -> Json:
    """Reports the decision and the work's status. The action is run by whoever claims it, not by this run."""
    outcome = {"status": view.status, "approved": view.approved, "work": view.work}
    content = _json_text({name: value for name, value in outcome.items() if value is not None})
    return {"id": f"{view.id}-result", "role": "tool", "toolCallId": view.id, "content": content}


def _call_message_id(view: Continuation) -> str:
    return f"{view.id}-call"


def _json_text(value: Any) -> str:
    return values.encode(value).decode("utf-8")
