"""The commands that maintain a store: migrate, gc and pin."""

from typing import Any

import anyio
import click

from ...core import Continuations
from ...core.maintenance import upkeep
from ...core.times import format_duration
from ...server.local_user import person
from ...store import is_postgres, open_store
from .. import invocation, options
from ..connection import command_settings, perform, run_on_store
from ..ui import terminal, wording
from ..ui.output import print_json, print_view
from ..ui.terminal import counting


@click.command("migrate")
@click.option("--runtime-role", metavar="ROLE", help="Grant this PostgreSQL role what a server needs.")
def migrate(runtime_role: str | None) -> None:
    """Create or upgrade the store's tables.

    It is safe to run again, or twice at once. A SQLite file migrates whenever it is opened.
    """
    settings = command_settings()
    address = settings.store_address
    if runtime_role is not None and not is_postgres(address):
        raise invocation.Misuse("--runtime-role is for PostgreSQL. Give --store a postgresql:// address.")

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


@click.command("gc")
@click.option("--dry-run", is_flag=True, help="Only count what would be removed.")
def gc(dry_run: bool) -> None:
    """Remove pauses that finished long ago, and their snapshots.

    The settings `retention` (90 days) and `snapshot_retention` (7 days) say how long they are kept. Snapshots
    go sooner if the pool is over its quota. Nothing unfinished or pinned is removed.
    """
    from ...store.pool import open_pool

    settings = command_settings()

    def say_removed(what: str) -> None:
        if not invocation.wants_json():
            terminal.say(f"{'Would remove' if dry_run else 'Removed'} {what}.")

    async def clean(service: Continuations) -> dict[str, int]:
        # A pause that expired while no process was running is still stored as pending.
        await service.sweep()
        # Snapshots go first, so that those of a pause that is about to be removed are counted.
        keep = min(settings.snapshot_retention, settings.retention)
        async with open_pool(settings.pool_address, service, max_bytes=settings.max_pool_bytes) as pool:
            snapshots, freed = await pool.collect(keep, dry_run=dry_run)
        say_removed(f"{wording.plural(snapshots, 'snapshot')}, and {freed:,} bytes from the pool")
        with counting("Counting" if dry_run else "Removing") as progress:
            async for _ in upkeep.collect(service.store.log, settings.retention, dry_run=dry_run):
                progress.advance()
        age = format_duration(settings.retention)
        say_removed(f"{wording.plural(progress.count, 'pause')} that finished more than {age} ago")
        if not dry_run:
            await service.store.records.purge()
        return {"snapshots": snapshots, "pool_bytes": freed, "continuations": progress.count}

    removed = run_on_store(settings, clean)
    if invocation.wants_json():
        print_json({"dry_run": dry_run, "removed": removed})


@click.command("pin")
@click.argument("id")
@click.option("--remove", is_flag=True, help="Unpin it, so that gc may remove it.")
@options.change_flags
def pin(id: str, remove: bool, **flags: Any) -> None:
    """Keep one pause from being removed by gc."""
    print_view(perform(person(), "pin", id=id, pinned=not remove, **flags))
