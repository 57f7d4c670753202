"""What a check of `doctor` is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...server.settings import Settings


@dataclass(frozen=True)
class Installation:
    home: Path | None
    settings: Settings | None
    complaint: str | None
    """Why there are no settings."""


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "skipped", "warning", "fault"]
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def skipped(message: str) -> Finding:
    return Finding("skipped", message)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)


def fault(message: str, fix: str) -> Finding:
    return Finding("fault", message, fix)
