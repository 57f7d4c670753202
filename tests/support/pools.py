"""Snapshots made of given bytes, so that the pool is tested without git."""

import hashlib
import secrets
from contextlib import asynccontextmanager
from datetime import timedelta

from pausemesh.core import Caller, Continuations
from pausemesh.core.workspaces import Content, Drift, StoredSnapshot
from pausemesh.store.pool import open_pool

WEEK = timedelta(days=7)


def sha(data):
    return hashlib.sha256(data).hexdigest()


def blob(letter, size=10_000):
    return letter.encode() * size


class Keeper:
    """A service with a pool. Its workspaces are lists of bytes."""

    def __init__(self, service, pool, scratch):
        self.agent, self.pool, self.scratch = service, pool, scratch
        self.person = service.acting_as(Caller("ops", "approver"))
        self.objects = pool._objects
        self.trees = {}
        self.before_commit = None

    def contents(self, *blobs):
        found = {}
        for data in blobs:
            (file := self.scratch / secrets.token_hex(8)).write_bytes(data)
            found[sha(data)] = Content(str(file), len(data))
        return found

    async def put(self, *blobs):
        return await self.pool.store(" ".join(map(sha, blobs)).encode(), self.contents(*blobs))

    async def capture(self, workspace, caller):
        shelf, digest = await self.put(*self.trees[workspace])
        if self.before_commit:
            await self.before_commit()
        return {"workspace": workspace, "shelf": shelf, "digest": digest, "files": 1, "bytes": 1, "gaps": []}

    async def drift(self, snapshot, workspace, caller, *, patches):
        return Drift(snapshot["workspace"])

    async def pending(self, *blobs, **more):
        workspace = str(self.scratch / secrets.token_hex(8))
        self.trees[workspace] = blobs
        return await self.agent.pause("Ship?", workspace=workspace, **{"expires_in": "30d"} | more)

    async def finished(self, *blobs):
        return await self.person.cancel((await self.pending(*blobs)).id)

    async def read(self, what):
        """Every blob of a continuation's snapshot, or of a `StoredSnapshot`."""
        async with self.pool.open(what if isinstance(what, StoredSnapshot) else shelved(what)) as opened:
            return await self.fetch(opened)

    async def fetch(self, opened):
        files = {digest: self.scratch / secrets.token_hex(8) for digest in opened.manifest.decode().split()}
        await opened.fetch({digest: str(file) for digest, file in files.items()})
        return [file.read_bytes() for file in files.values()]

    async def evicted(self, *continuations):
        return [bool((await self.person.get(each.id)).snapshot.get("evicted")) for each in continuations]

    async def listing(self):
        return self.objects.listing((await self.pool._ledger.find()).shelf)

    async def size(self):
        return sum(each.size for each in (await self.listing()).values())


def shelved(continuation):
    return StoredSnapshot(continuation.snapshot["shelf"], continuation.snapshot["digest"])


@asynccontextmanager
async def keeping(store, address, scratch, max_bytes=2**30):
    service = Continuations(store)
    async with open_pool(address, service, max_bytes=max_bytes) as pool:
        service.workspaces = keeper = Keeper(service, pool, scratch)
        yield keeper
