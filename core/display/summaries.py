"""A continuation in brief: where it came from, how it was settled, and what notices may show of it."""

from collections.abc import Mapping
from dataclasses import replace

from ..fields import asks_for_secret
from ..masking import MASK, masked
from ..model import Event, EventType, LossEntry
from ..text import visible
from ..view import CALLERS_FIELDS, Continuation

_SHORT_ID = 8
_STATUS_WORDS = {"pending": "waiting", "resumed": "answered", "unclaimed": "answered", "held": "running"}

_EVENT_WORDS: Mapping[EventType, str] = {
    "paused": "Asked",
    "approved": "Approved",
    "revoked": "An approval no longer counts, because its approver may no longer give it",
    "escalated": "Escalated",
    "resumed": "Answered",
    "cancelled": "Cancelled",
    "expired": "Expired",
    "claimed": "Started",
    "progressed": "Progress reported",
    "steered": "Note sent",
    "stop_requested": "Told to stop",
    "lost": "Lost: its worker stopped reporting",
    "abandoned": "Closed with its outcome unknown",
    "done": "Done",
    "failed": "Failed",
    "stopped": "Stopped",
    "pinned": "Pinned",
    "unpinned": "Unpinned",
    "evicted": "Its snapshots were removed",
    "forgotten": "No longer remembered",
}


def status_word(view: Continuation) -> str:
    """What people are told on every surface, in place of `status` and `work`.

    It is waiting, approved, denied, answered, cancelled, expired, running, done, failed, stopped or lost.
    """
    word = _STATUS_WORDS.get(stored := view.work or view.status, stored)
    if word == "answered" and view.approved is not None:
        return "approved" if view.approved else "denied"
    return word


def event_words(event: Event, asked: Event) -> str:
    """What people are told of one event in a history. `asked` is the first event of that history."""
    if event.type == "resumed" and asked.data["kind"] == "approval":
        answer = event.data["answer"]
        if not answer["approved"]:
            return "Denied"
        if "remembered_until" in event.data:
            return "Approved, and remembered"
        return "Approved with edited arguments" if "arguments" in answer else "Approved"
    return "Taken over" if event.data.get("takeover") else _EVENT_WORDS[event.type]


def asked_from(scope: str | None, origin: Mapping[str, str] | None) -> str | None:
    """Its scope, and whatever else tells it apart from a question that reads the same."""
    origin = origin or {}
    parts = [scope]
    if (directory := origin.get("directory")) and directory != scope:
        parts.append(f"in {directory}" if scope else directory)
    if "client" in origin:
        parts.append(f"for {origin['client']}")
    parts += [f"{name} {id}" for name in ("conversation", "environment") if (id := short_id(origin, name))]
    return ", ".join(filter(None, parts)) or None


def short_id(origin: Mapping[str, str] | None, name: str = "conversation") -> str:
    """The end of an id in `origin`. Its start may be a timestamp, which conversations of one day share."""
    return (origin or {}).get(name, "")[-_SHORT_ID:]


def outcome_sentence(view: Continuation) -> str:
    """One line for a person, of a pause that is settled."""
    if view.status != "resumed":
        return "Cancelled." if view.status == "cancelled" else "Expired: nobody answered in time."
    people = (view.approved and view.approved_by) or ([view.answered_by] if view.answered_by else [])
    verb = {True: "Approved", False: "Denied", None: "Answered"}[view.approved]
    edited = ", with edited arguments" if view.approved and "arguments" in view.answer else ""
    return visible(f"{verb} by {', '.join(person['name'] for person in people)}{edited}.", one_line=True)


def reported(view: Continuation) -> Continuation:
    """The view for a notice or a log, with every recognised credential masked."""
    whole = {name: getattr(view, name) for name in CALLERS_FIELDS}
    safe = masked(whole)
    safe["losses"] = safe["losses"] and list(map(_with_patch_masked, safe["losses"]))
    changed = {name: value for name, value in safe.items() if value != whole[name]}
    if view.answer is not None and asks_for_secret(view.schema):
        changed["answer"] = MASK
    # The call's name is a digest of what is masked, against which a weak password could be guessed.
    return replace(view, **changed, call=None) if changed else view


def _with_patch_masked(loss: LossEntry) -> LossEntry:
    """Mask a patch again without its signs, which hide a credential whose name must begin a line."""
    if not (patch := loss.get("patch")):
        return loss
    lines = patch.split("\n")
    signs = [line[:1] if line[:1] in "+- " else "" for line in lines]
    bare = masked("\n".join(map(str.removeprefix, lines, signs))).split("\n")
    # If a credential spanned several lines, the signs no longer have their places.
    return {**loss, "patch": "\n".join(map(str.__add__, signs, bare)) if len(bare) == len(lines) else MASK}
