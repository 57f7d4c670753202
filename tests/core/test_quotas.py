import asyncio
from contextlib import ExitStack

import pytest

from pausemesh.core import Caller, Continuations, Limits, Refusal
from pausemesh.core.identity.authority import TOKEN_HOLDER
from pausemesh.core.quotas import Quotas
from support.refusals import race, refused


class Server:
    """One process's quotas, on a clock that moves only when it is told to."""

    def __init__(self, store, **limits):
        self.now, self.slept = 0.0, []
        service = Continuations(store, limits=Limits(**limits))
        self.quotas = Quotas(service.limits, self.sleep, asyncio.Lock, lambda: self.now)
        self.service = service.shared_by(service.team, self.quotas)

    async def sleep(self, seconds):
        self.slept.append(seconds)
        await asyncio.sleep(0)

    def key(self, name):
        return self.service.acting_as(Caller(name))


def open_all(service, stack):
    for count in range(1000):
        try:
            stack.enter_context(service.watch())
        except Refusal:
            return count
    pytest.fail("There is no limit.")


async def test_one_key_may_open_every_wait_and_the_others_still_get_their_shares(store):
    server = Server(store, max_open_waits=20, key_wait_share=0.25)
    for names in ("abcdef", "fedcba"):
        with ExitStack() as stack:
            assert [open_all(server.key(name), stack) for name in names] == [20, 5, 5, 5, 5, 0]


async def test_changes_beyond_the_rate_are_slowed_and_then_refused(store):
    server = Server(store, max_key_changes_per_second=2)
    bot = server.key("bot")
    first, *_ = [await bot.pause("?") for _ in range(11)]
    assert server.slept == [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4]
    for change in (bot.pause("?"), bot.cancel(first.id), bot.settle([("cancel", {"id": first.id})])):
        assert (await refused("BUSY", change)).retry_after == 1
    server.slept.clear()
    assert [view.status for view in (await bot.list()).items] == ["pending"] * 11
    await server.key("other").pause("?")
    assert server.slept == []
    server.now += 1
    assert (await bot.cancel(first.id)).status == "cancelled"


async def test_a_large_change_counts_as_many(store):
    server = Server(store, max_key_changes_per_second=4)
    await server.key("bot").pause("?", note="x" * 500_000)
    assert (await refused("BUSY", server.key("bot").pause("?"))).retry_after == 3


async def test_wrong_tokens_do_not_use_up_the_rate_of_a_right_one(store):
    server = Server(store, max_key_changes_per_second=1)
    pause, stranger = await server.key("bot").pause("?"), server.key(TOKEN_HOLDER)
    for _ in range(10):
        await refused("TOKEN_INVALID", stranger.resume(pause.id, "a", token=pause.token[:-2]))
    assert (await stranger.resume(pause.id, "a", token=pause.token)).answer == "a"


async def test_a_key_with_few_changes_goes_ahead_of_one_with_many(store):
    server = Server(store)
    *flood, _ = await race(
        [*(server.key("loud").pause("?") for _ in range(30)), server.key("quiet").pause("?")]
    )
    owners = [event.by["name"] for _, event in (await store.log.feed(None, 100))[0]]
    assert [view.status for view in flood] == ["pending"] * 30
    assert owners.index("quiet") < 8


async def test_a_key_with_many_changes_commits_two_at_a_time_only_while_it_has_a_neighbour(
    store, monkeypatch
):
    server, commit = Server(store), store.log.commit
    under_way, together = [], []

    async def slow_commit(writes):
        under_way.append(writes)
        together.append(len(under_way))
        for _ in range(100):
            await asyncio.sleep(0)
        under_way.remove(writes)
        return await commit(writes)

    async def most_together_in_a_flood():
        together.clear()
        await asyncio.gather(*(server.key("loud").pause("Q") for _ in range(20)))
        return max(together[4:])  # The first four were a key with few.

    monkeypatch.setattr(store.log, "commit", slow_commit)
    assert await most_together_in_a_flood() == 16
    await server.key("quiet").pause("Q")
    assert await most_together_in_a_flood() == 2
    server.now += 11
    assert await most_together_in_a_flood() == 16


async def test_racing_pauses_stop_at_the_limit_and_a_retry_still_works(store):
    server = Server(store, max_key_pending=15)
    bot = server.key("bot")
    first = await bot.pause("?", idempotency_key="k")
    results = await race(bot.pause("?") for _ in range(30))
    assert {each.code for each in results if isinstance(each, Refusal)} == {"TOO_LARGE"}
    assert 1 < len((await bot.list()).items) <= 15
    while len((await bot.list()).items) < 15:
        await bot.pause("?")
    assert "max_key_pending" in (await refused("TOO_LARGE", bot.pause("?"))).message
    assert (await bot.pause("?", idempotency_key="k")).id == first.id
    assert (await server.key("other").pause("?")).first


async def test_pending_bytes_outlast_a_restart_and_are_freed_by_an_answer_or_expiry(store, person, clock):
    def restarted():
        return Server(store, max_key_pending_bytes=25_000).key("bot")

    bot = restarted()
    first, _ = await bot.pause("x" * 10_000), await bot.pause("x" * 10_000, expires_in=60)
    bot = restarted()
    for free in (lambda: person.resume(first.id, "a"), lambda: asyncio.sleep(0, clock.advance(seconds=61))):
        await refused("TOO_LARGE", bot.pause("x" * 10_000))
        await free()
        assert (await bot.pause("x" * 10_000)).first


async def test_the_streams_of_a_key_rest_between_reads_only_if_it_has_many(store):
    server = Server(store, max_open_waits=100)
    bot, other = server.key("bot"), server.key("other")
    await bot.pause("?")
    with ExitStack() as stack:
        open_all(bot, stack), open_all(other, stack)
        await race(other.feed(None) for _ in range(2000))
        assert server.slept == []
        assert all(len(entries) == 1 for entries, _ in await race(bot.feed(None) for _ in range(2000)))
        assert server.slept
