"""Formats values for a person. Pass the result through `visible` before printing it."""

import json
from datetime import UTC, datetime
from typing import Any

from ...core import Actor, Continuation
from ...core.model import Gap, Snapshot

COLOURS = {
    **dict.fromkeys(("waiting", "asked"), "yellow"),
    **dict.fromkeys(("running", "started"), "cyan"),
    **dict.fromkeys(("approved", "answered", "done"), "green"),
    **dict.fromkeys(("denied", "failed", "lost"), "red"),
}
"""By the first word of a status or an event, in lower case."""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(view: Continuation) -> str | None:
    """How many people have approved, if several must."""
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
    facts.append(f"{plural(taken['files'], 'file')} in {taken['bytes']:,} bytes")
    facts.append("removed" if taken.get("evicted") else None)
    return f"{taken['workspace']} ({', '.join(filter(None, facts))})"


def gap(left_out: Gap) -> str:
    return f"{left_out['path']}: {left_out['reason']}"


def time_distance(instant: datetime) -> str:
    """Roughly how far the instant is from now, such as "3h"."""
    seconds = abs((instant - datetime.now(UTC)).total_seconds())
    for unit, size, start in (("d", 86_400, 172_000), ("h", 3_600, 7_000), ("m", 60, 90)):
        if seconds >= start:
            return f"{round(seconds / size)}{unit}"
    return f"{round(seconds)}s"


def local_time(instant: datetime) -> str:
    return f"{instant.astimezone():%Y-%m-%d %H:%M:%S}"


def time_with_distance(instant: datetime) -> str:
    distance = (
        f"in {time_distance(instant)}" if instant > datetime.now(UTC) else f"{time_distance(instant)} ago"
    )
    return f"{local_time(instant)} {instant.astimezone():%z} ({distance})"
