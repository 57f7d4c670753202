"""The quirks of known MCP hosts, by the name that each reports. Any other host gets the defaults."""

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
    """Given the terminal's size, returns how much of a form's message is shown. None means all of it."""
    preselects: bool = False
    """It sorts a form's fields by name and picks the first option, so Enter alone would decide."""
    drops_links: bool = False
    """It claims to support URL prompts, but fails the call or declines them without showing them."""
    patient: bool = False
    """It waits at least a minute for a tool call."""
    tasks_run_aside: bool = False
    """Its model gets a task's result as a background notice, which it may not treat as the user's answer."""
    keeps_forms_open: bool = False
    """Its form stays open after the pause is answered elsewhere, so the person may answer too late."""
    steps_back: bool = False
    """If 2026-07-28 is refused it falls back to 2025-11-25, in which it closes a form when told to."""
    waits_without_limit: bool = False
    """It moves a long call to the background by itself, and wakes its model when that ends."""
    shows_only_structured: bool = False
    """If a result has structured content, its model sees nothing else. It checks no output schema."""
    hook: str | None = None
    """Its name in `pausemesh hook`, if it can run our hook."""


HOSTS = {
    "claude-code": HostTraits(
        room=lambda size: Size(size.columns - 6, 4 if size.rows >= 24 else 1),
        patient=True,
        tasks_run_aside=True,
        steps_back=True,
        hook="claude-code",
        keeps_forms_open=True,
    ),
    "codex-mcp-client": HostTraits(
        room=lambda size: Size(size.columns - 4, size.rows - 14),
        preselects=True,
        drops_links=True,
        hook="codex",
        shows_only_structured=True,
        patient=True,
        keeps_forms_open=True,
    ),
    "gemini-cli-mcp-client": HostTraits(patient=True, hook="gemini"),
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
    """Whether a choice gets a "None of these" field. If it is filled in, the caller must cancel."""

    @property
    def room(self) -> Size | None:
        return self.host.room and self.host.room(self.terminal)


ANY_SCREEN = Screen(offers_none_of_these=False)


def host_named(name: str | None) -> HostTraits:
    return HOSTS.get(name or "", ANY_SCREEN.host)
