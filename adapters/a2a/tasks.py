"""A continuation as an A2A 1.0 task."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import islice
from typing import Any, cast

from ...core import Code, Continuation, Refusal, Status
from ...core.answers import answer_schema
from ...core.credentials import may_show
from ...core.model import Kind
from ...core.times import format_instant
from ...core.values import encode
from ..projection import Loss, Projection

_EXACT_BELOW = 2**53
# Protobuf stops at 100 nested messages. A JSON level takes up to three, and the task around it some more.
_DEEPEST = 16
MOST_VALUES = 4000
"""In one data part. The SDK converts them one by one, on the event loop."""
_FEW = 100


MAPPING_VERSION = 1

STATUS_OF: dict[str, Status] = {
    "TASK_STATE_INPUT_REQUIRED": "pending",
    "TASK_STATE_AUTH_REQUIRED": "pending",
    "TASK_STATE_COMPLETED": "resumed",
    "TASK_STATE_REJECTED": "resumed",
    "TASK_STATE_CANCELED": "cancelled",
    "TASK_STATE_FAILED": "expired",
}
_ENDINGS = {
    "TASK_STATE_COMPLETED": "It was answered.",
    "TASK_STATE_REJECTED": "It was denied. Do not go ahead.",
    "TASK_STATE_CANCELED": "It was cancelled. Do not go ahead.",
    "TASK_STATE_FAILED": "Nobody answered in time. Do not go ahead.",
}
# The answer is the artifact. The others belong to one call's result, and a task is read by many.
_NOT_IN_STATUS = ("answer", "token", "claim", "first", "next", "may_have_acted", "instruction", "steers")
_COUNTS = ("version", "schema_version", "attempt", "approvals")


def to_data(fields: Mapping[str, Any]) -> tuple[dict[str, Any], list[Loss]]:
    """The content of a data part. A field that it would damage goes as JSON text, named in `json_text`."""
    data = dict(fields)
    losses: list[Loss] = []
    room = MOST_VALUES
    for name, value in fields.items():
        most = max(room, _FEW)
        inside = list(walk(value, most))
        numbers = [each for each, _ in inside if type(each) in (int, float)]
        if len(inside) > most:
            why = f"A data part takes no more than {MOST_VALUES:,} values."
        elif any(depth > _DEEPEST for _, depth in inside):
            why = f"A data part cannot hold more than {_DEEPEST} levels."
        elif any(abs(number) >= _EXACT_BELOW for number in numbers):
            why = "A data part drops digits from 2^53 on."
        else:
            room -= len(inside)
            if any(isinstance(number, int) for number in numbers):
                losses.append(Loss(name, "A data part has one type of number, so 3 may arrive as 3.0."))
            continue
        data[name] = encode(value).decode("utf-8")
        data.setdefault("json_text", []).append(name)
        losses.append(Loss(name, f"{why} It is sent as JSON text."))
    return data, losses


def from_data(value: Any, code: Code) -> Any:
    """What the sender meant. A whole number fits `integer` and `number` alike, so each becomes an integer."""
    if isinstance(value, dict):
        return {key: from_data(item, code) for key, item in cast("dict[str, Any]", value).items()}
    if isinstance(value, list):
        return [from_data(item, code) for item in cast("list[Any]", value)]
    if isinstance(value, float) and abs(value) >= _EXACT_BELOW:
        raise Refusal(
            code, "A number of 2^53 or more loses digits in a data part. Send that field as JSON text."
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def walk(value: Any, most: int) -> Iterator[tuple[Any, int]]:
    """The values at any depth, each with the number of objects and arrays around it: `most`, and one more."""
    found: list[tuple[Any, int]] = [(value, 0)]
    for value, depth in found:
        yield value, depth
        if isinstance(value, dict | list):
            inner = cast("Iterable[Any]", value.values() if isinstance(value, dict) else value)
            found.extend((item, depth + 1) for item in islice(inner, most + 1 - len(found)))


@dataclass(frozen=True, slots=True)
class Binding:
    """The task that a continuation is shown as."""

    task_id: str
    context_id: str

    def __post_init__(self) -> None:
        if not (self.task_id and self.context_id):
            raise Refusal("INVALID_REQUEST", "An A2A binding needs `task_id` and `context_id`. Give both.")


def our_binding(view: Continuation) -> Binding:
    return Binding(view.id, view.thread)


def state_of(view: Continuation) -> str:
    return task_state(view.status, view.kind, denied=view.approved is False)


def task_state(status: Status, kind: Kind, *, denied: bool) -> str:
    match status:
        case "pending":
            return "TASK_STATE_AUTH_REQUIRED" if kind == "authorization" else "TASK_STATE_INPUT_REQUIRED"
        case "resumed":
            return "TASK_STATE_REJECTED" if denied else "TASK_STATE_COMPLETED"
        case "cancelled":
            return "TASK_STATE_CANCELED"
        case "expired":
            return "TASK_STATE_FAILED"


def state_since(view: Continuation) -> datetime | None:
    """When the task took its state. A view does not tell when it was cancelled."""
    return {"pending": view.created_at, "resumed": view.answered_at, "expired": view.expires_at}.get(
        view.status
    )


def project(view: Continuation, binding: Binding, *, url_hosts: Iterable[str] = ()) -> Projection:
    """The payload is a Task. An authorization's URL is in it only if its host is among `url_hosts`."""
    record = {name: value for name, value in view.to_json().items() if name not in _NOT_IN_STATUS}
    losses = _losses(view)
    if view.url is not None and not may_show(view.url, url_hosts):
        del record["url"]
        losses.append(Loss("url", "Its host is not in PAUSEMESH_URL_HOSTS, so it is not shown."))
    if view.status == "pending" and view.kind != "authorization":
        record["answer_schema"] = answer_schema(view)
    data, lost = to_data(record)
    losses += [loss for loss in lost if loss.field not in _COUNTS]

    state = state_of(view)
    parts = [{"text": _ENDINGS.get(state, view.message)}, {"data": data}]
    status = {"state": state, "message": _message(f"{view.id}-v{view.version}", "ROLE_AGENT", parts, binding)}
    if since := state_since(view):
        status["timestamp"] = format_instant(since)
    task: dict[str, Any] = {"id": binding.task_id, "contextId": binding.context_id, "status": status}
    if view.status != "pending":
        task["history"] = [_message(f"{view.id}-question", "ROLE_AGENT", [{"text": view.message}], binding)]
    if view.status == "resumed":
        answer, lost = to_data({"answer": view.answer})
        losses += lost
        task["artifacts"] = [
            {"artifactId": f"{view.id}-answer", "name": "answer", "parts": [{"data": answer}]}
        ]
    about = {"id": view.id, "mapping_version": MAPPING_VERSION, "losses": [asdict(loss) for loss in losses]}
    task["metadata"] = {"pausemesh": about}
    return Projection(MAPPING_VERSION, task, tuple(losses))


def _message(id: str, role: str, parts: list[Any], binding: Binding) -> dict[str, Any]:
    return {
        "messageId": id,
        "taskId": binding.task_id,
        "contextId": binding.context_id,
        "role": role,
        "parts": parts,
    }


def _losses(view: Continuation) -> list[Loss]:
    losses: list[Loss] = []
    if view.status == "pending":
        losses.append(Loss("expires_at", "A task has no deadline. It is in the data part, and it holds."))
        if view.kind == "input":
            losses.append(Loss("token", "A2A has no place for one. The owner or an approver answers."))
        if view.approvals:
            why = "No state means partly approved, and a stream tells only the end. Read the data part."
            losses.append(Loss("approvals", why))
        if view.kind == "authorization":
            losses.append(Loss("answer", "Only its callback answers an authorization, never a message."))
    if view.status == "cancelled":
        losses.append(Loss("status", "The task does not tell when it was cancelled. Its events do."))
    if view.status == "expired":
        losses.append(Loss("status", "A2A has no state for expiry, so the task has failed."))
    if view.work is not None:
        losses.append(Loss("work", "The task ends with the answer. Claim and report over REST or MCP."))
    for field in ("snapshot", "outcome_snapshot"):
        if getattr(view, field) is not None:
            losses.append(Loss(field, "The data part has its summary, but no files. Use diff or restore."))
    return losses
