"""The events of a run other than its end: the start, an error, tool calls and snapshots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from ...core import Continuation, Refusal, values
from .interrupts import NAMESPACE, Binding

PROTOCOL_VERSION = "1.0"

Json = dict[str, Any]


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
