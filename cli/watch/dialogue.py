"""Shows one question, and takes the person's answer to it."""

import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal, NamedTuple

import click

from ...core import Caller, Continuation, Refusal, remembering
from ...core.display.summaries import outcome_sentence
from ...core.fields import NONE_OF_THESE, is_a_choice
from ...core.identity import answering
from ...core.text import visible
from ...core.times import parse_duration
from ...server.local_user import person
from ..commands.answer import warn_of_drift
from ..connection import run
from ..invocation import settings
from ..ui import prompts, terminal
from ..ui.output import print_answered, print_result
from .keyboard import Escaped, Keyboard
from .queue import LiveQueue

TEMPORARY = ("BUSY", "STORE_UNAVAILABLE")
_USUAL_TIME = "8h"


class SettledElsewhere(Exception):
    """The question on the screen no longer waits for this person."""


class Decision(NamedTuple):
    operation: Literal["resume", "cancel"]
    arguments: dict[str, Any]


class Dialogue:
    def __init__(self, view: Continuation, caller: Caller, keyboard: Keyboard, queue: LiveQueue) -> None:
        self._view = view
        self._permission = answering.permission(caller, view)
        self._keyboard = keyboard
        self._queue = queue
        self._comment = ""
        self._edited: dict[str, Any] | None = None

    def hold(self) -> Continuation | None:
        """Return the question as the person's answer left it, or None if they skipped it.

        Raises `SettledElsewhere`, after saying what became of the question.
        """
        prompts.show_question(self._view)
        warn_of_drift(self._view)
        ask = {"approval": self._ask_approval, "input": self._ask_input}.get(
            self._view.kind, self._ask_authorization
        )
        try:
            while decision := ask():
                if answered := self._send(decision):
                    return answered
        except SettledElsewhere:
            terminal.tell(
                click.style(f"{self._view.id} no longer waits for you. {self._outcome()}", bold=True)
            )
            raise
        terminal.tell(f"Skipped {self._view.id}. It is still waiting.")
        return None

    def _ask_approval(self) -> Decision | None:
        view = self._view
        while True:
            offer = None if settings().url or self._edited is not None else remembering.offer(view)
            keys = {"y": "approve" if self._edited is None else "approve as edited", "n": "deny"}
            keys |= {"r": "remember"} if offer else {}
            keys |= {"c": "comment"}
            keys |= {"e": "edit"} if self._can_edit() else {}
            keys |= {"u": "undo edits"} if self._edited is not None else {}
            with suppress(Escaped):
                match self._choose(keys | {"s": "skip"}):
                    case "y" | "n" as key:
                        return Decision("resume", {"answer": self._verdict(approved=key == "y")})
                    case "r":
                        terminal.tell(f"{offer} Esc goes back.")
                        lasts = self._ask_how_long()
                        return Decision("resume", {"answer": self._verdict(approved=True), "remember": lasts})
                    case "c":
                        self._comment = self._read_line("Comment: ").strip()
                    case "e" if view.action is not None:
                        now = view.action["arguments"] if self._edited is None else self._edited
                        self._edited = prompts.ask_for_edit(now, view.arguments_schema, self._read_line)
                        prompts.show_question(view, self._edited)
                    case "u":
                        self._edited = None
                        prompts.show_question(view)
                    case _:
                        return None

    def _can_edit(self) -> bool:
        action = self._view.action
        return "edit" in self._permission.may and action is not None and bool(action["arguments"])

    def _verdict(self, *, approved: bool) -> dict[str, Any]:
        answer: dict[str, Any] = {"approved": approved}
        if self._comment:
            answer["comment"] = self._comment
        if approved and self._edited is not None:
            answer["arguments"] = self._edited
        return answer

    def _ask_how_long(self) -> timedelta:
        while True:
            typed = self._read_line(f"Approve, and remember it for how long? [{_USUAL_TIME}] ")
            try:
                return parse_duration(typed.strip() or _USUAL_TIME)
            except ValueError:
                terminal.tell("Give a time of up to 30 days, such as 90m, 8h or 7d.")

    def _ask_input(self) -> Decision | None:
        decline = "none of these" if is_a_choice(self._view) else "decline"
        while True:
            terminal.tell(click.style("To skip or decline it, press Esc.", dim=True))
            with suppress(Escaped):
                return Decision("resume", {"answer": prompts.ask_for_answer(self._view, self._read_line)})
            key = self._choose({"a": "answer", "n": decline, "s": "skip"})
            if key == "s":
                return None
            if key == "n":
                with suppress(Escaped):
                    return self._decline()

    def _ask_authorization(self) -> Decision | None:
        while True:
            terminal.tell(prompts.IS_AUTHORIZED)
            key = self._choose({"y": "yes, it is done", "n": "decline", "s": "skip"})
            with suppress(Escaped):
                if key == "n":
                    return self._decline()
                return Decision("resume", {"answer": {}}) if key == "y" else None

    def _decline(self) -> Decision:
        terminal.tell("This cancels the question. Say why, or what you want instead. Esc goes back.")
        reason = self._read_line("Comment (optional): ").strip()
        return Decision("cancel", {"reason": reason or (NONE_OF_THESE if is_a_choice(self._view) else None)})

    def _send(self, decision: Decision) -> Continuation | None:
        """Return None if the question has to be asked again."""
        given = {"id": self._view.id, "idempotency_key": secrets.token_urlsafe(16), **decision.arguments}
        while True:
            try:
                self._queue.require_store()
                view = run(person(), lambda store: store.perform(decision.operation, given), retry=False)
            except Refusal as refusal:
                if refusal.continuation is not None and refusal.continuation.status != "pending":
                    terminal.tell("Your answer came too late, and changed nothing.")
                    raise SettledElsewhere from None
                if refusal.code not in TEMPORARY:
                    terminal.tell(visible(refusal.message, one_line=True))
                    return None
                terminal.tell(visible(f"Your answer may not have arrived. {refusal}", one_line=True))
                if self._choose({"t": "try again", "b": "back"}) == "b":
                    return None
            else:
                if decision.operation == "cancel":
                    print_result(view.to_json(), f"Cancelled {view.id}.")
                else:
                    print_answered(view)
                return view

    def _outcome(self) -> str:
        with suppress(Refusal):
            if (view := read_whole(self._view.id, self._queue)).status != "pending":
                return outcome_sentence(view)
        return ""

    def _choose(self, keys: dict[str, str]) -> str:
        menu = "  ".join(f"[{click.style(key, bold=True)}] {meaning}" for key, meaning in keys.items())
        return self._keyboard.read_key(menu, keys, self._check)

    def _read_line(self, prompt: str) -> str:
        return self._keyboard.read_line(prompt, self._check)

    def _check(self) -> None:
        self._queue.report_faults()
        if not self._queue.has(self._view.id):
            raise SettledElsewhere


def read_whole(id: str, queue: LiveQueue) -> Continuation:
    queue.require_store()
    return run(person(), lambda operations: operations.get(id), retry=False)
