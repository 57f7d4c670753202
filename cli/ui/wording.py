"""Values in words for a person. None of it is safe to print until it has been through `visible`."""

import json
from datetime import UTC, datetime
from typing import Any

from ...core import Actor, Continuation
from ...core.model import Gap, Snapshot

COLOURS = {
    "pending": "yellow",
    "unclaimed": "cyan",
    "held": "cyan",
    "lost": "red",
    "failed": "red",
    "denied": "red",
    "approved": "green",
    "resumed": "green",
    "done": "green",
}


def standing(view: Continuation) -> str:
    """The one word that says most about where it stands."""
    if view.work is not None:
        return view.work
    return view.status if view.approved is None else "approved" if view.approved else "denied"


def tally(view: Continuation) -> str | None:
    """How many have approved, where several must."""
    return f"{len(view.approved_by or ())} of {view.approvals}" if view.approvals else None


def actor(who: Actor) -> str:
    via = f" via {who['via']}" if "via" in who else ""
    return who["name"] + via + (f" ({who['client']})" if "client" in who else "")


def value(given: Any, indent: int | None = None) -> str:
    return given if isinstance(given, str) and given else json.dumps(given, ensure_ascii=False, indent=indent)


def snapshot(taken: Snapshot) -> str:
    if "digest" not in taken:
        return f"{taken['workspace']} (no snapshot could be taken)"
    facts = [taken.get("branch"), taken.get("commit", "")[:10]]
    facts.append(f"{taken['files']:,} file{'' if taken['files'] == 1 else 's'} in {taken['bytes']:,} bytes")
    facts.append("evicted" if taken.get("evicted") else None)
    return f"{taken['workspace']} ({', '.join(filter(None, facts))})"


def gap(left_out: Gap) -> str:
    return f"{left_out['path']}: {left_out['reason']}"


def span(instant: datetime) -> str:
    """How far it is from now, roughly."""
    seconds = abs((instant - datetime.now(UTC)).total_seconds())
    for unit, size, start in (("d", 86_400, 172_000), ("h", 3_600, 7_000), ("m", 60, 90)):
        if seconds >= start:
            return f"{round(seconds / size)}{unit}"
    return f"{round(seconds)}s"


def local_time(instant: datetime) -> str:
    return f"{instant.astimezone():%Y-%m-%d %H:%M:%S}"


def moment(instant: datetime) -> str:
    distance = f"in {span(instant)}" if instant > datetime.now(UTC) else f"{span(instant)} ago"
    return f"{local_time(instant)} {instant.astimezone():%z} ({distance})"
