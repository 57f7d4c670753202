"""While the database is unavailable every call is refused, and the store recovers by itself."""

import asyncio

import anyio
import pytest

from pausemesh.core import Refusal
from pausemesh.store import open_store
from pausemesh.store.postgres import connections, database, following, migrate
from support.postgres import Cluster
from support.writes import paused

pytestmark = [pytest.mark.kills, pytest.mark.postgres]


@pytest.fixture(scope="module")
def fragile():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
async def where(fragile):
    await migrate(url := fragile.new_database())
    return url


async def refused_all(store, clock):
    """More callers than there are connections, and more commits than fit one batch."""
    calls = [store.log.load("a") for _ in range(200)] + [store.check(), store.records.put("n", "k", 1)]
    calls += [store.log.commit([paused(f"n{n}", clock.now)]) for n in range(600)]
    with anyio.fail_after(20):
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert {outcome.code for outcome in outcomes} == {"STORE_UNAVAILABLE"}


@pytest.mark.parametrize("fault", ["crash", "hang"])
async def test_the_store_recovers_after_an_outage(store, fragile, where, clock, fault, monkeypatch):
    assert await store.log.commit([paused("a", clock.now)])
    with store.log.watch("b") as watch:
        assert await watch.changed(10)
        if fault == "crash":
            fragile.kill()
            await refused_all(store, clock)
            fragile.start()
        else:
            with fragile.frozen(), monkeypatch.context() as patch:
                for module in (connections, database, following):
                    patch.setattr(module, "PATIENCE", 1)
                await refused_all(store, clock)
                await refused_all(store, clock)
        await store.check()
        assert (await store.log.load("a")).revision == 1
        while await watch.changed(0.05):
            pass
        async with open_store(where) as other:
            assert await other.log.commit([paused("b", clock.now)])
        assert await watch.changed(10)


async def test_a_blocked_commit_is_busy(store, admin, clock):
    async with admin.transaction():
        await admin.execute("SELECT pausemesh.lock_names('{a}')")
        with pytest.raises(Refusal, match="BUSY"):
            await store.log.commit([paused("a", clock.now)])
    assert await store.log.commit([paused("a", clock.now)])


async def test_a_closed_store_says_so(where, clock):
    async with open_store(where) as store:
        pass
    for call in (store.log.load("a"), store.log.commit([paused("a", clock.now)])):
        with pytest.raises(Refusal, match="closed"):
            await call
