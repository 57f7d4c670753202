"""Records what the hook and the guard judge in the activity log, and keeps the checkpoints of those calls.

Neither may ever stop a call, so a failure to write is only noted. A call that would destroy something is then
judged again without its checkpoint.
"""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..adapters.workspace.checkpoints.limits import CheckpointLimits
from ..core.masking import masked
from ..server.activity import ActivityLog, instant, new_id

if TYPE_CHECKING:
    from ..policy.judging import Verdict

_MAX_SUMMARY_LENGTH = 500
_MAX_CALL_BYTES = 8000
_MAX_MASKED_LENGTH = 100_000


class Activity:
    def __init__(self, limits: CheckpointLimits) -> None:
        assert limits.folder is not None
        self.limits, self.log = limits, ActivityLog(os.path.dirname(limits.folder), limits.retention)

    def record(self, action: Mapping[str, Any], verdict: "Verdict", **fields: Any) -> str:
        """Log a judged call, and return its id. `fields` are further ones of `LoggedCall`, or of its `call`."""
        call = {name: fields.pop(name) for name in ("read_only", "host_name") if name in fields}
        arguments = masked(_without_contents(action))
        call |= {"name": action["name"], "arguments": arguments}
        if len(json.dumps(call)) <= _MAX_CALL_BYTES:
            fields["call"] = call
        rules = [rule.name for rule in verdict.rules]
        return self.begin(action["name"], _summary(action["name"], arguments), verdict.decision, rules=rules, **fields)

    def begin(self, tool: str, summary: str, decision: str, **fields: Any) -> str:
        first = {"at": instant(time.time()), "tool": tool[:200], "summary": summary, "decision": decision}
        self.add(id := new_id(), **first, **fields)
        return id

    def add(self, id: str, **fields: Any) -> None:
        with suppress(OSError):
            if self.log.add({"id": id, **fields}):
                self.clean()

    def clean(self) -> None:
        self.log.clean()
        if has_checkpoints(self.limits):
            from .checkpoints import clean

            clean(self.limits)


def has_checkpoints(limits: CheckpointLimits) -> bool:
    return os.path.exists(os.path.join(limits.folder or "", limits.database))


def _without_contents(action: Mapping[str, Any]) -> dict[str, Any]:
    """What is written into a file stays out of the log, since the file may be a credential."""
    arguments: dict[str, Any] = action["arguments"]
    if action["name"] == "edit":
        return {name: arguments[name] for name in ("paths", "path") if name in arguments}
    if action["name"] == "shell":
        return {"command": str(arguments.get("command"))[:_MAX_MASKED_LENGTH], "cwd": arguments.get("cwd")}
    short = {name: value for name, value in arguments.items() if name not in ("content", "contents")}
    return {name: "…" if len(str(value)) > _MAX_CALL_BYTES else value for name, value in list(short.items())[:50]}


def _summary(tool: str, arguments: dict[str, Any]) -> str:
    main = {"shell": "command", "edit": "paths", "read": "path", "fetch": "url"}.get(tool, "")
    value: Any = arguments.get(main, arguments)
    if isinstance(value, list) and main:
        value = ", ".join(map(str, arguments[main]))
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SUMMARY_LENGTH else text[: _MAX_SUMMARY_LENGTH - 1] + "…"
