import hashlib

import pytest

from pausemesh.adapters.workspace import reading
from pausemesh.core import Refusal
from pausemesh.store.pool import open_pool


async def test_blobs_round_trip_from_memory_or_disk(agent, tmp_path):
    spool = reading.Spool(tmp_path, limit=2**30)
    contents = [b"small", bytes(9 * 1024 * 1024)]
    names = [spool.keep(content).sha256 for content in contents]
    assert [isinstance(spool.blobs[name], bytes) for name in names] == [True, False]
    async with (
        open_pool(tmp_path / "pool", agent) as pool,
        pool.open(await pool.store(b"{}", spool.blobs)) as opened,
    ):
        await opened.fetch({name: str(tmp_path / f"out-{name}") for name in names})
    assert [(tmp_path / f"out-{name}").read_bytes() for name in names] == contents


async def test_a_blob_under_the_wrong_digest_is_refused(agent, tmp_path):
    async with open_pool(tmp_path / "pool", agent) as pool:
        with pytest.raises(Refusal, match="SHA-256"):
            await pool.store(b"{}", {hashlib.sha256(b"one").hexdigest(): b"another"})
