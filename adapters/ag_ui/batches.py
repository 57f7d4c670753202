"""Checks that a batch of `resume` entries answers exactly the interrupts that one run issued."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, Self, cast

from ...core import Continuation, Limits, Refusal, values
from ...core.limits import check_json
from ...core.times import format_instant, parse_instant
from .runs import NAMESPACE, Binding

# A client is stuck until it has answered its interrupts, so a receipt must outlive their expiry.
_GRACE = timedelta(days=30)

Change = tuple[Literal["resume", "cancel"], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class InterruptReceipt:
    """Records that these interrupts were issued together, to this caller, in this thread.

    It has no run id, because a retried batch may come under either a new run id or an old one.
    """

    caller: str
    thread_id: str
    ids: tuple[str, ...]
    expires_at: datetime

    @property
    def name(self) -> str:
        return receipt_name(self.caller, self.thread_id, self.ids)

    def to_json(self) -> dict[str, Any]:
        return {
            "caller": self.caller,
            "thread_id": self.thread_id,
            "ids": list(self.ids),
            "expires_at": format_instant(self.expires_at),
        }

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        return cls(body["caller"], body["thread_id"], tuple(body["ids"]), parse_instant(body["expires_at"]))


def receipt_name(caller: str, thread_id: str, ids: Iterable[str]) -> str:
    """Return the key under which to store the receipt for the interrupts `ids` of this caller and thread.

    The order of `ids` does not matter, so a batch can find its receipt from the ids that it names.
    """
    return values.digest([caller, thread_id, sorted(set(ids))])


def receipt_for(views: Sequence[Continuation], binding: Binding, caller: str) -> InterruptReceipt:
    """Record that the run `binding` gave `caller` an interrupt for each of `views`."""
    if not views:
        raise Refusal("INVALID_REQUEST", "A run with no interrupts has no receipt. Give at least one.")
    ids = tuple(sorted({view.id for view in views}))
    return InterruptReceipt(caller, binding.thread_id, ids, max(view.expires_at for view in views) + _GRACE)


def check_batch(
    receipt: InterruptReceipt | None,
    entries: Sequence[Mapping[str, Any]],
    views: Iterable[Continuation],
    binding: Binding,
    caller: str,
    limits: Limits | None = None,
) -> list[Change]:
    """Return the changes for `Continuations.settle`, or refuse a batch that does not match its receipt.

    Args:
        receipt: The one stored under the batch's `receipt_name`, or None if there is none.
        entries: The run's `resume` entries.
        views: The receipt's continuations. An entry whose continuation has been removed is skipped.
        binding: The run that brings the batch.
        caller: The name of whoever sent it.
        limits: The size limits for each payload.
    """
    ids = [_id_of(entry) for entry in entries]
    if len(set(ids)) < len(ids):
        raise Refusal("INVALID_REQUEST", "The batch names one interrupt twice. Name each once.")
    if receipt is None or receipt.name != receipt_name(caller, binding.thread_id, ids):
        raise Refusal(
            "INVALID_REQUEST",
            "No run of this thread gave you exactly these interrupts. Answer or cancel each interrupt "
            "of one run and no other, or run without `resume` to see what is open.",
        )
    known = {view.id: view for view in views}
    changes: list[Change] = []
    for id, entry in zip(ids, entries, strict=True):
        if id in known and (change := _change_for(known[id], entry, limits or Limits())):
            changes.append(change)
    return changes


def _id_of(entry: Mapping[str, Any]) -> str:
    id = entry.get("interruptId")
    if not isinstance(id, str) or entry.get("status") not in ("resolved", "cancelled"):
        raise Refusal(
            "INVALID_REQUEST", "Give each entry an `interruptId`, and the `status` resolved or cancelled."
        )
    return id


def _change_for(view: Continuation, entry: Mapping[str, Any], limits: Limits) -> Change | None:
    if entry["status"] == "cancelled":
        return "cancel", {"id": view.id, "idempotency_key": _idempotency_key("cancelled")}
    if view.kind == "authorization":
        return None
    # The official client leaves out a payload that is null.
    payload = entry.get("payload")
    check_json(payload, "payload", limits, "INVALID_ANSWER")
    answer = approval_answer(payload) if view.kind == "approval" else payload
    given = {"id": view.id, "answer": answer, "idempotency_key": _idempotency_key(["resolved", answer])}
    match entry.get("metadata"):
        case {**metadata} if isinstance(ours := metadata.get(NAMESPACE), dict):
            given["token"] = cast("dict[str, Any]", ours).get("token")
        case _:
            pass
    return "resume", given


def approval_answer(payload: Any) -> Any:
    """Translate AG-UI's approval into ours. Anything else is left as it is, for `core` to refuse."""
    if isinstance(payload, bool):
        return {"approved": payload}
    if isinstance(decoded := values.decoded(payload), dict):
        members = cast("dict[str, Any]", decoded)
        if "arguments" not in members:
            return {"arguments" if name == "editedArgs" else name: value for name, value in members.items()}
    return payload


def _idempotency_key(content: Any) -> str:
    """Derived from the content, so that resending an answer that left its pause pending is a repeat."""
    return "ag-ui:" + values.digest(content)[:32]
