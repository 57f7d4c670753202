"""What every worker sent, was told and did, one line of JSON each, in the order that it happened."""

import json
import os
import select

SHOWN = ("id", "version", "status", "message", "answer", "work", "attempt", "result")
"""What a view says of the record, as against what it says of one call."""
_OF_THE_CALL = ("first", "may_have_acted")


def write(pipe, **entry):
    """A pipe takes a short line whole or not at all, keeps it through a kill, and has no size limit."""
    line = json.dumps(entry, separators=(",", ":")).encode("utf-8") + b"\n"
    assert len(line) <= select.PIPE_BUF
    os.write(pipe, line)


def read(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def summary(view):
    return {name: value for name in SHOWN + _OF_THE_CALL if (value := getattr(view, name)) is not None}
