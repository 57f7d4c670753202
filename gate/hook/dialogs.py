"""Claude Code's own permission dialog: when the hook may ask in it, and the files that follow each one.

A dialog involves up to four runs of the hook. `PreToolUse` records the question and answers "ask".
`PermissionRequest` waits beside the dialog for an answer from elsewhere (`beside_dialog.py`). `PostToolUse`
shows that the call ran, and `PostToolBatch` without it that it did not (`dialog_record.py`). They share
nothing but a private JSON file in the PauseMesh home, which is removed once the outcome is on record.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..json_data import Data, dict_at, list_at, save_atomically
from .events import HookEvent
from .hosts import FORMATS

QUESTION_TOOL, PLAN_TOOL = "AskUserQuestion", "ExitPlanMode"
REFUSED = "The user doesn't want to proceed"
"""How the host starts to tell the model of a No."""

_TAKEN = ".taken"
_MOST_READ_OF_A_TRANSCRIPT = 2_000_000


class Dialog(NamedTuple):
    id: str
    """The question's."""
    key: str
    """From `key_of`. `PermissionRequest` has no call id to go by."""
    call_id: str | None
    """None for a prompt of the host's own that is relayed."""
    log_id: str | None
    transcript_size: int
    at: float
    told: str = ""
    """An edit and comments from elsewhere, which reach the model only after the tool."""
    edited_key: str | None = None
    ran: Data | None = None
    """Once the tool has run: its `action`, `answers` and `ending`. They are kept until they are on record."""
    transcript: str = ""
    turn: str | None = None
    """From `turn_of`."""
    cwd: str = ""
    """Where the call starts. The event after a command gives the directory in which that ended."""


def turn_of(event: HookEvent) -> str:
    """What all calls of one tool share, from one message of the person's to the next."""
    return json.dumps([event.conversation, *map(event.body.get, ("agent_id", "prompt_id", "tool_name"))])


def key_of(event: HookEvent) -> str:
    """The host changes the input of a question or a plan when it is answered."""
    from hashlib import sha256

    name = event.body["tool_name"]
    stable = {QUESTION_TOOL: event.input.get("questions"), PLAN_TOOL: None}.get(name, event.input)
    parts = [event.conversation, event.body.get("agent_id"), name, stable]
    return sha256(json.dumps(parts, sort_keys=True).encode("ascii")).hexdigest()


class Dialogs:
    def __init__(self, home: str) -> None:
        self._folder = os.path.join(home, "hook", "dialogs")

    def open(self, id: str, event: HookEvent, log_id: str | None) -> Dialog:
        size, transcript = 0, str(event.body.get("transcript_path") or "")
        with suppress(OSError, ValueError):
            size = os.stat(transcript).st_size
        os.makedirs(os.path.dirname(self._folder), mode=0o700, exist_ok=True)
        dialog = Dialog(id, key_of(event), event.call_id, log_id, size, time.time())
        self.save(dialog := dialog._replace(transcript=transcript, turn=turn_of(event), cwd=event.cwd))
        return dialog

    def all(self) -> list[Dialog]:
        """Oldest first."""
        found: list[Dialog] = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in (each for each in os.listdir(self._folder) if each.endswith(".json")):
                with suppress(OSError, ValueError, TypeError), open(f"{self._folder}/{name}", "rb") as file:
                    found.append(Dialog(**json.load(file)))
        return sorted(found, key=lambda each: each.at)

    def matching(self, event: HookEvent) -> list[Dialog]:
        if not (dialogs := [each for each in self.all() if each.ran is None]):
            return []
        key = key_of(event)
        if by_id := [each for each in dialogs if event.call_id and each.call_id == event.call_id]:
            return by_id
        return [
            each
            for each in dialogs
            if key in (each.key, each.edited_key) and not (each.call_id and event.call_id)
        ]

    def of_turn(self, event: HookEvent) -> list[Dialog]:
        return [each for each in self.all() if each.ran is None and each.turn == turn_of(event)]

    def is_taken(self, dialog: Dialog) -> bool:
        return os.path.exists(self.path(dialog) + _TAKEN)

    def take(self, dialog: Dialog) -> bool:
        """Only one hook waits for a question, so that one approval never allows two calls that look alike."""
        with suppress(FileExistsError):
            os.mkdir(self.path(dialog) + _TAKEN)
            return True
        return False

    def path(self, dialog: Dialog) -> str:
        return os.path.join(self._folder, f"{dialog.id}.json")

    def save(self, dialog: Dialog) -> None:
        save_atomically(self.path(dialog), dialog._asdict())

    def remove(self, dialog: Dialog) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.path(dialog))
        with suppress(FileNotFoundError):
            os.rmdir(self.path(dialog) + _TAKEN)


def is_attended(event: HookEvent) -> bool:
    """Whether a person sits at Claude Code's terminal, and its dialog shows while a hook waits beside it."""
    variables = map(os.environ.get, ("CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_ENTRYPOINT"))
    # Another host that loads these hooks inherits the variables, if it was started from Claude Code.
    is_claude = event.format is FORMATS["claude-code"] and "prompt_id" in event.body
    return is_claude and tuple(variables) == ("1", "cli") and not event.body.get("agent_id")


def seems_started(dialog: Dialog, event: HookEvent | None = None) -> bool:
    """Whether the transcript shows a Yes. A relayed prompt has no call id, so that needs its `event`."""
    alike = (event.body["tool_name"], event.input) if event and dialog.call_id is None else None
    return any(
        (row.get("name"), row.get("input")) == alike if alike else row.get("toolUseId") == dialog.call_id
        for row in _transcript_rows(dialog, b'"call-started"')
        if row.get("type") == "call-started"
    )


def seems_over(dialog: Dialog) -> bool:
    """Whether the transcript shows that the call was refused or interrupted."""
    return dialog.call_id is not None and any(
        part.get("tool_use_id") == dialog.call_id and part.get("is_error")
        for row in _transcript_rows(dialog, b'"tool_result"')
        for part in map(dict_at, list_at(dict_at(row, "message"), "content"))
    )


def _transcript_rows(dialog: Dialog, holding: bytes) -> Iterator[Data]:
    """The transcript is undocumented, so it never lets a call run."""
    with suppress(OSError, ValueError), open(dialog.transcript, "rb") as file:
        file.seek(dialog.transcript_size)
        lines = file.read(_MOST_READ_OF_A_TRANSCRIPT).splitlines()
        yield from (dict_at(json.loads(line)) for line in lines if holding in line)
