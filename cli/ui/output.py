"""Prints a pause or a refusal, for a person or as JSON."""

import json
import textwrap
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from ...core import Continuation, Refusal, remembering
from ...core.credentials import may_show
from ...core.display import tool_calls
from ...core.display.actions import ActionPart, parts_of, with_diffs
from ...core.display.diffs import DiffLine
from ...core.display.losses import loss_lines, loss_words
from ...core.display.summaries import asked_from, status_word
from ...core.identity.demands import in_words
from ...core.model import LossEntry, Snapshot
from ...core.text import shorten, visible
from ..invocation import settings, wants_json
from . import terminal, wording

_LABEL_WIDTH = 13
_MAX_GAPS = 20
_DIFF_STYLES = {"same": ("  ", None), "plus": ("+ ", "green"), "minus": ("- ", "red"), "hunk": ("", "cyan")}
# Only prose is wrapped. Wrapping would break a secret that is to be copied, and hide the spaces in an action.
_WRAPPED = frozenset(
    {"message", "note", "reason", "comment", "steer", "warning", "covers", "agent", "to stop"}
)


def print_json(body: object) -> None:
    # It is escaped to ASCII, so it reads the same in any encoding and cannot control a terminal.
    terminal.say(json.dumps(body, indent=2 if terminal.width() else None))


def print_result(as_json: object, text: str) -> None:
    """Print a command's result in the form that the user asked for."""
    if wants_json():
        print_json(as_json)
    else:
        terminal.say(text)


def print_view(view: Continuation) -> None:
    if wants_json():
        print_json(view.to_json())
    else:
        terminal.say(describe(view))


def print_answered(view: Continuation) -> None:
    """Confirm an answer in one line, for a person who already has the question on the screen."""
    if view.status == "pending":
        rest = f"Approvals: {wording.tally(view)}"
        if view.demands:
            rest = f"It still needs {in_words(view.needs or ())}"
        text = f"Your approval of {view.id} is recorded. {rest}."
    elif view.approved is None:
        text = f"Answered {view.id}: {wording.value(view.answer)}"
    else:
        text = f"{'Approved' if view.approved else 'Denied'} {view.id}."
        if view.remembered_until:
            text += f" It is remembered until {wording.time_with_distance(view.remembered_until)}."
            text += f" To end that sooner: pausemesh policy forget {view.id}"
    if (
        view.approved
        and "dialog" not in (view.origin or {})
        and (effect := tool_calls.what_approval_does(view))
    ):
        text += f" {effect}"
    print_result(view.to_json(), visible(text, one_line=True))


def print_refusal(refusal: Refusal) -> None:
    if wants_json():
        print_json(refusal.to_json())
        return
    line = f"pausemesh: {refusal}"
    if refusal.code == "ALREADY_RESUMED" and (view := refusal.continuation) and view.answered_by:
        line += f" {wording.actor(view.answered_by)} answered: {shorten(wording.value(view.answer), 200)}"
    terminal.tell(visible(line, one_line=True))


def describe(view: Continuation) -> str:
    """List a pause's fields. Values are indented past the labels, so that no text can pose as a field."""
    width = terminal.width()
    lines: list[str] = []
    for label, content in _fields(view):
        if label == "arguments" and view.action is not None:
            patched = None if _is_edited(view) else view.losses
            parts = [line for part in parts_of(view.action, patched) for line in _lines_of(part)] or ["none"]
        elif label == "would lose" and view.losses:
            parts = list(_loss_lines(view.losses))
        elif content is None:
            continue
        else:
            parts = visible(content).expandtabs(4).split("\n")
        if width and label in _WRAPPED:
            parts = [piece for part in parts for piece in textwrap.wrap(part, width - _LABEL_WIDTH) or [""]]
        if label == "status":
            parts = [click.style(part, fg=wording.COLOURS.get(status_word(view))) for part in parts]
        elif label in ("message", "action", "warning"):
            parts = [click.style(part, bold=True) for part in parts]
        lines.append(
            click.style(label.ljust(_LABEL_WIDTH), dim=True) + ("\n" + " " * _LABEL_WIDTH).join(parts)
        )
    return "\n".join(lines)


def _lines_of(part: ActionPart) -> Iterator[str]:
    """Each line of a long value begins with a bar, so that it cannot pose as another argument."""
    label = click.style(f"{part.label}:", dim=True)
    if part.form != "diff" and "\n" not in part.text:
        yield f"{label} {part.text}"
        return
    yield f"{label} {part.note}".rstrip()
    if part.form != "diff":
        lines = (f"| {line}" for line in part.text.split("\n"))
        yield from (click.style(line, dim=True) if part.is_secondary else line for line in lines)
    yield from _diff_lines(part.lines)


def _loss_lines(losses: list[LossEntry]) -> Iterator[str]:
    for line, (loss, diff) in zip(loss_lines(losses), with_diffs(losses), strict=True):
        yield click.style(line, fg="red") if loss_words(loss).is_final else line
        yield from _diff_lines(diff)


def _is_edited(view: Continuation) -> bool:
    return bool(view.approved) and "arguments" in view.answer


def _diff_lines(lines: list[DiffLine]) -> Iterator[str]:
    for tone, pieces in lines:
        sign, colour = _DIFF_STYLES[tone]
        marked = (click.style(each, fg=colour, reverse=n % 2 == 1) for n, each in enumerate(pieces))
        yield from (f"| {line}" for line in (click.style(sign, fg=colour) + "".join(marked)).split("\n"))


def _fields(view: Continuation) -> Iterator[tuple[str, str | None]]:
    yield "id", view.id
    is_stopping = view.stop_requested and view.work in ("held", "lost")
    how_to_stop = tool_calls.how_to_stop(view)
    yield "status", status_word(view) + (", told to stop" if is_stopping and not how_to_stop else "")
    yield "agent", _agent(view)
    yield "to stop", how_to_stop if view.work == "held" else None
    yield "kind", view.kind
    yield "message", view.message
    if view.choices is not None:
        yield "choices", "\n".join(f"- {visible(choice, one_line=True)}" for choice in view.choices)
    yield "schema", _json_text(view.schema)
    if view.action is not None:
        yield "action", visible(view.action["name"], one_line=True)
        yield "arguments", None
    yield "would lose", None
    yield "from", asked_from(view.scope, view.origin)
    yield from _snapshot("workspace", view.snapshot)
    yield "approvals", wording.tally(view)
    yield "rules", ", ".join(each["rule"] for each in view.demands or () if "rule" in each) or None
    yield "needs", visible(in_words(view.needs), one_line=True) if view.demands and view.needs else None
    if view.approved_by:
        yield "approved by", "\n".join(visible(wording.actor(by), one_line=True) for by in view.approved_by)
    yield "url", view.url
    if view.url and view.status == "pending" and not may_show(view.url, settings().url_hosts):
        yield "warning", "The URL's host is not in PAUSEMESH_URL_HOSTS. Open it only if you trust it."
    yield "note", view.note
    yield "thread", None if view.thread == view.id else view.thread
    yield "metadata", _json_text(view.metadata)
    yield "asked", wording.time_with_distance(view.created_at)
    yield "asked by", wording.actor(view.requested_by)
    yield "acting for", view.acts_for
    if view.status in ("pending", "expired"):
        yield "expires", wording.time_with_distance(view.expires_at)
    for comment in view.comments or ():
        yield "comment", f"{comment['text']} ({wording.actor(comment['by'])})"
    if view.status == "resumed" and view.kind == "approval":
        yield "comment", None if view.comments else view.answer.get("comment")
    elif view.status == "resumed":
        yield "answer", wording.value(view.answer, 2)
    yield "answered", view.answered_at and wording.time_with_distance(view.answered_at)
    yield "answered by", wording.actor(view.answered_by) if view.answered_by else None
    if view.remembered_until:
        yield "remembered", f"until {wording.time_with_distance(view.remembered_until)}"
        yield "covers", remembering.offer(view) if view.remembered_until > datetime.now(UTC) else None
    yield "reason", view.reason
    yield "attempt", str(view.attempt) if view.attempt else None
    yield "last heard", view.heard_at and wording.time_with_distance(view.heard_at)
    yield "report due", view.lease_ends_at and wording.time_with_distance(view.lease_ends_at)
    yield "result", _json_text(view.result)
    yield from _snapshot("outcome", view.outcome_snapshot)
    for steer in view.steers or ():
        yield "steer", f"{steer['number']}. {steer['text']} ({wording.actor(steer['by'])})"
    yield "instruction", view.instruction if view.work in ("held", "lost") else None
    if view.may_have_acted or view.work == "lost":
        yield "warning", "The work may have run already. Check before anyone runs it again."
    yield "pinned", "yes, so gc keeps it" if view.pinned else None
    yield "version", f"{view.version}{' (this call changed nothing)' if view.first is False else ''}"
    yield "token", view.token
    yield "claim", view.claim


def _agent(view: Continuation) -> str | None:
    until = view.agent_waits_until
    waits = until and f"The agent waits until {wording.time_with_distance(until)}."
    return " ".join(filter(None, [tool_calls.agent_sentences(view), waits])) or None


def _snapshot(label: str, snapshot: Snapshot | None) -> Iterator[tuple[str, str | None]]:
    if snapshot is None:
        return
    yield label, visible(wording.snapshot(snapshot), one_line=True)
    gaps = [visible(wording.gap(gap), one_line=True) for gap in snapshot["gaps"][:_MAX_GAPS]]
    if more := len(snapshot["gaps"]) - len(gaps):
        gaps.append(f"and {more:,} more, which show --json lists")
    yield "left out", "\n".join(gaps) or None


def _json_text(given: Any) -> str | None:
    if given is None:
        return None
    compact = wording.value(given)
    return compact if len(compact) <= 60 else wording.value(given, 2)
