import httpx

from pausemesh.store import open_store
from support.http import serving


async def test_store_path_is_hidden_from_keyless_callers(where):
    async with open_store(where) as store, serving(store) as server, httpx.AsyncClient() as client:
        await store.database.run(lambda cursor: cursor.execute("DROP TABLE marks"))
        reply = await client.post(f"{server.url}/v1/continuations/abc/resume", json={"token": "pmt_x"})
    assert (reply.status_code, reply.json()["code"]) == (503, "STORE_UNAVAILABLE")
    assert "pausemesh.db" not in reply.text
