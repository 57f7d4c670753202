"""The command `watch`.

One key approves, so a key must count only for the question that the person was looking at:

- A question is shown only once the keyboard is quiet, and whatever is typed before its prompt is dropped.
- When a question is settled elsewhere, the person may still be about to answer it. A question that follows
  soon is therefore shown only after Tab, which answers nothing at any prompt.
"""

import math
import sys
import time

import click

from ...core import Caller, Continuation, Refusal
from ...core.text import visible
from ...server.local_user import person
from ..connection import command_settings, effective_access
from ..invocation import Misuse
from ..ui import terminal
from ..ui.wording import plural
from .dialogue import TEMPORARY, Dialogue, SettledElsewhere, read_whole
from .keyboard import TAB, Keyboard, open_keyboard
from .queue import LiveQueue, follow_queue

_SOON_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_BELL = "\a"


@click.command("watch")
def watch() -> None:
    """Show each question as it arrives, and answer it here.

    Questions that are already waiting come first, and the oldest of them first. Ctrl-C ends it, and leaves
    unanswered questions waiting.
    """
    if not (terminal.is_interactive() and sys.stderr and sys.stderr.isatty()):
        raise Misuse("watch needs a terminal. In a script, use list, and then approve, deny or resume.")
    settings = command_settings()
    caller, _ = effective_access(person())
    if not caller.is_person:
        raise Refusal("NOT_ALLOWED", "This key cannot answer questions. Set PAUSEMESH_API_KEY to your own.")
    with follow_queue(settings) as queue, open_keyboard() as keyboard:
        QuestionWatcher(caller, keyboard, queue).run()


class QuestionWatcher:
    def __init__(self, caller: Caller, keyboard: Keyboard, queue: LiveQueue) -> None:
        self._caller = caller
        self._keyboard = keyboard
        self._queue = queue
        self._skipped: set[str] = set()
        self._finished: dict[str, int] = {}
        """The version at which each question was left. The queue may still list it for a moment."""
        self._taken_away_at: float | None = None

    def run(self) -> None:
        while True:
            self._wait_for_a_question()
            self._let_the_person_catch_up()
            if view := self._read_next():
                self._ask(view)

    def _to_ask(self) -> list[Continuation]:
        return [
            each
            for each in self._queue.waiting or ()
            if each.id not in self._skipped and each.version > self._finished.get(each.id, 0)
        ]

    def _wait_for_a_question(self) -> None:
        is_idle = False
        while not self._to_ask():
            self._queue.report_faults()
            if not is_idle and self._queue.waiting is not None:
                is_idle = True
                self._skipped = set(filter(self._queue.has, self._skipped))
                again = f" Tab shows the {len(self._skipped)} that you skipped." if self._skipped else ""
                terminal.tell(click.style(f"\nWaiting for questions.{again} Ctrl-C quits.", dim=True))
            if self._keyboard.poll() == TAB:
                self._skipped.clear()
        if is_idle:
            click.echo(_BELL, err=True, nl=False)

    def _let_the_person_catch_up(self) -> None:
        self._keyboard.discard()
        last_sign = max(self._taken_away_at or -math.inf, self._keyboard.last_key_at)
        if self._taken_away_at is not None and time.monotonic() - last_sign < _SOON_SECONDS:
            terminal.tell("Another question is waiting. Press Tab to see it.")
            while TAB not in self._keyboard.poll():
                self._queue.report_faults()
        else:
            self._keyboard.wait_for_quiet()

    def _read_next(self) -> Continuation | None:
        if not (listed := self._to_ask()):
            return None
        try:
            view = read_whole(listed[0].id, self._queue)
        except Refusal as refusal:
            self._queue.report_faults()
            if refusal.code in TEMPORARY:
                time.sleep(_RETRY_SECONDS)
            else:
                terminal.tell(visible(f"Skipped {listed[0].id}. {refusal}", one_line=True))
                self._skipped.add(listed[0].id)
            return None
        if view.status != "pending":
            self._finished[view.id] = view.version
            return None
        return view

    def _ask(self, view: Continuation) -> None:
        others = sum(each.id != view.id for each in self._to_ask())
        title = f"-- {plural(others, 'more question')} after this one " if others else ""
        terminal.tell("\n" + click.style(title.ljust(min(terminal.width() or 80, 80) - 1, "-"), dim=True))
        self._taken_away_at = None
        try:
            answered = Dialogue(view, self._caller, self._keyboard, self._queue).hold()
        except SettledElsewhere:
            self._taken_away_at = time.monotonic()
            if self._queue.has(view.id):
                self._finished[view.id] = view.version
        else:
            if answered is None:
                self._skipped.add(view.id)
            else:
                self._finished[view.id] = answered.version
