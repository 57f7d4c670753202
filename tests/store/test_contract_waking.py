"""A commit wakes only those who may read it, whichever process made it."""

import anyio

from pausemesh.store import open_store
from support.writes import paused


async def test_a_commit_wakes_only_its_owners_feed_and_the_others_can_skip_it(log, where, clock):
    async with open_store(where) as second:
        for id, writer in (("a", log), ("b", log if where == "memory:" else second.log)):
            with log.watch(None, "bot") as own, log.watch(None, "x") as other, log.watch(None) as every:
                cursor = await log.end()
                while await other.changed(0.3):
                    pass
                await own.changed(0), await every.changed(0)
                await writer.commit([paused(id, clock.now, owner="bot")])
                assert await own.changed(10)
                assert await every.changed(10)
                end = await log.end()
                assert log.skip_ahead(end) == end
                with anyio.fail_after(10):
                    while log.skip_ahead(cursor) != end:
                        assert not await other.changed(0.02)
                assert not await other.changed(0)
