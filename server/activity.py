"""The activity log: every call that the hook or the guard has judged on this machine, and what it changed.

The log is one file of JSON lines for each hour, in the PauseMesh home. A call's first line is written when it
is judged. Later lines with the same id add to it, such as what it changed. Every hook appends to it, so this
module opens no store and imports no third-party package. The gates write it, and the inbox reads it.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NotRequired, TypedDict, cast

FOLDER = "activity"
_SUFFIX = ".jsonl"
_HOUR = "%Y-%m-%dT%H"


class ChangedPath(TypedDict):
    path: str
    """Relative to the project, or absolute if it is outside."""
    change: Literal["added", "modified", "deleted"]


class LoggedCall(TypedDict):
    """Every text in it may come from a model, and has had its credentials masked."""

    id: str
    at: str
    host: str
    """Such as "Claude Code". For an undo it is "pausemesh"."""
    conversation: str | None
    directory: str | None
    tool: str
    """As the policy names it, or "undo"."""
    summary: str
    decision: Literal["allow", "ask", "deny"]
    rules: list[str]
    pause: str | None
    changed: list[ChangedPath]
    project: NotRequired[str]
    call: NotRequired[dict[str, Any]]
    """What `policy check --replay` needs to judge it again. Left out if that is too large."""
    remembered: NotRequired[bool]
    """It needed approval, and passed by the remembered one in `pause`."""
    uncertain: NotRequired[bool]
    """It has a checkpoint, but the host has not said that it ended. `changed` is then empty."""
    can_undo: NotRequired[bool]
    only_into: NotRequired[bool]
    """It moved HEAD or a branch, so undo can only write its files into a folder."""
    destroyed: NotRequired[bool]
    """Whether it destroyed work that was never committed."""
    more_changed: NotRequired[int]
    """How many further paths `changed` leaves out."""
    not_saved: NotRequired[list[str]]
    """Those of `changed` whose earlier content no checkpoint has."""
    git: NotRequired[list[str]]
    """What it did in git, as phrases such as "deleted the branch fix"."""
    gap: NotRequired[str]
    """A sentence on what its checkpoint left out."""
    undoes: NotRequired[str]
    undone_by: NotRequired[str]


class ActivityLog:
    def __init__(self, home: str | os.PathLike[str], retention: float) -> None:
        """`retention` is in seconds."""
        self.folder = os.path.join(home, FOLDER)
        self.retention = retention

    def add(self, fields: Mapping[str, Any]) -> bool:
        """Append a line with an `id`. Returns whether it began a new hour, which is the time to clean up."""
        path = os.path.join(self.folder, time.strftime(_HOUR, time.gmtime()) + _SUFFIX)
        if is_new := not os.path.exists(path):
            make_private_folder(self.folder)
        # One write, so that the lines of parallel hooks do not mix. It begins a line even after a torn one.
        with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(b"\n" + json.dumps(fields, separators=(",", ":")).encode("ascii"))
        return is_new

    def read(self, since: float = 0) -> Iterator[LoggedCall]:
        """Yield the calls, newest first, back to the Unix time `since` or to the end of the retention."""
        oldest = instant(max(since, time.time() - self.retention, 0))
        later: dict[str, dict[str, Any]] = {}
        for name in reversed(self._files()):
            if name.removesuffix(_SUFFIX) < oldest[:13]:
                return
            for line in reversed(self._lines(name)):
                fields = later[line["id"]] = line | later.get(line["id"], {})
                if "at" in line and str(fields["at"]) >= oldest:
                    blank: dict[str, Any] = {
                        "conversation": None,
                        "directory": None,
                        "rules": [],
                        "pause": None,
                        "changed": [],
                    }
                    yield cast("LoggedCall", blank | later.pop(line["id"]))

    def clean(self) -> None:
        oldest = instant(max(time.time() - self.retention, 0))[:13]
        for name in self._files():
            if name.removesuffix(_SUFFIX) < oldest:
                with suppress(FileNotFoundError):
                    os.remove(os.path.join(self.folder, name))

    def _files(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.folder) if name.endswith(_SUFFIX))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _lines(self, name: str) -> list[dict[str, Any]]:
        """A line that a crash or a full disk has torn is skipped."""
        found: list[dict[str, Any]] = []
        with suppress(FileNotFoundError), open(os.path.join(self.folder, name), "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError):
                    if isinstance((fields := json.loads(line))["id"], str):
                        found.append(fields)
        return found


def new_id() -> str:
    return os.urandom(5).hex()


def instant(seconds: float) -> str:
    return time.strftime(f"{_HOUR}:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"


def make_private_folder(folder: str) -> None:
    """`makedirs` gives its mode only to the last folder, and the one above may be the home."""
    os.makedirs(os.path.dirname(folder), mode=0o700, exist_ok=True)
    os.makedirs(folder, mode=0o700, exist_ok=True)
