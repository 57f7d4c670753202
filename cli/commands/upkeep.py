"""The commands that maintain a store: migrate, gc and pin."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import anyio
import click

from ...core import Continuations
from ...core.maintenance import upkeep
from ...core.times import format_duration
from ...server.local_user import person
from ...server.logs import configure_logs
from ...server.settings import Settings
from ...server.wiring import open_service
from ...store import is_postgres, open_store
from .. import invocation, options
from ..connection import perform
from ..ui import terminal
from ..ui.output import print_json, print_view
from ..ui.terminal import counting
from .export import store_settings


@click.command("migrate")
@click.option("--runtime-role", metavar="ROLE", help="Grant this PostgreSQL role what a server needs.")
def migrate(runtime_role: str | None) -> None:
    """Create or upgrade the store's tables.

    It is safe to run again, and twice at once. A SQLite file migrates itself, and is only opened.
    """
    settings = invocation.settings()
    address = settings.store_address
    if runtime_role is not None and not is_postgres(address):
        raise invocation.Misuse("--runtime-role is for PostgreSQL. Give --store a postgresql:// address.")
    configure_logs("debug" if settings.log_level == "debug" else "error")

    async def run() -> list[int]:
        if is_postgres(address):
            from ...store import postgres

            return await postgres.migrate(address, runtime_role)
        async with open_store(address):
            return []

    applied = anyio.run(run)
    if invocation.wants_json():
        print_json({"applied": applied} | ({"runtime_role": runtime_role} if runtime_role else {}))
        return
    for number in applied:
        terminal.say(f"Applied migration {number}.")
    if runtime_role:
        terminal.say(f"The role {runtime_role!r} has what a server needs.")
    terminal.say("The store is up to date.")


class Cleaned(NamedTuple):
    removed: int
    what: str
    """Completes "Removed 3 …"."""
    also: Mapping[str, int] = {}
    """Further counts, for `--json`."""


Step = Callable[[Continuations, Settings, bool], Awaitable[Cleaned]]
"""The last argument is true in a dry run, where a step only counts."""


async def _continuations(service: Continuations, settings: Settings, dry_run: bool) -> Cleaned:
    with counting("Counting" if dry_run else "Removing") as progress:
        async for _ in upkeep.collect(service.store.log, settings.retention, dry_run=dry_run):
            progress.advance()
    noun = "continuation" if progress.count == 1 else "continuations"
    return Cleaned(
        progress.count, f"{noun} that finished more than {format_duration(settings.retention)} ago"
    )


async def _snapshots(service: Continuations, settings: Settings, dry_run: bool) -> Cleaned:
    from ...store.pool import open_pool

    # A snapshot cannot outlast its continuation.
    keep = min(settings.snapshot_retention, settings.retention)
    async with open_pool(settings.pool_address, service, max_bytes=settings.max_pool_bytes) as pool:
        evicted, freed = await pool.collect(keep, dry_run=dry_run)
    noun = "snapshot" if evicted == 1 else "snapshots"
    return Cleaned(evicted, f"{noun}, and {freed:,} bytes from the pool", {"pool_bytes": freed})


# In order. Snapshots come first, so that those of a continuation which is about to go are counted.
STEPS: list[tuple[str, Step]] = [("snapshots", _snapshots), ("continuations", _continuations)]


@click.command("gc")
@click.option("--dry-run", is_flag=True, help="Only count what would be removed.")
def gc(dry_run: bool) -> None:
    """Remove continuations that finished long ago, and their snapshots.

    How long is set by `retention` (90 days) and `snapshot_retention` (7 days). Snapshots go sooner if the
    pool is past its quota. Nothing unfinished or pinned is removed.
    """
    settings = store_settings()

    async def clean() -> dict[str, int]:
        removed: dict[str, int] = {}
        async with open_service(settings) as service:
            # A pause that expired unseen still counts as pending until its deadline is committed.
            await service.sweep()
            for name, step in STEPS:
                removed[name], what, also = await step(service, settings, dry_run)
                removed |= also
                if not invocation.wants_json():
                    terminal.say(f"{'Would remove' if dry_run else 'Removed'} {removed[name]:,} {what}.")
            if not dry_run:
                await service.store.records.purge()
        return removed

    removed = anyio.run(clean)
    if invocation.wants_json():
        print_json({"dry_run": dry_run, "removed": removed})


@click.command("pin")
@click.argument("id")
@click.option("--remove", is_flag=True, help="Take the pin off, so that gc may remove it.")
@options.change
def pin(id: str, remove: bool, **flags: Any) -> None:
    """Exempt one continuation from gc."""
    print_view(perform(person(), "pin", id=id, pinned=not remove, **flags))
