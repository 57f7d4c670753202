"""A continuation as a Slack message. An agent's text goes only where Slack reads no markup."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...core import Continuation
from ...core.answers import answer_schema
from ...core.display.actions import ActionPart, losses_as_text, parts_of
from ...core.display.losses import LOSSES_TITLE, loss_summary
from ...core.display.summaries import asked_from, outcome_sentence, reported, status_word
from ...core.display.tool_calls import what_approval_does
from ...core.fields import Option, asks_for_secret, shape_of
from ...core.identity.demands import in_words, is_address, person
from ...core.model import Need
from ...core.text import shorten, visible
from ...core.values import encode
from ..notify.notice import TITLES

Block = dict[str, Any]

GROUPS_USE_THE_INBOX = "Whoever counts only through a sign-on group must answer in the inbox."

# Slack takes 50 blocks, 3,000 characters in each, 25 buttons in a row and 75 characters on one.
_MOST_PARTS = 16
_LONGEST_TEXT = 2900
_LONGEST_ACTION = 8000
_LONGEST_LOSSES = 8000
_MOST_OPTIONS = 20
_LONGEST_LABEL = 75
_QUESTION_FIELDS = ("message", "action", "losses", "choices", "schema")
_SIGNS = {"same": "  ", "plus": "+ ", "minus": "- ", "hunk": ""}
_WORK_SENTENCES = {
    "unclaimed": "It has not started yet.",
    "held": "It is running.",
    "lost": "Its worker stopped reporting, so the work may or may not have happened.",
    "done": "The work is done.",
    "failed": "The work failed.",
    "stopped": "The work was stopped.",
}


@dataclass(frozen=True)
class SlackMessage:
    unmasked: Continuation
    shows_actions: bool
    link: str | None
    members: Mapping[str, Collection[str]] = field(default_factory=dict[str, Collection[str]])
    """The people and the provider's groups that each name in the view's `needs` stands for."""

    @cached_property
    def view(self) -> Continuation:
        return reported(self.unmasked)

    @property
    def title(self) -> str:
        """Slack reads this as markup, so it contains nothing that a caller wrote."""
        is_waiting = self.view.status == "pending"
        return f"PauseMesh: {TITLES[self.view.kind] if is_waiting else status_word(self.view).capitalize()}"

    @property
    def why_not_here(self) -> str | None:
        """Why nobody can approve or answer this in Slack, or None if they can."""
        view = self.view
        if view.snapshot is not None:
            return "It is also about files, which are not shown here."
        if view.action and view.action["arguments"] and not self.shows_actions:
            return "Its arguments are not shown here."
        if view.losses and not self.shows_actions:
            return "What it would destroy is not shown here."
        if any(getattr(view, name) != getattr(self.unmasked, name) for name in _QUESTION_FIELDS):
            return "It contains a credential, which is not shown here."
        parts = self._argument_blocks(), self._loss_blocks()
        if _slack_length(visible(view.message)) > _LONGEST_TEXT or None in parts:
            return "It is too long to be shown here in full."
        if view.needs and not any("slack" in need.get("via", ["slack"]) for need in view.needs):
            return "The policy does not allow it to be approved in Slack."
        if view.needs and not any(map(self._can_be_met_here, self.unmasked.needs or ())):
            return "It needs someone whom Slack cannot identify, such as a member of a sign-on group."
        return None if view.kind == "approval" or self.options else "It cannot be answered with a button."

    @property
    def has_unknown_members(self) -> bool:
        """Whether someone may count by a provider's group or a key's name. Slack knows only addresses."""
        return not all(is_address(name) for names in self.members.values() for name in names)

    def _can_be_met_here(self, need: Need) -> bool:
        if "slack" not in need.get("via", ["slack"]):
            return False
        members = {member for name in need.get("to", ()) for member in self.members.get(name, ())}
        ruled_out = {person(each["name"]) for each in self.unmasked.approved_by or ()}
        ruled_out.add(person(need.get("but_not", "")))
        return all(map(is_address, members)) or any(map(is_address, members - ruled_out))

    @property
    def options(self) -> Sequence[Option]:
        if self.view.kind != "input" or asks_for_secret(self.view.schema):
            return ()
        shape = shape_of(answer_schema(self.view))
        fit = all(
            _slack_length(visible(each.label, one_line=True)) <= _LONGEST_LABEL for each in shape.options
        )
        return shape.options if shape.control == "one" and fit and len(shape.options) <= _MOST_OPTIONS else ()

    def blocks(self, mentions: Sequence[str] = ()) -> list[Block]:
        view, asker = self.view, self.view.requested_by
        about = [
            f"Asked by {asker['name']}",
            view.acts_for and f"for {view.acts_for}",
            (source := asked_from(view.scope, view.origin)) and f"from {source}",
        ]
        blocks = [
            {"type": "header", "text": _plain(self.title)},
            _footnote(" ".join(filter(None, about))),
            section(view.message),
        ]
        if view.action is not None:
            blocks += [section(f"Action: {visible(view.action['name'], one_line=True)}")]
            blocks += (self.shows_actions and self._argument_blocks()) or []
        if view.losses and self.shows_actions:
            blocks += self._loss_blocks() or [section(f"{LOSSES_TITLE}: {loss_summary(view.losses)}")]
        blocks += self._waiting_blocks(mentions) if view.status == "pending" else self._outcome_blocks()
        where = {"type": "link", "url": self.link, "text": "Open it in the inbox"}
        command = {"type": "text", "text": f"To see it, run: pausemesh show {view.id}"}
        return [*blocks, _rich("section", where if self.link else command)]

    def _argument_blocks(self) -> list[Block] | None:
        """Return None if the action is too large for a Slack message."""
        action = self.view.action
        if action is None:
            return []
        if len(encode(action)) > 4 * _LONGEST_ACTION or _slack_length(visible(action["name"])) > 200:
            return None
        texts = [_as_text(part) for part in parts_of(action)]
        sizes = list(map(_slack_length, texts))
        if len(texts) > _MOST_PARTS or sum(sizes) > _LONGEST_ACTION or max(sizes, default=0) > _LONGEST_TEXT:
            return None
        return [_rich("preformatted", {"type": "text", "text": text}) for text in texts]

    def _loss_blocks(self) -> list[Block] | None:
        """Return None if the losses are too large for a Slack message."""
        if not (losses := self.view.losses):
            return []
        if len(encode(losses)) > 4 * _LONGEST_LOSSES:
            return None
        lines = losses_as_text(losses)
        sizes = list(map(_slack_length, lines))
        if sum(sizes) + len(sizes) > _LONGEST_LOSSES or max(sizes) > _LONGEST_TEXT:
            return None
        texts = lines[:1]
        for line in lines[1:]:
            joined = f"{texts[-1]}\n{line}"
            texts[-1:] = [joined] if _slack_length(joined) <= _LONGEST_TEXT else [texts[-1], line]
        boxes = (_rich("preformatted", {"type": "text", "text": text}) for text in texts)
        return [section(f"{LOSSES_TITLE}:"), *boxes]

    def _waiting_blocks(self, mentions: Sequence[str]) -> Iterator[Block]:
        view, why_not = self.view, self.why_not_here
        if view.approved_by:
            yield section(f"Approved so far by {', '.join(each['name'] for each in view.approved_by)}.")
        if view.needs:
            yield section(f"Still needed: {in_words(view.needs)}.")
        if mentions:
            yield mention_block("For: ", mentions)
        # A message is redrawn only after an event, so it cannot say whether the agent is still waiting.
        said = [f"It expires at {view.expires_at:%Y-%m-%d %H:%M} UTC.", what_approval_does(view), why_not]
        if self.has_unknown_members and not why_not:
            said.append(GROUPS_USE_THE_INBOX)
        yield _footnote(" ".join(filter(None, said)))
        options = () if why_not else self.options
        buttons = [self._button(f"choose {n}", each.label) for n, each in enumerate(options)]
        if view.kind == "approval" or buttons:
            box = {"type": "plain_text_input", "action_id": "comment"}
            yield {
                "type": "input",
                "block_id": "comment",
                "optional": True,
                "label": _plain("Comment" if view.kind == "approval" else "None of these? Say what instead"),
                "element": box,
            }
        if buttons:
            buttons.append(self._button("none", "None of these"))
        if view.kind == "approval":
            buttons = [] if why_not else [self._button("approve", "Approve") | {"style": "primary"}]
            buttons.append(self._button("deny", "Deny") | {"style": "danger"})
        if buttons:
            yield {"type": "actions", "block_id": "answer", "elements": buttons}

    def _outcome_blocks(self) -> Iterator[Block]:
        view = self.view
        chosen = next(
            (each.label for each in self.options if encode(each.value) == encode(view.answer)), None
        )
        said = [
            outcome_sentence(view),
            view.answered_by and chosen and f"The answer: {chosen}.",
            _WORK_SENTENCES.get(view.work or ""),
            what_approval_does(view),
            view.heard_at and f"It was last heard from at {view.heard_at:%Y-%m-%d %H:%M} UTC."
            if view.work == "lost"
            else None,
        ]
        yield section(" ".join(filter(None, said)))
        # A comment that was written outside Slack may quote arguments that are hidden here.
        by, comment = view.answered_by, view.kind == "approval" and view.answer and view.answer.get("comment")
        if by and comment and (self.shows_actions or by.get("via") == "slack"):
            yield _footnote(f"Comment: {comment}")

    def _button(self, action: str, label: str) -> Block:
        text = _plain(visible(label, one_line=True))
        return {"type": "button", "action_id": action, "value": self.view.id, "text": text}


def mention_block(lead: str, users: Sequence[str]) -> Block:
    """Mention, and so notify, each of `users`, which are Slack ids."""
    names = ({"type": "user", "user_id": user} for user in users)
    spaced = (each for name in names for each in (name, {"type": "text", "text": " "}))
    return _rich("section", {"type": "text", "text": lead}, *spaced)


def _as_text(part: ActionPart) -> str:
    lines = "\n".join(_SIGNS[tone] + "".join(pieces) for tone, pieces in part.lines)
    head = f"{part.label}: {part.note}".rstrip()
    return f"{head} {part.text}" if part.is_short else f"{head}\n{lines or part.text}"


def _slack_length(text: str) -> int:
    """Slack counts UTF-16 code units, and counts `&`, `<` and `>` as their HTML entities."""
    return len(text.encode("utf-16-le", "replace")) // 2 + 4 * sum(map(text.count, "&<>"))


def _plain(text: str) -> Block:
    text = visible(text[: 2 * _LONGEST_TEXT])
    while _slack_length(text) > _LONGEST_TEXT:
        text = shorten(text, len(text) * 9 // 10)
    return {"type": "plain_text", "text": text, "emoji": False}


def section(text: str) -> Block:
    return {"type": "section", "text": _plain(text)}


def _footnote(text: str) -> Block:
    return {"type": "context", "elements": [_plain(text.strip())]}


def _rich(kind: str, *elements: Block) -> Block:
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": list(elements)}]}
