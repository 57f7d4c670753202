"""JSON logs on standard error, which never contain a token, key, question or answer.

Our own loggers are under `pausemesh`. They log a fixed message, and put ids and codes in `extra={"facts":
{...}}`. A library's message could contain anything, so only its file and line are logged.
"""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from ..core.masking import masked
from ..core.times import format_instant


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": format_instant(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.partition(".")[0] == "pausemesh":
            line |= {"message": record.getMessage(), **getattr(record, "facts", {})}
        else:
            line |= {"message": "withheld", "at": _place(record.pathname, record.lineno)}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text often quotes the value that caused it.
            line["error"] = type(error).__name__
            line["stack"] = [_place(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        return json.dumps(masked(line), default=lambda value: masked(str(value)))


def _place(path: str, line: int | None) -> str:
    return f"{'/'.join(PurePath(path).parts[-2:])}:{line}"


def configure_logs(level: str) -> None:
    """Log from `level` up. Libraries never log below `warning`."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    ours = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(ours, logging.WARNING), force=True)
    logging.getLogger("pausemesh").setLevel(ours)
    logging.captureWarnings(True)
