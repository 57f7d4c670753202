"""What a continuation's page shows of its workspace, cut to a size that a page can hold."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import anyio

from ....core import Continuations, Refusal
from ....core.model import State
from ....core.snapshots import require, snapshot_of
from ....core.text import shorten
from ....core.workspaces import Changed, Drift

logger = logging.getLogger("pausemesh.inbox")

MAX_FILES = 100
_FILE_LINES = 300
_LINE_CHARACTERS = 500
_SECTION_LINES = 1_500
_SECTION_CHARACTERS = 100_000
_SECONDS = 8.0
# While a worker holds it, changes are the work itself.
_MAY_DRIFT = ("pending", "unclaimed", "lost")
_TONES = {"+": "plus", "-": "minus", "@": "hunk"}


@dataclass(frozen=True, slots=True)
class File:
    path: str
    change: str
    lines: list[tuple[str, str]]
    """Each with its tone."""
    cut: bool


@dataclass(frozen=True, slots=True)
class Section:
    files: list[File] = field(default_factory=list[File])
    notes: list[str] = field(default_factory=list[str])
    more: int = 0
    """How many changed files are not listed."""
    problem: str | None = None


async def sections(service: Continuations, state: State) -> dict[str, Section]:
    """`uncommitted`, `drift` and `outcome`, each where it applies. Never raises: the question comes first."""
    if state.snapshot is None or state.snapshot.get("evicted"):
        return {}
    found: dict[str, Section] = {}

    async def add(name: str, look: Callable[[], Awaitable[Drift]]) -> None:
        found[name] = await _attempt(look)

    async def uncommitted() -> Drift:
        return await require(service.workspaces).uncommitted(snapshot_of(state))

    async with anyio.create_task_group() as group:
        group.start_soon(add, "uncommitted", uncommitted)
        if state.stage in _MAY_DRIFT:
            group.start_soon(add, "drift", partial(service.diff, state.id))
        if state.outcome_snapshot is not None:
            group.start_soon(add, "outcome", partial(service.diff, state.id, outcome=True))
    return found


async def _attempt(look: Callable[[], Awaitable[Drift]]) -> Section:
    try:
        with anyio.move_on_after(_SECONDS):
            return _section(await look())
    except Refusal as refusal:
        return Section(problem=refusal.message)
    except Exception:
        logger.exception("a workspace could not be shown")
        return Section(problem="PauseMesh failed unexpectedly. Its log says where.")
    return Section(problem="It took too long. Reload, or use pausemesh diff.")


def _section(drift: Drift) -> Section:
    files: list[File] = []
    lines, characters = _SECTION_LINES, _SECTION_CHARACTERS
    for changed in drift.changes[:MAX_FILES]:
        files.append(file := _file(changed, min(lines, _FILE_LINES), characters))
        lines -= len(file.lines)
        characters -= sum(len(text) for _, text in file.lines)
    notes = [shorten(note, _LINE_CHARACTERS) for note in drift.notes[:MAX_FILES]]
    return Section(files, notes, len(drift.changes) - len(files))


def _file(changed: Changed, most: int, room: int) -> File:
    whole = changed.patch.replace("\r\n", "\n").removesuffix("\n").split("\n") if changed.patch else []
    # Of the header, the modes matter. The rest only repeats the path.
    start = next((n for n, line in enumerate(whole) if line.startswith("@@")), len(whole))
    whole[:start] = [line for line in whole[:start] if not line.startswith(("--- ", "+++ "))]
    shown: list[str] = []
    for line in whole[:most]:
        text = shorten(line, _LINE_CHARACTERS)
        if (room := room - len(text)) < 0:
            break
        shown.append(text)
    lines = [(_TONES.get(text[:1], ""), text) for text in shown]
    return File(shorten(changed.path, _LINE_CHARACTERS), changed.change, lines, shown != whole)
