"""A continuation as an A2A 1.0 task."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, cast

from ...core import Continuation, Refusal, Status
from ...core.answers import answer_schema
from ...core.credentials import may_show
from ...core.model import Kind
from ...core.times import format_instant
from ...core.values import encode
from ..projection import Loss, Projection

MAPPING_VERSION = 1
EXACT_BELOW = 2**53
"""A data part stores every number as a double, which is exact only below this."""
# Protobuf stops at 100 nested messages. A JSON level takes up to three, and the task around it some more.
_MAX_DEPTH = 16
MOST_VALUES = 4000
"""The limit for one data part. The SDK converts values one by one, on the event loop."""
_ALWAYS_ALLOWED_VALUES = 100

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
# The answer goes in the artifact. The rest belong to one call's result, but many callers read a task.
_NOT_IN_STATUS = ("answer", "token", "claim", "first", "next", "may_have_acted", "instruction", "steers")
_COUNTS = ("version", "schema_version", "attempt", "approvals")


@dataclass(frozen=True, slots=True)
class Binding:
    """The ids of the A2A task, and of its context, under which a continuation is shown."""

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


def project(view: Continuation, binding: Binding, *, url_hosts: Iterable[str] = ()) -> Projection:
    """Show a continuation as an A2A Task, and list what the task cannot carry.

    Args:
        view: The continuation.
        binding: The task's ids.
        url_hosts: An authorization's URL is included only if its host is one of these.
    """
    record = {name: value for name, value in view.to_json().items() if name not in _NOT_IN_STATUS}
    losses = list(_losses(view))
    if view.url is not None and not may_show(view.url, url_hosts):
        del record["url"]
        losses.append(Loss("url", "Its host is not in PAUSEMESH_URL_HOSTS, so it is not shown."))
    if view.status == "pending" and view.kind != "authorization":
        record["answer_schema"] = answer_schema(view)
    data, lost = _to_data(record)
    losses += [loss for loss in lost if loss.field not in _COUNTS]

    state = state_of(view)
    parts = [{"text": _ENDINGS.get(state, view.message)}, {"data": data}]
    status = {"state": state, "message": _agent_message(f"{view.id}-v{view.version}", parts, binding)}
    # A view does not say when it was cancelled, so that state has no timestamp.
    times = {"pending": view.created_at, "resumed": view.answered_at, "expired": view.expires_at}
    if since := times.get(view.status):
        status["timestamp"] = format_instant(since)
    task: dict[str, Any] = {"id": binding.task_id, "contextId": binding.context_id, "status": status}
    if view.status != "pending":
        task["history"] = [_agent_message(f"{view.id}-question", [{"text": view.message}], binding)]
    if view.status == "resumed":
        answer, lost = _to_data({"answer": view.answer})
        losses += lost
        task["artifacts"] = [
            {"artifactId": f"{view.id}-answer", "name": "answer", "parts": [{"data": answer}]}
        ]
    about = {"id": view.id, "mapping_version": MAPPING_VERSION, "losses": [asdict(loss) for loss in losses]}
    task["metadata"] = {"pausemesh": about}
    return Projection(MAPPING_VERSION, task, tuple(losses))


def _agent_message(id: str, parts: list[Any], binding: Binding) -> dict[str, Any]:
    return {
        "messageId": id,
        "taskId": binding.task_id,
        "contextId": binding.context_id,
        "role": "ROLE_AGENT",
        "parts": parts,
    }


def _losses(view: Continuation) -> Iterator[Loss]:
    if view.status == "pending":
        yield Loss("expires_at", "A task has no deadline. It is in the data part, and still applies.")
        if view.kind == "input":
            yield Loss("token", "A2A has no place for one. The owner or an approver answers.")
        if view.approvals:
            why = "No state means partly approved, and a stream tells only the end. Read the data part."
            yield Loss("approvals", why)
        if view.kind == "authorization":
            yield Loss("answer", "Only its callback answers an authorization, never a message.")
    if view.status == "cancelled":
        yield Loss("status", "The task does not tell when it was cancelled. Its events do.")
    if view.status == "expired":
        yield Loss("status", "A2A has no state for expiry, so the task has failed.")
    if view.work is not None:
        yield Loss("work", "The task ends with the answer. Claim and report over REST or MCP.")
    for field in ("snapshot", "outcome_snapshot"):
        if getattr(view, field) is not None:
            yield Loss(field, "The data part has its summary, but no files. Use diff or restore.")


def _to_data(fields: Mapping[str, Any]) -> tuple[dict[str, Any], list[Loss]]:
    """Build a data part. A field that protobuf would damage goes as JSON text, listed in `json_text`."""
    data = dict(fields)
    losses: list[Loss] = []
    room = MOST_VALUES
    for name, value in fields.items():
        most = max(room, _ALWAYS_ALLOWED_VALUES)
        inside = list(walk(value, most))
        numbers = [each for each, _ in inside if type(each) in (int, float)]
        if len(inside) > most:
            why = f"A data part takes no more than {MOST_VALUES:,} values."
        elif any(depth > _MAX_DEPTH for _, depth in inside):
            why = f"A data part cannot hold more than {_MAX_DEPTH} levels."
        elif any(abs(number) >= EXACT_BELOW for number in numbers):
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


def walk(value: Any, most: int) -> Iterator[tuple[Any, int]]:
    """Yield each nested value with its depth. Stops at `most` + 1 values, so that overflow can be seen."""
    found: list[tuple[Any, int]] = [(value, 0)]
    for value, depth in found:
        yield value, depth
        if isinstance(value, dict | list):
            inner = cast("Iterable[Any]", value.values() if isinstance(value, dict) else value)
            found.extend((item, depth + 1) for item in islice(inner, most + 1 - len(found)))
