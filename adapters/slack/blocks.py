"""A continuation as a Slack message. An agent's text goes only where Slack reads no markup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...core import Continuation
from ...core.answers import answer_schema
from ...core.display.actions import ActionPart, parts_of
from ...core.display.summaries import asked_from, outcome_sentence, reported
from ...core.fields import Option, asks_for_secret, shape_of
from ...core.identity.demands import in_words
from ...core.text import shorten, visible
from ...core.values import encode

Block = dict[str, Any]

# Slack takes 50 blocks, 3,000 characters in each, 25 buttons in a row and 75 characters on one.
_MOST_PARTS = 16
_LONGEST_TEXT = 2900
_LONGEST_ACTION = 8000
_MOST_OPTIONS = 20
_LONGEST_LABEL = 75
_TITLES = {"approval": "Approval needed", "input": "Answer needed", "authorization": "Authorization needed"}
_ASKED = ("message", "action", "choices", "schema")
_SIGNS = {"same": "  ", "plus": "+ ", "minus": "- ", "hunk": ""}
_WORK = {
    "unclaimed": "No worker has claimed it yet.",
    "held": "A worker is at it.",
    "lost": "Its worker went silent, so the work may or may not have happened.",
    "done": "The work is done.",
    "failed": "The work failed.",
    "stopped": "The work was stopped.",
}


@dataclass(frozen=True)
class SlackMessage:
    whole: Continuation
    shows_actions: bool
    link: str | None

    @cached_property
    def view(self) -> Continuation:
        return reported(self.whole)

    @property
    def title(self) -> str:
        """Slack reads it as markup, so it holds nothing that a caller wrote."""
        return f"PauseMesh: {_TITLES[self.view.kind] if self.view.status == 'pending' else 'Settled'}"

    @property
    def why_not_here(self) -> str | None:
        """Why it cannot be approved or answered in Slack, by anyone."""
        view = self.view
        if view.snapshot is not None:
            return "It is also about files, which are not shown here."
        if view.action and view.action["arguments"] and not self.shows_actions:
            return "Its arguments are not shown here."
        if any(getattr(view, name) != getattr(self.whole, name) for name in _ASKED):
            return "It holds a credential, which is not shown here."
        if _size(visible(view.message)) > _LONGEST_TEXT or self._action() is None:
            return "It is too long to be shown here in full."
        if view.needs and not any("slack" in need.get("via", ["slack"]) for need in view.needs):
            return "The policy takes no approval of it from Slack."
        return None if view.kind == "approval" or self.options else "It cannot be answered with a button."

    @property
    def options(self) -> Sequence[Option]:
        if self.view.kind != "input" or asks_for_secret(self.view.schema):
            return ()
        shape = shape_of(answer_schema(self.view))
        fit = all(_size(visible(each.label, one_line=True)) <= _LONGEST_LABEL for each in shape.options)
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
            _small(" ".join(filter(None, about))),
            _section(view.message),
        ]
        if view.action is not None:
            blocks += [_section(f"Action: {visible(view.action['name'], one_line=True)}")]
            blocks += (self.shows_actions and self._action()) or []
        blocks += self._asking(mentions) if view.status == "pending" else self._outcome()
        where = {"type": "link", "url": self.link, "text": "Open it in the inbox"}
        command = {"type": "text", "text": f"To see it, run: pausemesh show {view.id}"}
        return [*blocks, _rich("section", where if self.link else command)]

    def _action(self) -> list[Block] | None:
        """None if it does not fit."""
        action = self.view.action
        if action is None:
            return []
        if len(encode(action)) > 4 * _LONGEST_ACTION or _size(visible(action["name"])) > 200:
            return None
        texts = [_as_text(part) for part in parts_of(action)]
        sizes = list(map(_size, texts))
        if len(texts) > _MOST_PARTS or sum(sizes) > _LONGEST_ACTION or max(sizes, default=0) > _LONGEST_TEXT:
            return None
        return [_rich("preformatted", {"type": "text", "text": text}) for text in texts]

    def _asking(self, mentions: Sequence[str]) -> Iterator[Block]:
        view, why_not = self.view, self.why_not_here
        if view.approved_by:
            yield _section(f"Approved so far by {', '.join(each['name'] for each in view.approved_by)}.")
        if view.needs:
            yield _section(f"Still needed: {in_words(view.needs)}.")
        if mentions:
            yield calling("For: ", mentions)
        yield _small(f"It expires at {view.expires_at:%Y-%m-%d %H:%M} UTC. {why_not or ''}")
        buttons = (
            []
            if why_not
            else [self._button(f"choose {n}", each.label) for n, each in enumerate(self.options)]
        )
        if view.kind == "approval" or buttons:
            field = {"type": "plain_text_input", "action_id": "comment"}
            yield {
                "type": "input",
                "block_id": "comment",
                "optional": True,
                "label": _plain("Comment" if view.kind == "approval" else "None of these? Say what instead"),
                "element": field,
            }
        if buttons:
            buttons.append(self._button("none", "None of these"))
        if view.kind == "approval":
            buttons = [] if why_not else [self._button("approve", "Approve") | {"style": "primary"}]
            buttons.append(self._button("deny", "Deny") | {"style": "danger"})
        if buttons:
            yield {"type": "actions", "block_id": "answer", "elements": buttons}

    def _outcome(self) -> Iterator[Block]:
        view = self.view
        chosen = next(
            (each.label for each in self.options if encode(each.value) == encode(view.answer)), None
        )
        said = [
            outcome_sentence(view),
            view.answered_by and chosen and f"The answer: {chosen}.",
            _WORK.get(view.work or ""),
        ]
        yield _section(" ".join(filter(None, said)))
        # A comment from elsewhere may quote the arguments.
        by, comment = view.answered_by, view.kind == "approval" and view.answer and view.answer.get("comment")
        if by and comment and (self.shows_actions or by.get("via") == "slack"):
            yield _small(f"Comment: {comment}")

    def _button(self, action: str, label: str) -> Block:
        text = _plain(visible(label, one_line=True))
        return {"type": "button", "action_id": action, "value": self.view.id, "text": text}


def calling(lead: str, users: Sequence[str]) -> Block:
    """`users` are Slack's ids, and each is notified."""
    names = ({"type": "user", "user_id": user} for user in users)
    spaced = (each for name in names for each in (name, {"type": "text", "text": " "}))
    return _rich("section", {"type": "text", "text": lead}, *spaced)


def told(text: str) -> list[Block]:
    return [_section(text)]


def _as_text(part: ActionPart) -> str:
    lines = "\n".join(_SIGNS[tone] + "".join(pieces) for tone, pieces in part.lines)
    head = f"{part.label}: {part.note}".rstrip()
    return f"{head} {part.text}" if part.is_short else f"{head}\n{lines or part.text}"


def _size(text: str) -> int:
    """Slack counts what is past the first plane twice, and `&`, `<` and `>` as their entities."""
    return len(text.encode("utf-16-le", "replace")) // 2 + 4 * sum(map(text.count, "&<>"))


def _plain(text: str) -> Block:
    text = visible(text[: 2 * _LONGEST_TEXT])
    while _size(text) > _LONGEST_TEXT:
        text = shorten(text, len(text) * 9 // 10)
    return {"type": "plain_text", "text": text, "emoji": False}


def _section(text: str) -> Block:
    return {"type": "section", "text": _plain(text)}


def _small(text: str) -> Block:
    return {"type": "context", "elements": [_plain(text.strip())]}


def _rich(kind: str, *elements: Block) -> Block:
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": list(elements)}]}
