"""What every store promises of records."""

import asyncio
from datetime import timedelta

import pytest

from pausemesh.core.ports import Record


@pytest.mark.parametrize("value", [None, False, 2**70, 0.5, "1", "a\x00b", {"\x00": [None, "\U0001f600"]}])
async def test_a_value_comes_back_as_it_was_given(records, value):
    assert await records.put("n", "k\x00'", value)
    assert await records.get("n", "k\x00'") == Record("k\x00'", value, 1)
    assert await records.get("n", "k") is None
    assert await records.get("other", "k\x00'") is None


async def test_put_and_delete_compare_revisions(records):
    assert not await records.put("n", "k", "early", 1)
    assert await records.put("n", "k", "one")
    assert not await records.put("n", "k", "again")
    assert await records.put("n", "k", "two", 1)
    assert not await records.put("n", "k", "stale", 1)
    assert not await records.delete("n", "k", 1)
    assert await records.get("n", "k") == Record("k", "two", 2)
    assert await records.delete("n", "k", 2)
    assert not await records.delete("n", "k")
    assert await records.put("n", "k", "anew")
    assert await records.delete("n", "k")
    assert await records.get("n", "k") is None


@pytest.mark.parametrize("revision", [0, 1])
async def test_of_racing_puts_one_wins(records, revision):
    if revision:
        await records.put("n", "k", "start")
    results = await asyncio.gather(*(records.put("n", "k", n, revision) for n in range(20)))
    assert sum(results) == 1
    assert await records.get("n", "k") == Record("k", results.index(True), revision + 1)


async def test_a_scan_is_one_namespace_in_the_order_of_its_keys(records):
    keys = ["b", "\U0001f600", "B", "a", "\uffee", "a b", "é", "10", "9"]
    for key in keys:
        await records.put("n", key, key)
    await records.put("n2", "a", "elsewhere")
    assert await records.scan("n") == [Record(key, key, 1) for key in sorted(keys)]
    assert await records.scan("%") == []


async def test_an_expired_record_is_as_good_as_absent(records, clock):
    await records.put("n", "k", "old", expires_at=clock.now + timedelta(seconds=1))
    clock.advance(milliseconds=999)
    assert await records.get("n", "k") == Record("k", "old", 1)
    clock.advance(milliseconds=1)
    assert await records.get("n", "k") is None
    assert await records.scan("n") == []
    assert not await records.put("n", "k", "renewed", 1)
    assert not await records.delete("n", "k")
    assert await records.put("n", "k", "new")
    clock.advance(days=400)
    assert await records.get("n", "k") == Record("k", "new", 1)


async def test_purge_drops_only_what_has_expired(records, clock):
    soon = clock.now + timedelta(seconds=1)
    for key in ("gone", "renewed", "kept"):
        await records.put("n", key, 0, expires_at=soon)
    await records.put("n", "renewed", 1, 1, soon + timedelta(seconds=1))
    await records.put("n", "kept", 1, 1)
    clock.advance(seconds=1)
    await records.purge()
    clock.advance(seconds=-1)  # What was only hidden would now show again.
    assert [record.key for record in await records.scan("n")] == ["kept", "renewed"]
