"""What is known of particular hosts, by the name that each gives itself. Any other gets the defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Size(NamedTuple):
    columns: int
    rows: int


SMALL_TERMINAL = Size(60, 24)
"""Assumed where the host's terminal cannot be measured, as over HTTP."""


@dataclass(frozen=True)
class HostTraits:
    room: Callable[[Size], Size] | None = None
    """How much of a form's message it shows in a terminal of this size. None: all of it."""
    preselects: bool = False
    """It sorts a form's fields by name and picks the first option, so Enter alone would decide."""
    drops_links: bool = False
    """It declares URL prompts, but fails the call on one, or declines it unseen."""
    patient: bool = False
    """It gives a call at least a minute."""
    tasks_run_aside: bool = False
    """A task's result wakes its model, but as a notice that may not be taken for the user's word."""
    keeps_forms_open: bool = False
    """Its form stays up once the pause is settled elsewhere, so the person may answer in vain."""
    steps_back: bool = False
    """Refused 2026-07-28, it speaks 2025-11-25, and there closes a form when it is told to."""
    waits_without_limit: bool = False
    """It moves a long call to the background by itself, and wakes its model when that ends."""
    shows_only_structured: bool = False
    """Of a result with structured content, its model gets nothing else. It checks no output schema."""


HOSTS = {
    "claude-code": HostTraits(
        room=lambda size: Size(size.columns - 6, 4 if size.rows >= 24 else 1),
        patient=True,
        tasks_run_aside=True,
        steps_back=True,
        keeps_forms_open=True,
    ),
    "codex-mcp-client": HostTraits(
        room=lambda size: Size(size.columns - 4, size.rows - 14),
        preselects=True,
        drops_links=True,
        shows_only_structured=True,
        patient=True,
        keeps_forms_open=True,
    ),
    "gemini-cli-mcp-client": HostTraits(patient=True),
    "claude-ai": HostTraits(patient=True),
    "cursor-vscode": HostTraits(patient=True),
    "Visual Studio Code": HostTraits(patient=True),
}


@dataclass(frozen=True)
class Screen:
    """Where a form will be drawn."""

    host: HostTraits = HostTraits()
    terminal: Size = SMALL_TERMINAL
    offers_none_of_these: bool = True
    """Whether a choice's form has a field for another wish. Whoever reads the reply must then cancel."""

    @property
    def room(self) -> Size | None:
        return self.host.room and self.host.room(self.terminal)


ANY_SCREEN = Screen(offers_none_of_these=False)


def host_named(name: str | None) -> HostTraits:
    return HOSTS.get(name or "", ANY_SCREEN.host)
