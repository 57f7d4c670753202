"""What each check of `doctor` is given, and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...server.settings import Settings


@dataclass(frozen=True)
class Installation:
    home: Path | None
    settings: Settings | None
    settings_error: str | None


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


def with_ok_unless_faulty(problems: list[Finding], message: str) -> list[Finding]:
    return problems if any(each.status == "fault" for each in problems) else [*problems, ok(message)]
