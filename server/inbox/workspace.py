"""What a continuation's page shows of its workspace, cut to a size that a page can hold."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import anyio
import anyio.to_thread

from ...core import Continuation, Continuations, Refusal, values
from ...core.display.diffs import Differ, DiffLine
from ...core.model import State
from ...core.snapshots import require, snapshot_of
from ...core.text import shorten
from ...core.workspaces import Drift

logger = logging.getLogger("pausemesh.inbox")

MAX_FILES = 100
_SECTION_LINES = 1_500
_SECTION_CHARACTERS = 100_000
_SECONDS = 8.0
# Drift is not shown while the work is running, because the changes are then the work itself.
_MAY_DRIFT = ("pending", "unclaimed", "lost")


@dataclass(frozen=True, slots=True)
class ChangedFile:
    path: str
    change: str
    lines: list[DiffLine]
    cut: bool
    no_patch: str | None


@dataclass(frozen=True, slots=True)
class WorkspaceSection:
    files: list[ChangedFile] = field(default_factory=list[ChangedFile])
    notes: list[str] = field(default_factory=list[str])
    more: int = 0
    """How many changed files are not listed."""
    problem: str | None = None
    digest: str = ""
    """Empty if nothing differs."""


async def sections(service: Continuations, state: State, whole: str | None) -> dict[str, WorkspaceSection]:
    """The diffs that apply to `state`, by section. `whole` names one file to show uncut, as `section:path`.

    This never raises, because the question must be shown even if its workspace cannot be.
    """
    if state.snapshot is None or state.snapshot.get("evicted"):
        return {}
    found: dict[str, WorkspaceSection] = {}
    section, _, path = (whole or "").partition(":")

    async def add(name: str, load: Callable[[], Awaitable[Drift]]) -> None:
        found[name] = await _load_section(load, path if name == section else None)

    async with anyio.create_task_group() as group:
        group.start_soon(
            add, "uncommitted", lambda: require(service.workspaces).uncommitted(snapshot_of(state))
        )
        group.start_soon(add, "unpushed", lambda: require(service.workspaces).unpushed(snapshot_of(state)))
        if state.stage in _MAY_DRIFT:
            group.start_soon(add, "drift", partial(service.diff, state.id))
        if state.outcome_snapshot is not None:
            group.start_soon(add, "outcome", partial(service.diff, state.id, outcome=True))
    return found


async def has_unseen_drift(service: Continuations, view: Continuation, shown: str) -> bool:
    """Whether a waiting approval's files have changed in a way that differs from the digest `shown`."""
    if view.status != "pending" or view.kind != "approval" or view.snapshot is None:
        return False
    return (await _load_section(partial(service.diff, view.id), None)).digest not in ("", shown)


async def _load_section(load: Callable[[], Awaitable[Drift]], whole: str | None) -> WorkspaceSection:
    try:
        with anyio.move_on_after(_SECONDS):
            return await anyio.to_thread.run_sync(_section, await load(), whole)
    except Refusal as refusal:
        return WorkspaceSection(problem=refusal.message)
    except Exception:
        logger.exception("a workspace could not be shown")
        return WorkspaceSection(problem="PauseMesh failed unexpectedly. Its log says where.")
    return WorkspaceSection(problem="It took too long. Reload, or use pausemesh diff.")


def _section(drift: Drift, whole: str | None) -> WorkspaceSection:
    files: list[ChangedFile] = []
    differ, lines, characters = Differ(), _SECTION_LINES, _SECTION_CHARACTERS
    for changed in drift.changes[:MAX_FILES]:
        patch = changed.patch or ""
        every = (patch.replace("\r\n", "\n") if _is_all_crlf(patch) else patch).removesuffix("\n").split("\n")
        # Keep the file modes from the header. Its other lines only repeat the path.
        start = next((n for n, line in enumerate(every) if line.startswith("@@")), len(every))
        every[:start] = [line for line in every[:start] if line and not line.startswith(("--- ", "+++ "))]
        shown = every
        if changed.path != whole:
            sizes = accumulate(len(line) for line in every[:lines])
            shown = every[: sum(size <= characters for size in sizes)]
            lines, characters = lines - len(shown), characters - sum(map(len, shown))
        drawn = differ.of_patch("\n".join(shown)) if shown else []
        files.append(
            ChangedFile(changed.path, changed.change, drawn, len(shown) < len(every), changed.no_patch)
        )
    notes = [shorten(note, 500) for note in drift.notes[:MAX_FILES]]
    digest = values.digest(drift.to_json()) if drift.changed else ""
    return WorkspaceSection(files, notes, len(drift.changes) - len(files), digest=digest)


def _is_all_crlf(patch: str) -> bool:
    """Whether every line ends in CR LF. If only some do, each CR is shown, since it may be the change."""
    return not re.search(r"(?m)^(?!--- |\+\+\+ )[ +-].*(?<!\r)\n", patch)
