"""Unified diffs, for text of a size that a person would read."""

import difflib

MAX_TEXT_BYTES = 256 * 1024
_MAX_LINES = 10_000
TOO_LARGE = "It is over 256 KiB or 10,000 lines."


class NoPatch(Exception):
    """Why a file's change cannot be shown, for a person."""


def unified(path: str, before: bytes | None, after: bytes | None, modes: tuple[str, str]) -> str:
    """None stands for no file. Raises `NoPatch`."""
    old, new = _lines(before or b""), _lines(after or b"")
    name = path.replace("\n", "\\n").replace("\r", "\\r")
    names = ("/dev/null" if before is None else f"a/{name}", "/dev/null" if after is None else f"b/{name}")
    parts = [f"old mode {modes[0]}\nnew mode {modes[1]}\n"] if all(modes) and modes[0] != modes[1] else []
    if before is None and modes[1] != "100644":
        parts.append(f"new file mode {modes[1]}\n")
    for line in difflib.unified_diff(old, new, *names):
        parts.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    if not parts:
        raise NoPatch("Only its line endings differ." if old else "It is empty.")
    return "".join(parts)


def _lines(content: bytes) -> list[str]:
    if b"\0" in content:
        raise NoPatch("It is binary.")
    if len(content) > MAX_TEXT_BYTES or content.count(b"\n") > _MAX_LINES:
        raise NoPatch(TOO_LARGE)
    try:
        *whole, last = content.decode("utf-8").split("\n")
    except UnicodeDecodeError:
        raise NoPatch("It is not UTF-8 text.") from None
    return [*(f"{line}\n" for line in whole), *filter(None, [last])]
