"""The claims of calls that were let through, from one hook's process to the next. Each is a private file."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .events import HookEvent
from .hosts import Data, Ending


class HookReceipt(NamedTuple):
    name: str
    id: str
    claim: str
    call: str
    input: Data | None
    """As the approver edited it."""
    told: str
    """For the model."""
    at: float
    ending: Ending | None = None
    """From the event after the tool, until the store has it."""

    @property
    def age(self) -> float:
        return abs(time.time() - self.at)


def name_of(event: HookEvent) -> str:
    """With no call id, the event after the tool is known by its input, which is the edited one."""
    from hashlib import sha256

    which = event.call_id or [event.body["tool_name"], event.input]
    text = json.dumps([event.format.title, event.conversation, which], sort_keys=True)
    return sha256(text.encode("ascii")).hexdigest() + ".json"


class HookReceipts:
    def __init__(self, home: str) -> None:
        self._folder = os.path.join(home, "hook")

    def of(self, event: HookEvent) -> HookReceipt | None:
        return self._read(name_of(event)) if self._names() else None

    def all(self) -> Iterator[HookReceipt]:
        return filter(None, map(self._read, self._names()))

    def keep(self, receipt: HookReceipt) -> None:
        from tempfile import NamedTemporaryFile

        os.makedirs(os.path.dirname(self._folder), mode=0o700, exist_ok=True)
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        with NamedTemporaryFile("w", encoding="ascii", dir=self._folder, delete=False) as file:
            json.dump(receipt._asdict(), file)
        os.replace(file.name, os.path.join(self._folder, receipt.name))

    def remove(self, receipt: HookReceipt) -> None:
        with suppress(FileNotFoundError):
            os.remove(os.path.join(self._folder, receipt.name))

    def _names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self._folder) if name.endswith(".json")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _read(self, name: str) -> HookReceipt | None:
        with suppress(OSError, ValueError, TypeError), open(os.path.join(self._folder, name), "rb") as file:
            fields: dict[str, Any] = json.load(file)
            return HookReceipt(**fields)
        return None
