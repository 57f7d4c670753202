"""A command as the action of an approval, and its ending as the result of the work."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ....core import Continuation, Outcome

NO_CODE = 125
"""What `run` exits with when it has no code of the command's to give."""


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    cwd: str

    def __str__(self) -> str:
        return f"{shlex.join(self.argv)} (in {self.cwd})"

    def to_action(self) -> dict[str, Any]:
        return {"name": "run", "arguments": {"argv": list(self.argv), "cwd": self.cwd}}


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: Outcome
    result: dict[str, Any]


def in_force(view: Continuation) -> Command:
    """An approver may have put any JSON object in place of the arguments. Raises ValueError."""
    arguments: dict[str, Any] = view.action["arguments"] if view.action else {}
    if arguments.keys() != {"argv", "cwd"}:
        raise ValueError("they must have `argv` and `cwd`, and nothing else")
    argv, cwd = arguments["argv"], arguments["cwd"]
    words = cast("list[Any]", argv) if isinstance(argv, list) else []
    if not words or not all(map(_is_word, words)) or not words[0]:
        raise ValueError("`argv` must be a list of strings that begins with a program")
    if not _is_word(cwd) or not Path(cwd).is_absolute():
        raise ValueError("`cwd` must be an absolute path")
    return Command(tuple(words), cwd)


def exit_code(outcome: str | None, result: Any) -> int | None:
    """The same for the run that made the record as for each that reads it later."""
    match result:
        case {"exit_code": int(code)} if not isinstance(code, bool):
            # A command that was stopped may well exit with 0, and a script must not go on after it.
            return code if code != 0 or outcome == "done" else None
        case _:
            return None


def _is_word(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
