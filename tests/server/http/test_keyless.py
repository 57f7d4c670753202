import httpx

from pausemesh.store import open_store
from support.http import serving


async def test_a_caller_without_a_key_is_not_told_where_a_failing_store_is(where):
    async with open_store(where) as store, serving(store) as server, httpx.AsyncClient() as client:
        await store.database.run(lambda cursor: cursor.execute("DROP TABLE marks"))
        reply = await client.post(f"{server.url}/v1/continuations/abc/resume", json={"token": "pmt_x"})
    assert (reply.status_code, reply.json()["code"]) == (503, "STORE_UNAVAILABLE")
    assert "pausemesh.db" not in reply.text
