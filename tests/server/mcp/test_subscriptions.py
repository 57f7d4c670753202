import pytest

from pausemesh.core import Caller, Continuations, Limits
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import Settings
from support.docs import example, run_python
from support.mcp import MODERN, OLDER, connect
from support.mcp_wire import host_of

pytestmark = pytest.mark.anyio

BASE = "pausemesh://continuations/"
UPDATED = "notifications/resources/updated"


@pytest.mark.parametrize("revision", OLDER)
async def test_a_subscriber_hears_of_each_change_until_it_leaves(server, store, agent, approver, revision):
    id = (await agent.pause("Deploy?", action={"name": "deploy"})).id
    async with host_of(server, revision, {}) as host:
        assert host.offered["resources"]["subscribe"]
        for uri in (BASE + id, BASE + id, f"{BASE}{id}/history"):
            await host.ask("resources/subscribe", uri=uri)
        assert store.log.watching == 2
        await approver.resume(id, {"approved": True})
        assert {(await host.next(UPDATED))["params"]["uri"] for _ in "12"} == {
            BASE + id,
            f"{BASE}{id}/history",
        }
        await host.ask("resources/unsubscribe", uri=BASE + id)
        assert store.log.watching == 1
        await agent.claim(id)
        assert (await host.next(UPDATED))["params"]["uri"].endswith("/history")
    assert store.log.watching == 0


async def test_nobody_follows_what_they_may_not_see(server_for, store, agent):
    uri = BASE + (await agent.pause("Name?")).id
    server = await server_for(Caller("other", "host"))
    async with host_of(server, OLDER[1], {}) as host:
        for each in (uri, BASE + "missing", "file:///x"):
            assert (await host.error("resources/subscribe", uri=each))["code"] == -32002
    own = await Continuations(store, Caller("other")).pause("Name?")
    async with (
        connect(server) as client,
        client.listen(resource_subscriptions=[uri, BASE + own.id]) as changes,
    ):
        assert changes.honored.resource_subscriptions == [BASE + own.id]
    assert store.log.watching == 0


async def test_a_listener_hears_of_a_new_pause(server, agent):
    async with host_of(server, MODERN, {}) as host:
        stream = await host.begin("subscriptions/listen", notifications={"resourcesListChanged": True})
        await host.next("notifications/subscriptions/acknowledged")
        await agent.pause("Name?")
        notice = await host.next("notifications/resources/list_changed")
        assert notice["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": stream}


async def test_subscriptions_count_as_open_waits(store, agent, home):
    uris = [BASE + (await agent.pause("Name?")).id for _ in "12"]
    service = Continuations(store, limits=Limits(max_open_waits=1))
    server = await build_server(service, lambda context: Caller(), Settings(home=home))
    async with host_of(server, MODERN, {}) as host:
        error = await host.error("subscriptions/listen", notifications={"resourceSubscriptions": uris})
        assert (error["data"], store.log.watching) == ({"code": "BUSY"}, 0)
    async with host_of(server, OLDER[1], {}) as host:
        await host.ask("resources/subscribe", uri=uris[0])
        assert (await host.error("resources/subscribe", uri=uris[1]))["data"] == {"code": "BUSY"}


async def test_the_example_in_the_docs_hears_another_process():
    await run_python(example("reference/mcp.md", "Subscriptions"))
