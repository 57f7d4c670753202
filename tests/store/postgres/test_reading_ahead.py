import pytest

from pausemesh.core import Continuations
from pausemesh.core.maintenance import upkeep
from pausemesh.store import open_store
from pausemesh.store.postgres import log

pytestmark = pytest.mark.anyio


async def test_a_record_too_large_to_read_ahead_is_read_separately(postgres_url, monkeypatch):
    monkeypatch.setattr(log, "_BYTES_AHEAD", 9000)
    async with open_store(postgres_url) as store:
        service = Continuations(store)
        ids = [(await service.pause(text, idempotency_key=text[0])).id for text in ("a", "b" * 2000, "c")]
        await service.cancel(ids[0])
        assert (await store.log.read_ahead(ids)).keys() == {ids[0], ids[2]}
        alone = [await upkeep.whole(store.log, id) for id in ids]
        expected = [(loaded.state, loaded.marks, events) for loaded, events in alone]
        assert [each async for each in upkeep.each_whole(store.log)] == expected
        assert {id: problem async for id, problem in upkeep.verify(store.log)} == dict.fromkeys(ids)
