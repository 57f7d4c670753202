"""Which server a call is for, as the person is shown it and the store keeps it: without its secrets."""

import hashlib
import os
import re
import shlex
from collections.abc import Sequence

from ...core.text import shorten, visible

_HIDDEN = "…"
_LONGEST_COMMAND = 500
_SECRET_NAME = r"[\w-]*(?:key|token|secret|passw|credential|auth|header)[\w-]*"
_SECRET_FLAG = re.compile(rf"-{_SECRET_NAME}|-H", re.IGNORECASE)
_SECRET_VALUE = re.compile(rf"(?<![\w-])({_SECRET_NAME}[\"']?\s*[=:]).+", re.IGNORECASE | re.DOTALL)
_URL = re.compile(r"(://)(?:\S*@)?([^/?#\s]*)([^?#\s]*)(\S*)")
_LONG_SEGMENT = re.compile(r"[^/]{20,}")


def scope_of(name: str, upstream: Sequence[str], directory: str | None) -> str:
    """`upstream` is the command, or the URL alone. Two that differ only in what is hidden stay apart."""
    words = [
        _HIDDEN if _SECRET_FLAG.fullmatch(before) and not word.startswith("-") else _without_secrets(word)
        for before, word in zip(["", *upstream], upstream, strict=False)
    ]
    shown = shorten(" ".join(w if _HIDDEN in w else shlex.quote(w) for w in words), _LONGEST_COMMAND)
    if _HIDDEN in shown:
        shown += " #" + hashlib.sha256(os.fsencode("\0".join(upstream))).hexdigest()[:6]
    return visible(f"{name}: {shown}" + (f" (in {directory})" if directory else ""), one_line=True)


def _without_secrets(word: str) -> str:
    def address(url: re.Match[str]) -> str:
        return f"://{url[2]}{_LONG_SEGMENT.sub(_HIDDEN, url[3])}{url[4] and '?' + _HIDDEN}"

    def user_hidden(url: re.Match[str]) -> str:
        return address(url).replace("://", f"://{_HIDDEN}@", 1) if "@" in url[0] else address(url)

    return _SECRET_VALUE.sub(rf"\1{_HIDDEN}", _URL.sub(user_hidden, word))
