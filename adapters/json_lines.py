"""Reads JSON-RPC with one message on each line, and recovers what it can from a line that is invalid."""

import codecs
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

_EDGE = 512
# Clients put the id before or after the params, so a line that cannot be parsed has it at one of its edges.
_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,17})|"[ !#-\[\]-~]{0,200}")\s*'
_ID_FIRST = re.compile(rb'^\s*\{\s*(?:"\w+"\s*:\s*"[^"\\]*"\s*,\s*)*' + _ID + rb"[,}]")
_ID_LAST = re.compile(rb",\s*" + _ID + rb'(?:,\s*"\w+"\s*:\s*"[^"\\]*"\s*)*\}\s*$')
_REPLY = re.compile(rb'^\s*\{\s*(?:"\w+"\s*:\s*(?:"[^"\\]*"|\d+)\s*,\s*)*"(?:result|error)"\s*:')


@dataclass(frozen=True)
class Oversized:
    edges: bytes


async def split(read: Callable[[], Awaitable[bytes]], longest: int) -> AsyncIterator[bytes | Oversized]:
    """Yield each line. Of a line over `longest` bytes, only the two ends are ever kept in memory."""
    line, oversized = bytearray(), False
    while True:
        try:
            chunk = await read()
        except OSError:
            chunk = b""
        parts = (chunk or b"\n").split(b"\n")
        for number, part in enumerate(parts, 1):
            line += part
            if oversized := oversized or len(line) > longest:
                del line[_EDGE:-_EDGE]
            if number < len(parts):
                if oversized:
                    yield Oversized(bytes(line))
                elif line and not line.isspace():
                    yield bytes(line).removeprefix(codecs.BOM_UTF8)
                line, oversized = bytearray(), False
        if not chunk:
            return


def id_in(line: bytes) -> int | str | None:
    found = _ID_FIRST.search(line[:_EDGE]) or _ID_LAST.search(line[-_EDGE:])
    return json.loads(found[1]) if found else None


def is_reply(line: bytes) -> bool:
    return bool(_REPLY.search(line[:_EDGE]))
