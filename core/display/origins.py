"""Where a question came from, in words."""

from collections.abc import Mapping

_SHORT_ID = 8


def asked_from(scope: str | None, origin: Mapping[str, str] | None) -> str | None:
    """Its scope, and whatever else tells it apart from a question that reads the same."""
    origin = origin or {}
    parts = [scope]
    if (directory := origin.get("directory")) and directory != scope:
        parts.append(f"in {directory}" if scope else directory)
    # The start of an id may be a timestamp, which conversations of the same day share.
    parts += [
        f"{name} {origin[name][-_SHORT_ID:]}" for name in ("conversation", "environment") if name in origin
    ]
    return ", ".join(filter(None, parts)) or None
