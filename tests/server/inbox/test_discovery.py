import pytest
from starlette.responses import PlainTextResponse

from pausemesh.server.inbox import discovery
from pausemesh.server.web.listening import bind, listening
from pausemesh.store import open_store
from support.http import serving

pytestmark = pytest.mark.anyio


async def test_a_server_of_this_store_is_found_while_it_is_listed(store):
    async with serving(store, doors=["inbox"]) as server:
        async with discovery.listed(store, server.url):
            assert await discovery.find(store, None) == server.url
        assert await discovery.find(store, None) is None
        assert await discovery.find(store, server.url) == server.url


async def test_server_of_another_store_is_not_found(store):
    async with (
        open_store("memory:") as other,
        serving(other, doors=["inbox"]) as server,
        discovery.listed(store, server.url),
    ):
        assert await discovery.find(store, server.url) is None


async def test_impostor_server_is_not_found(store):
    async with listening(PlainTextResponse("0" * 32), bind("127.0.0.1", 0), lambda: None) as url:
        assert await discovery.find(store, url) is None


async def test_a_challenge_meant_for_another_address_gets_no_answer(store):
    async with serving(store, doors=["inbox"]) as server:

        async def forward(scope, receive, send):
            await server.app({**scope, "server": ("127.0.0.1", int(server.url.split(":")[2]))}, receive, send)

        async with listening(forward, bind("127.0.0.1", 0), lambda: None) as url:
            assert await discovery.find(store, url) is None
