"""`list` over numbers that lie in many blocks of the indexes, as they do after years of retention."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from pausemesh.core import Caller, Continuations
from pausemesh.store import open_store

pytestmark = pytest.mark.anyio

NUMBERS = [4095, 4096, 4097, 8191, 8192, 50_000, 50_001, 50_002, 50_003, 300_000, 303_103, 303_104]


async def test_pages_cross_full_and_empty_blocks_with_no_gap_and_no_repeat(tmp_path):
    now, made = datetime(2030, 1, 1, tzinfo=UTC), []
    async with open_store(tmp_path / "blocks.db", clock=lambda: now) as store:
        service = Continuations(store)
        with closing(sqlite3.connect(tmp_path / "blocks.db", isolation_level=None)) as direct:
            direct.execute("INSERT INTO sqlite_sequence VALUES ('heads', 0)")
            for index, number in enumerate(NUMBERS):
                direct.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'heads'", (number - 1,))
                agent = service.acting_as(Caller("rare" if index in (0, 7) else "local", "agent"))
                view = await agent.pause("Which?", expires_in="30d")
                made.insert(0, (await agent.cancel(view.id) if index % 3 == 1 else view, agent.caller.name))
            assert [number for (number,) in direct.execute("SELECT number FROM heads ORDER BY 1")] == NUMBERS
        now += timedelta(days=8)

        for caller in (Caller("ops", "approver"), Caller("local", "agent"), Caller("rare", "agent")):
            for status in (None, "all", "pending", "cancelled", "resumed"):
                expected = [
                    view.id
                    for view, owner in made
                    if caller.name in ("ops", owner) and (status or "pending") in ("all", view.status)
                ]
                for limit in (1, 3, 20):
                    found, cursor = [], None
                    for _ in NUMBERS:
                        page = await service.acting_as(caller).list(status=status, limit=limit, cursor=cursor)
                        found += [view.id for view in page.items]
                        if (cursor := page.cursor) is None:
                            break
                        assert len(page.items) == limit
                    assert found == expected, (caller.name, status, limit)
