"""Receipts carry a claim from the hook that allowed a call to the hook that runs after the tool.

Each is a private JSON file in the PauseMesh home. The names of its fields are part of the stored format.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..json_data import Data, save_atomically
from .events import HookEvent
from .hosts import ToolOutcome

_FRESH_SECONDS = 60


class HookReceipt(NamedTuple):
    name: str
    id: str
    claim: str
    """Empty for a call that passed by a remembered approval."""
    call: str
    """The digest that identifies the call."""
    input: Data | None
    """The tool's input, if the approver edited it."""
    told: str
    """The approver's edit and comments, as they are told to the model."""
    at: float
    ending: ToolOutcome | None = None
    """How the tool ended. It is kept here until the store has recorded it."""
    prompt: str = ""
    """The event's `prompt_key`."""

    @property
    def age(self) -> float:
        return abs(time.time() - self.at)

    @property
    def is_fresh(self) -> bool:
        """Whether the host is only now getting to the call. Its own prompt follows the hook at once."""
        return self.ending is None and self.age < _FRESH_SECONDS


def receipt_name(event: HookEvent) -> str:
    from hashlib import sha256

    return sha256(json.dumps(event.identity, sort_keys=True).encode("ascii")).hexdigest() + ".json"


class HookReceipts:
    def __init__(self, home: str) -> None:
        self._folder = os.path.join(home, "hook")

    def find(self, event: HookEvent) -> HookReceipt | None:
        # Usually there are no receipts, and then `hashlib` need not be imported.
        return self._read(receipt_name(event)) if self._names() else None

    def all(self) -> Iterator[HookReceipt]:
        return filter(None, map(self._read, self._names()))

    def path(self, receipt: HookReceipt) -> str:
        return os.path.join(self._folder, receipt.name)

    def save(self, receipt: HookReceipt) -> None:
        os.makedirs(os.path.dirname(self._folder), mode=0o700, exist_ok=True)
        save_atomically(self.path(receipt), receipt._asdict())

    def remove(self, receipt: HookReceipt) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.path(receipt))

    def _names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self._folder) if name.endswith(".json")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _read(self, name: str) -> HookReceipt | None:
        with suppress(OSError, ValueError, TypeError), open(os.path.join(self._folder, name), "rb") as file:
            return HookReceipt(**json.load(file))
        return None
