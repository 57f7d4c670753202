"""A question as a notification: its plain text, and the answers that its buttons may give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...core import Caller, Continuation
from ...core.answers import answer_schema
from ...core.display.actions import ActionPart, losses_as_text, parts_of, summary
from ...core.display.losses import LOSSES_TITLE, loss_summary
from ...core.display.summaries import asked_from, outcome_sentence, reported, status_word
from ...core.fields import asks_for_secret, shape_of
from ...core.identity import answering
from ...core.identity.demands import in_words
from ...core.masking import masked
from ...core.text import shorten, visible
from ..notify.notice import TITLES
from .pairing import Pairing

# A phone shows only a few hundred characters, and ntfy takes three buttons.
_LONGEST_TEXT = 500
_MOST_LINES = 20
_MOST_BUTTONS = 3
_LONGEST_LABEL = 14
_LONGEST_PART = 160
_SHORT_ID = 12
_QUESTION_FIELDS = ("message", "action", "losses", "choices", "schema", "scope")
_SIGNS = {"same": "  ", "plus": "+ ", "minus": "- ", "hunk": ""}
_RINGS, _SILENT = 4, 2


class PhoneButton(NamedTuple):
    label: str
    answer: Any


@dataclass(frozen=True)
class PhoneNotification:
    pairing: Pairing
    person: Caller
    unmasked: Continuation
    """As `person` sees it."""

    def to_json(self) -> dict[str, Any]:
        """What ntfy takes. Publishing it again replaces the notification."""
        view = self.unmasked
        if view.status != "pending":
            # It is not updated again, so it must not say how far the work is.
            title, text = (
                status_word(replace(view, work=None)).capitalize(),
                f"{self._subject}\n{self._outcome}",
            )
        else:
            title, text = TITLES[view.kind], self._waiting_text
        return {
            "topic": self.pairing.topic,
            "sequence_id": view.id,
            "title": f"PauseMesh: {title}",
            "message": text,
            "priority": _RINGS if view.status == "pending" else _SILENT,
            "actions": [posting(self.pairing, each.label, self.tap_of(each)) for each in self.buttons],
        }

    def tap_of(self, button: PhoneButton) -> str:
        """What the button posts. It is good for this answer to this question, and for nothing else."""
        return f"{self.unmasked.id} {self.pairing.sign('tap', self.unmasked.id, button.answer)}"

    @cached_property
    def buttons(self) -> list[PhoneButton]:
        if self.unmasked.status != "pending":
            return []
        if self.unmasked.kind != "approval":
            return [] if self._why_not_here else self._choices[0]
        approve = [] if self._why_not_here else [PhoneButton("Approve", {"approved": True})]
        return approve + [PhoneButton("Deny", {"approved": False})] * ("deny" in self._permission.may)

    @cached_property
    def _view(self) -> Continuation:
        return reported(self.unmasked)

    @cached_property
    def _permission(self) -> answering.Permission:
        return answering.permission(self.person, self.unmasked)

    @cached_property
    def _why_not_here(self) -> str | None:
        view = self._view
        if view.needs and not self._permission.may_say_yes:
            return f"It needs {_line(in_words(view.needs))}."
        if not self._permission.may_say_yes or (view.kind != "approval" and not self._choices[0]):
            return "It cannot be answered with a button."
        if view.snapshot is not None:
            return "It is also about files, which are not shown here."
        if view.url is not None:
            return "It has a link, which is not shown here."
        if any(getattr(view, name) != getattr(self.unmasked, name) for name in _QUESTION_FIELDS):
            return "It contains a credential, which is not shown here."
        return None if self._fits else "It is too long to be shown here in full."

    @cached_property
    def _choices(self) -> tuple[list[PhoneButton], list[str]]:
        """The buttons for a choice, and the lines that explain them."""
        if self._view.kind != "input" or asks_for_secret(self._view.schema):
            return [], []
        shape, field = shape_of(answer_schema(self._view)), None
        lines = [shape.title, shape.hint] if self._view.schema else []
        if shape.control == "object" and len(shape.members) == 1:
            ((field, shape),) = shape.members.items()
            lines += [shape.title or field, shape.hint]
        if shape.control != "one" or len(shape.options) > _MOST_BUTTONS:
            return [], []
        labels = [visible(each.label, one_line=True) for each in shape.options]
        if max(map(len, labels)) > _LONGEST_LABEL:
            lines += [f"{number}. {label}" for number, label in enumerate(labels, 1)]
            labels = [shorten(line, _LONGEST_LABEL) for line in lines[-len(labels) :]]
        answers = [each.value if field is None else {field: each.value} for each in shape.options]
        return list(map(PhoneButton, labels, answers)), [visible(each) for each in lines if each]

    @property
    def _fits(self) -> bool:
        return len(self._whole) <= _LONGEST_TEXT and self._whole.count("\n") < _MOST_LINES

    @cached_property
    def _whole(self) -> str:
        """The action comes first, so that the asker's own words cannot push it out of sight."""
        view = self._view
        action = []
        if view.action is not None:
            name = visible(view.action["name"], one_line=True)
            action = [f"Action: {name}", *map(_part_as_text, parts_of(view.action))]
        losses = [f"{LOSSES_TITLE}:", *losses_as_text(view.losses)] if view.losses else []
        blocks = [action, losses, [visible(view.message), *self._choices[1], *self._source()]]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _source(self) -> Iterator[str]:
        view = self._view
        origin = {name: value for name, value in (view.origin or {}).items() if name != "conversation"}
        source = asked_from(view.scope, masked(origin))
        if source and not (view.action and view.action["arguments"].get("cwd") == source):
            yield f"From: {visible(source, one_line=True)}"

    @property
    def _waiting_text(self) -> str:
        view = self._view
        if self._why_not_here is None:
            return self._whole
        advice = f"{self._why_not_here} To see it, run: pausemesh show {view.id[:_SHORT_ID]}"
        if self._fits:
            return f"{self._whole}\n\n{advice}"
        parts = [
            view.action and self._subject,
            view.losses and _line(f"{LOSSES_TITLE}: {loss_summary(view.losses)}"),
            _line(view.message),
        ]
        return "\n\n".join([*(part for part in parts if isinstance(part, str)), advice])

    @property
    def _subject(self) -> str:
        action = self._view.action
        return _line(f"{action['name']}: {summary(action)}" if action else self._view.message)

    @property
    def _outcome(self) -> str:
        return _line(outcome_sentence(self._view))


def posting(pairing: Pairing, label: str, body: str) -> dict[str, Any]:
    """A button that posts `body` to the pairing's reply topic."""
    url = f"{pairing.server}/{pairing.reply_topic}"
    return {"action": "http", "label": label, "url": url, "method": "POST", "body": body}


def _line(text: str) -> str:
    return shorten(visible(" ".join(text[: 4 * _LONGEST_PART].split()), one_line=True), _LONGEST_PART)


def _part_as_text(part: ActionPart) -> str:
    """Several lines go behind bars, so that none can pose as another argument or as a loss."""
    lines = [_SIGNS[tone] + "".join(pieces) for tone, pieces in part.lines] or part.text.split("\n")
    head = f"{part.label}: {part.note}".rstrip()
    if len(lines) == 1 and not part.lines:
        return f"{head} {lines[0]}"
    return "\n| ".join([head, *lines])
