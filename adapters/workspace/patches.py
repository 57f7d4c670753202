"""Unified diffs, for text of a size that a person would read."""

import difflib

MAX_TEXT_BYTES = 256 * 1024
_MAX_LINES = 10_000
_MAX_PATCH = 64 * 1024


def unified(path: str, before: bytes | None, after: bytes | None, modes: tuple[str, str]) -> str | None:
    """None stands for no file, and is the result for what is binary or too long to show whole."""
    old, new = _lines(before or b""), _lines(after or b"")
    if old is None or new is None:
        return None
    name = path.replace("\n", "\\n").replace("\r", "\\r")
    names = ("/dev/null" if before is None else f"a/{name}", "/dev/null" if after is None else f"b/{name}")
    parts = [f"old mode {modes[0]}\nnew mode {modes[1]}\n"] if all(modes) and modes[0] != modes[1] else []
    if before is None and modes[1] != "100644":
        parts.append(f"new file mode {modes[1]}\n")
    for line in difflib.unified_diff(old, new, *names):
        parts.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    patch = "".join(parts)
    return patch if 0 < len(patch) <= _MAX_PATCH else None


def _lines(content: bytes) -> list[str] | None:
    if len(content) > MAX_TEXT_BYTES or b"\0" in content or content.count(b"\n") > _MAX_LINES:
        return None
    try:
        *whole, last = content.decode("utf-8").split("\n")
    except UnicodeDecodeError:
        return None
    return [*(f"{line}\n" for line in whole), *filter(None, [last])]
