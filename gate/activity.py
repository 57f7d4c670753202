"""Records what the hook and the guard judge in the activity log, and keeps the checkpoints of those calls.

Neither may ever stop a call, so a failure to write is only noted. A call that would destroy something is then
judged again without its checkpoint.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..adapters.workspace.checkpoints.limits import CheckpointLimits
from ..server.activity import ActivityLog, instant
from ..server.home import SettingsError, is_on

if TYPE_CHECKING:
    from ..policy.judging import Verdict

FOLDER = "checkpoints"
MARKERS = "running"
"""Within `FOLDER`. It has an empty file for each call with a checkpoint whose end has not been reported."""

_MAX_SUMMARY_LENGTH = 500
_MAX_CALL_BYTES = 8000
_MAX_MASKED_LENGTH = 100_000
_SHORTEST_SECRET = 6


class Activity:
    def __init__(self, limits: CheckpointLimits) -> None:
        assert limits.folder is not None
        self.limits, self.log = limits, ActivityLog(os.path.dirname(limits.folder), limits.retention)

    def record(self, id: str, action: Mapping[str, Any], verdict: "Verdict", **fields: Any) -> None:
        """Log a judged call. `fields` are further ones of `LoggedCall`, or of its `call`."""
        from ..core.masking import masked  # The hook that follows a tool has nothing to mask.

        call = {name: fields.pop(name) for name in ("read_only", "host_name") if name in fields}
        arguments = _without_contents(action)
        if verdict.check and action["name"] == "shell":
            arguments["command"] = _without(verdict.check.written_to_credentials(), arguments["command"])
        arguments = masked(arguments)
        call |= {"name": action["name"], "arguments": arguments}
        if losses := verdict.check and verdict.check.as_logged():
            call["losses"] = masked(losses)
        if len(json.dumps(call)) <= _MAX_CALL_BYTES:
            fields["call"] = call
        rules = [rule.name for rule in verdict.rules]
        self.begin(
            id, action["name"], _summary(action["name"], arguments), verdict.decision, rules=rules, **fields
        )

    def begin(self, id: str, tool: str, summary: str, decision: str, **fields: Any) -> None:
        self.add(id, at=instant(time.time()), tool=tool[:200], summary=summary, decision=decision, **fields)

    def add(self, id: str, **fields: Any) -> None:
        with suppress(OSError):
            if self.log.add({"id": id, **fields}):
                self.clean()

    def clean(self) -> None:
        self.log.clean()
        if os.path.isdir(self.limits.folder or ""):
            from .checkpoints import clean

            clean(self.limits)


def read_limits(home: str, setting: Callable[[str], Any]) -> CheckpointLimits:
    """Read these few settings as `load_settings` would, which is too slow for a hook. "" means unset."""

    def read(name: str, parse: Callable[[Any], Any], default: Any, advice: str) -> Any:
        try:
            return default if (given := setting(name)) == "" else parse(given)
        except (ValueError, TypeError):
            raise SettingsError(f"`{name}`: give {advice}.") from None

    def positive(number: float) -> float:
        if number <= 0:
            raise ValueError
        return number

    def size(name: str, default: int) -> int:
        return read(name, lambda given: positive(int(given)), default, "a number of bytes above zero")

    def seconds(given: Any) -> float:
        from ..core.times import parse_duration

        return positive(parse_duration(given).total_seconds())

    default = CheckpointLimits()
    return CheckpointLimits(
        os.path.join(home, FOLDER),
        read(
            "checkpoints",
            is_on,
            default.is_on,
            "true or false",
        ),
        size("max_file_bytes", default.max_file_bytes),
        size("max_snapshot_bytes", default.max_bytes),
        size("max_pool_bytes", default.max_pool_bytes),
        read("activity_retention", seconds, default.retention, 'a duration such as "7d"'),
    )


def _without_contents(action: Mapping[str, Any]) -> dict[str, Any]:
    """What is written into a file stays out of the log, since the file may be a credential."""
    arguments: dict[str, Any] = action["arguments"]
    if action["name"] == "edit":
        return {name: arguments[name] for name in ("paths", "path") if name in arguments}
    if action["name"] == "shell":
        return {"command": str(arguments.get("command"))[:_MAX_MASKED_LENGTH], "cwd": arguments.get("cwd")}
    short = {name: value for name, value in arguments.items() if name not in ("content", "contents")}
    return {
        name: "…" if len(str(value)) > _MAX_CALL_BYTES else value for name, value in list(short.items())[:50]
    }


def _without(pieces: Iterable[str], line: str) -> str:
    """Keeps a variable's name and the quotes, so the line can still be read and judged, and what it runs."""
    from ..core.masking import MASK

    for piece in sorted(set(map(str.strip, pieces)), key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET and not re.search(r"\$\(|`", piece):
            quote = piece[0] if piece[0] == piece[-1] and piece[0] in "\"'" else ""
            name = re.match(r"(?:export )?[A-Z_][A-Z0-9_]{0,60}=(?!=|$)|", piece.strip(quote))
            line = line.replace(piece, f"{quote}{name[0] if name else ''}{MASK}{quote}")
    return line


def _summary(tool: str, arguments: dict[str, Any]) -> str:
    main = {"shell": "command", "edit": "paths", "read": "path", "fetch": "url"}.get(tool, "")
    value: Any = arguments.get(main, arguments)
    if isinstance(value, list) and main:
        value = ", ".join(map(str, arguments[main]))
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SUMMARY_LENGTH else text[: _MAX_SUMMARY_LENGTH - 1] + "…"
