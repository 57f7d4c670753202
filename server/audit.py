"""The audit as CSV, with one row for each continuation. It is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import UTC, date, datetime
from functools import partial
from typing import NamedTuple, Self

import anyio.to_thread

from ..core import Actor, Event, Refusal, lifecycle
from ..core.draft import deadline_event
from ..core.fields import asks_for_secret
from ..core.maintenance import upkeep
from ..core.masking import MASK, masked
from ..core.model import State
from ..core.ports import Log
from ..core.text import visible
from ..core.times import format_instant
from ..core.values import encode

_COLUMNS = (
    *("id", "thread", "kind", "asked_at", "asked_by", "asked_via", "message", "action"),
    *("answered_at", "answered_by", "answered_via", "answer", "approved_by"),
    *("status", "outcome", "attempts", "result", "reason", "finished_at", "finished_by"),
    *("scope", "acts_for", "rules", "demands", "vouched_by", "comments"),
)
_MASKED_COLUMNS = ("message", "action", "answer", "result", "reason", "scope", "comments")
_MILESTONES = frozenset(
    {
        "paused",
        "approved",
        "resumed",
        "cancelled",
        "expired",
        "lost",
        "abandoned",
        "done",
        "failed",
        "stopped",
    }
)
_LONG_BYTES = 16 * 1024
# A cell that starts with one of these would run as a formula. Some spreadsheets accept the full-width signs
# too.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class Period(NamedTuple):
    """A range of days, in UTC. Both ends are included."""

    since: date = date.min
    until: date = date.max

    @classmethod
    def of(cls, since: str | None, until: str | None) -> Self:
        """Parse two days such as 2027-01-31. None leaves that end open."""
        try:
            period = cls(
                date.fromisoformat((since or "0001-01-01").strip()),
                date.fromisoformat((until or "9999-12-31").strip()),
            )
        except ValueError:
            raise Refusal(
                "INVALID_REQUEST", "Give `since` and `until` as days, such as 2027-01-31."
            ) from None
        if period.since > period.until:
            raise Refusal("INVALID_REQUEST", "`since` is after `until`. Swap them.")
        return period

    def overlaps(self, state: State) -> bool:
        """Whether anything can have happened to it in these days. This needs no log."""
        times = (state.created_at, state.updated_at, lifecycle.deadline(state) or state.updated_at)
        return _day(min(times)) <= self.until and _day(max(times)) >= self.since

    def includes(self, events: Sequence[Event]) -> bool:
        """Whether it was asked, answered by anyone, or finished in these days."""
        return any(self.since <= _day(each.at) <= self.until for each in events if each.type in _MILESTONES)


def _day(at: datetime) -> date:
    return at.astimezone(UTC).date()


async def lines(
    log: Log, counted: Callable[[], None] = lambda: None, period: Period | None = None
) -> AsyncIterator[bytes]:
    """Yield the header, then one CSV line for each continuation in `log`, with credentials masked.

    Args:
        counted: Called after each row, to show progress.
        period: Limits the rows to what was asked, answered or finished in these days.
    """
    yield _line(_COLUMNS)
    period, now = period or Period(), await log.now()
    async for state, _, events in upkeep.each_whole(log, period.overlaps):
        if not events:
            raise Refusal("STORE_UNAVAILABLE", f"{state.id} has no log. Run: pausemesh doctor --verify")
        # If nothing has run since a deadline passed, its event is not stored yet.
        if overdue := deadline_event(state, now):
            state, events = lifecycle.apply(state, overdue), [*events, overdue]
        events = lifecycle.DeadlineDates(state).correct(events)
        if not period.includes(events):
            continue
        row = _row(state, events)
        mask = partial(masked, {name: row[name] for name in _MASKED_COLUMNS})
        row |= await anyio.to_thread.run_sync(mask) if len(encode(mask.args)) > _LONG_BYTES else mask()
        yield _line(_cell(row[name]) for name in _COLUMNS)
        counted()


def _row(state: State, events: Sequence[Event]) -> dict[str, object]:
    status, _ = lifecycle.SHOWN_AS[state.stage]
    resumed, finished_at = status == "resumed", lifecycle.finished_at(state)
    last = next(event for event in reversed(events) if event.type not in lifecycle.HOUSEKEEPING)
    votes = [each for each in events if each.type in ("approved", "resumed") and state.kind == "approval"]
    approvals = votes[:-1] if state.stage == "denied" else votes
    comments = [
        {"by": _who(each.by), "at": format_instant(each.at), "text": text}
        for each in votes
        if (text := each.data["answer"].get("comment"))
    ]
    approved = state.kind == "approval" and state.stage == "answered"
    answered = next((event for event in events if event.type == "resumed"), None)
    return {
        "id": state.id,
        "thread": state.thread or state.id,
        "kind": state.kind,
        "asked_at": state.created_at,
        "asked_by": _who(state.requested_by),
        "asked_via": state.asked_via or state.requested_by.get("via"),
        "message": state.message,
        # The action as it was first asked. An approver's edit is in `answer`.
        "action": events[0].data.get("action"),
        "answered_at": state.settled_at if resumed else None,
        "answered_by": _who(state.answered_by),
        "answered_via": state.answered_by and state.answered_by.get("via"),
        "answer": _answer(state) if resumed else None,
        "approved_by": "\n".join(_approval(each, events) for each in approvals),
        "status": status,
        "outcome": "approved" if approved else state.stage,
        "attempts": state.attempt or None,
        "result": state.result,
        "reason": state.reason,
        "finished_at": finished_at,
        "finished_by": finished_at and _who(last.by),
        "scope": state.scope,
        "acts_for": state.acts_for,
        "rules": "\n".join(each["rule"] for each in state.demands or () if "rule" in each),
        "demands": state.demands or (state.approvals and [{"approvals": state.approvals}]),
        "vouched_by": answered and answered.data.get("vouched_by"),
        "comments": comments or None,
    }


def _answer(state: State) -> object:
    if asks_for_secret(state.schema):
        return MASK
    return "null" if state.answer is None else state.answer


def _who(actor: Actor | None) -> str | None:
    return actor and actor["name"] + (f" ({actor['client']})" if "client" in actor else "")


def _approval(event: Event, events: Sequence[Event]) -> str:
    via = f" via {event.by['via']}" if event.by and "via" in event.by else ""
    voucher = f", vouched for by {event.data['vouched_by']}" if "vouched_by" in event.data else ""
    revoked = (each.data["person"] for each in events[event.version :] if each.type == "revoked")
    note = ", then revoked" if event.by and event.by["name"] in revoked else ""
    return f"{_who(event.by)}{via} at {format_instant(event.at)}{voucher}{note}"


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return format_instant(value)
    text = visible(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(_FORMULA) else text


def _line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(cells)
    return line.getvalue().encode("utf-8")
