"""Implements the `Pool` port: stores a snapshot within the quota, and reads one back."""

import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import anyio
from anyio.to_thread import run_sync

from ...core import Continuations, Refusal
from ...core.workspaces import OpenSnapshot, StoredSnapshot
from . import cleaning
from .ledger import GRACE, Ledger
from .objects import Objects, Source, in_parallel, size_of
from .prefix import DIGEST, NAME, DamagedObject, Prefix

# Between batches, the work can be cancelled and a reader renews its entry in the ledger.
_BATCH = 256
# The room that one capture makes may be taken by another.
_TRIES_FOR_ROOM = 5


@dataclass(frozen=True, slots=True)
class _Opened:
    manifest: bytes
    prefix: Prefix
    blobs: frozenset[str]
    keep_open: Callable[[], Awaitable[None]]

    async def fetch(self, files: Mapping[str, str]) -> None:
        if unknown := files.keys() - self.blobs:
            named = min(unknown)
            what = f"the blob {named}" if DIGEST.fullmatch(named) else "a blob"
            raise DamagedObject(what, "not part of it")
        wanted = list(files.items())
        for start in range(0, len(wanted), _BATCH):
            await self.keep_open()
            await run_sync(in_parallel, self._copy, wanted[start : start + _BATCH])

    def _copy(self, wanted: tuple[str, str]) -> None:
        self.prefix.copy(*wanted)


class SnapshotPool:
    def __init__(self, objects: Objects, service: Continuations, max_bytes: int) -> None:
        self._objects = objects
        self._service = service
        self._ledger = Ledger(service.store)
        self._max_bytes = max_bytes

    async def store(self, manifest: bytes, blobs: Mapping[str, Source]) -> StoredSnapshot:
        account = await self._ledger.wait_until_no_turn()
        prefix = Prefix(self._objects, account.shelf)
        digest, sources = prefix.pack(manifest, blobs)
        sizes = {key: size_of(source) for key, source in sources.items()}
        noted, tries = False, 0
        while True:
            if lacking := {key: sources[key] for key in await run_sync(self._objects.lacking, sizes)}:
                token = secrets.token_hex(8)
                if not await self._ledger.reserve(token, sum(sizes[key] for key in lacking), self._max_bytes):
                    tries += 1
                    if tries > _TRIES_FOR_ROOM or not await cleaning.make_room(
                        self._service, prefix, self._max_bytes, sizes, lacking
                    ):
                        raise self._too_large(sum(sizes.values()))
                    account = await self._ledger.wait_until_no_turn()
                    continue
                try:
                    await self._write(lacking)
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._ledger.settle(token)
            await run_sync(self._objects.flush, prefix.name)
            if not noted:
                await self._ledger.note_capture(digest)
                noted = True
            # If a sweep took a turn meanwhile, it may have deleted a blob that was there before.
            before, account = account, await self._ledger.wait_until_no_turn()
            if account.epoch == before.epoch:
                return StoredSnapshot(prefix.name, digest)

    @asynccontextmanager
    async def open(self, shelved: StoredSnapshot) -> AsyncGenerator[OpenSnapshot]:
        # These two become part of a path, and in an imported record they could be anything.
        if not (NAME.fullmatch(shelved.shelf) and DIGEST.fullmatch(shelved.digest)):
            raise Refusal(
                "STORE_UNAVAILABLE", "The snapshot cannot be read: its prefix or digest is malformed."
            )
        prefix, ledger, token = Prefix(self._objects, shelved.shelf), self._ledger, secrets.token_hex(8)
        account = await ledger.find()
        ours = account is not None and account.shelf == prefix.name
        renew_at = 0.0

        async def keep_open() -> None:
            nonlocal renew_at
            if ours and (now := await ledger.now()) >= renew_at:
                await ledger.note_reader(shelved.digest, token, reading=True)
                renew_at = now + GRACE / 10

        try:
            await keep_open()
            if ours:
                # A sweep that is deleting now has not seen this reader. Any later one will.
                await ledger.wait_until_no_turn()
            contents = await run_sync(prefix.contents, shelved.digest)
            manifest = await run_sync(prefix.read, prefix.blob_key(contents.manifest))
            yield _Opened(manifest, prefix, contents.blobs, keep_open)
        finally:
            if ours:
                # The ledger's entry expires by itself, so failing to remove it must not fail finished work.
                with anyio.CancelScope(shield=True), suppress(Refusal):
                    await ledger.note_reader(shelved.digest, token, reading=False)

    async def collect(self, keep: timedelta, *, dry_run: bool = False) -> cleaning.Collected:
        """Evict snapshots that finished over `keep` ago or exceed the quota, and delete unneeded objects."""
        if (account := await self._ledger.find()) is None:
            return cleaning.Collected(0, 0)
        prefix = Prefix(self._objects, account.shelf)
        return await cleaning.collect(self._service, prefix, self._max_bytes, keep, dry_run=dry_run)

    async def _write(self, sources: Mapping[str, Source]) -> None:
        items = list(sources.items())
        for start in range(0, len(items), _BATCH):
            await run_sync(self._objects.write, dict(items[start : start + _BATCH]))

    def _too_large(self, size: int) -> Refusal:
        if size > self._max_bytes:
            cause = (
                f"This snapshot takes {size:,} bytes, and the whole pool may hold {self._max_bytes:,}. Raise"
            )
        else:
            cause = (
                f"The snapshot pool is full: its {self._max_bytes:,} bytes are needed by continuations "
                "that are unfinished, pinned or in use. Finish, cancel or unpin some, or raise"
            )
        return Refusal("TOO_LARGE", f"{cause} PAUSEMESH_MAX_POOL_BYTES.")
