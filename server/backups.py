"""Backs up and restores the store in the settings. `core/maintenance/restoring.py` has the rules."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import anyio

from ..adapters.notify import cursor
from ..core import Refusal
from ..core.maintenance import restoring
from ..store import Clock, is_postgres, open_store, sqlite_path
from ..store.sqlite import backups
from .settings import Settings

_UNRELATED = "the replaced store is not the one that this backup was taken from"


@dataclass(frozen=True, slots=True)
class RestoreReport:
    ended: Counter[restoring.Ending]
    revocations: restoring.KeptRevocations
    revocations_unknown: str | None
    """Why a revocation since the backup may have been missed, as a clause."""
    replaced: Path | None
    """Where the replaced file is kept."""


def store_file(settings: Settings) -> Path:
    """The SQLite file itself, behind any link. Raises for every other kind of store."""
    address = settings.store_address
    if is_postgres(address):
        raise Refusal(
            "INVALID_REQUEST",
            "`backup` is for SQLite. For PostgreSQL, use pg_dump and pg_restore, "
            'as the guide "Back up, move and clean up a store" shows.',
        )
    if address == "memory:":
        raise Refusal("INVALID_REQUEST", "A memory: store ends with its process. Name a SQLite file.")
    return sqlite_path(address).resolve()


def restore(
    backup: Path, store: Path, confirm: Callable[[int], None], *, clock: Clock | None = None
) -> RestoreReport:
    """Replace the store with a backup. If this raises, the store is as it was.

    Args:
        confirm: Is given the number of continuations once the backup has passed its checks, and raises to
            call the restore off.
        clock: Replaces the store's clock, for tests.
    """
    with backups.staged(backup, store) as copy:
        count = anyio.run(_check, backup, copy)
        backups.ReplacedFile(store).close()  # Nobody is asked about a restore that would be refused.
        confirm(count)
        with closing(backups.ReplacedFile(store)) as replaced:
            replaced.continue_feed_in(copy)
            ended, revocations, unknown = anyio.run(_make_safe, copy, replaced, clock)
            return RestoreReport(ended, revocations, unknown, replaced.replace_with(copy))


async def _check(backup: Path, copy: Path) -> int:
    try:
        async with open_store(copy) as store:
            return await restoring.require_whole(store.log)
    except Refusal as refusal:
        if refusal.code == "UNSUPPORTED_VERSION":
            advice = f"{backup} has records from a newer release. {backups.UNCHANGED} Upgrade PauseMesh."
            raise Refusal(refusal.code, advice) from None
        if type(refusal) is not Refusal:  # The disk is at fault, not the backup.
            raise
        raise backups.damaged(backup, "" if str(copy) in refusal.message else refusal.message) from None


async def _make_safe(
    copy: Path, replaced: backups.ReplacedFile, clock: Clock | None
) -> tuple[Counter[restoring.Ending], restoring.KeptRevocations, str | None]:
    async with open_store(copy, clock=clock) as restored, open_store("memory:") as old:
        for namespace, key, value in replaced.records:
            await old.records.put(namespace, key, value)
        ended = await restoring.end_unfinished(restored.log)
        await restoring.end_sign_ins(restored)
        related = await restoring.are_related(restored, old)
        revocations = await restoring.keep_revocations(restored, old, related=related)
        await cursor.skip_to_end(restored)
    return ended, revocations, replaced.trouble or (None if related else _UNRELATED)
