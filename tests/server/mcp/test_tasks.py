import json

import pytest

from pausemesh.core import Caller
from support.mcp import MODERN
from support.mcp_wire import PROMPTS, RELATED, TASKS, host_of

pytestmark = pytest.mark.anyio

OLD = "2025-11-25"
DEPLOY = {"message": "Deploy?", "action": {"name": "deploy"}}
APPROVE = {"action": "accept", "content": {"decision": "approve"}}
both = pytest.mark.parametrize("revision", [OLD, MODERN])


async def only_key(host, id):
    (key,) = (await host.ask("tasks/get", taskId=id))["inputRequests"]
    return key


async def test_each_revision_is_offered_only_its_own_tasks(server):
    async with host_of(server, "2025-06-18", {}) as host:
        assert "tasks" not in host.offered
        assert (await host.error("tasks/get", taskId="a"))["code"] == -32601
    async with host_of(server, OLD, {}) as host:
        assert host.offered["tasks"]["requests"] == {"tools": {"call": {}}}
        tools = (await host.ask("tools/list"))["tools"]
        assert [tool["name"] for tool in tools if "execution" in tool] == ["pause"]
        assert (await host.error("tools/call", name="list", task={}))["code"] == -32601
        assert (await host.error("tasks/update", taskId="a", inputResponses={}))["code"] == -32601
    async with host_of(server, MODERN, {}) as host:
        assert host.offered["extensions"] == TASKS["extensions"] | {"io.modelcontextprotocol/ui": {}}
        assert (await host.pause_as_task(**DEPLOY))["resultType"] == "complete"
        assert (await host.error("tasks/get", taskId="a"))["code"] == -32021
        assert (await host.error("subscriptions/listen", notifications={"taskIds": ["a"]}))["code"] == -32021
        assert (await host.error("tasks/list"))["code"] == -32601


async def test_task_form_is_sent_during_tasks_result(server, server_for):
    async with host_of(server, OLD, PROMPTS) as host:
        task = await host.pause_as_task(**DEPLOY)
        id = task["taskId"]
        assert (task["status"], task["ttl"]) == ("working", None)
        await host.begin("tasks/result", taskId=id)
        await host.next("elicitation/create")
    async with host_of(await server_for(Caller("local", "host")), OLD, PROMPTS) as host:
        assert (await host.ask("tasks/get", taskId=id))["status"] == "input_required"
        waiting = await host.begin("tasks/result", taskId=id)
        form = await host.next("elicitation/create")
        assert form["params"]["_meta"][RELATED] == {"taskId": id}
        await host.send(id=form["id"], result=APPROVE)
        result = (await host.next(id=waiting))["result"]
        assert result["_meta"][RELATED] == {"taskId": id}
        assert result["structuredContent"]["answered_by"]["via"] == "mcp-form"
        assert (await host.ask("tasks/get", taskId=id))["status"] == "completed"
        assert (await host.error("tasks/cancel", taskId=id))["code"] == -32602


async def test_the_result_call_outlasts_a_declined_form(server, approver):
    async with host_of(server, OLD, PROMPTS) as host:
        id = (await host.pause_as_task(message="Anything?", schema={}))["taskId"]
        other = (await host.pause_as_task(**DEPLOY))["taskId"]
        waiting = await host.begin("tasks/result", taskId=other)
        await host.send(id=(await host.next("elicitation/create"))["id"], result={"action": "decline"})
        await approver.resume(other, {"approved": False})
        assert (await host.next(id=waiting))["result"]["structuredContent"]["approved"] is False
        await approver.resume(id, None)
        assert (await host.ask("tasks/result", taskId=id))["structuredContent"]["answer"] is None


async def test_refused_pause_creates_no_task(server):
    async with host_of(server, OLD, PROMPTS) as host:
        error = await host.error("tools/call", name="pause", arguments={"message": " "}, task={})
        assert (error["code"], error["data"]) == (-32602, {"code": "INVALID_REQUEST"})


async def test_task_gives_the_model_its_token(server, agent):
    async with host_of(server, OLD, PROMPTS) as host:
        created = await host.ask("tools/call", name="pause", arguments={"message": "Name?"}, task={})
    view = json.loads(created["_meta"]["io.modelcontextprotocol/model-immediate-response"])
    assert view["token"] not in (await agent.store.records.get("mcp-task", view["id"])).value
    assert (await agent.resume(view["id"], "x", token=view["token"])).first


async def test_tasks_are_listed_in_pages(server, agent):
    ids = [(await agent.pause("Name?")).id for _ in range(21)]
    async with host_of(server, OLD, {}) as host:
        first = await host.ask("tasks/list")
        second = await host.ask("tasks/list", cursor=first["nextCursor"])
        assert [task["taskId"] for task in first["tasks"] + second["tasks"]] == ids[::-1]
        assert (await host.error("tasks/list", cursor="x"))["code"] == -32602


async def test_update_needs_the_issued_key(server, server_for, agent):
    async with host_of(server, MODERN, TASKS | PROMPTS) as host:
        task = await host.pause_as_task(**DEPLOY)
        assert (task["resultType"], task["ttlMs"]) == ("task", None)
        key = await only_key(host, id := task["taskId"])
    async with host_of(await server_for(Caller("local", "host")), MODERN, TASKS | PROMPTS) as host:
        await host.ask("tasks/update", taskId=id, inputResponses={"answer": APPROVE})
        assert (await host.error("tasks/update", taskId=id, inputResponses={key: {}}))["code"] == -32602
        assert await only_key(host, id) == key
        for _ in range(2):
            await host.ask("tasks/update", taskId=id, inputResponses={key: APPROVE})
        await host.ask("tasks/cancel", taskId=id)
        task = await host.ask("tasks/get", taskId=id)
    assert (task["status"], task["result"]["structuredContent"]["approved"]) == ("completed", True)
    assert len(await agent.history(id)) == 2


@pytest.mark.parametrize("reply", [{"action": "decline"}, {"action": "accept", "content": {}}])
async def test_dismissed_task_form_cannot_be_answered_later(server, reply):
    async with host_of(server, MODERN, TASKS | PROMPTS) as host:
        id = (await host.pause_as_task(**DEPLOY, idempotency_key="k"))["taskId"]
        key = await only_key(host, id)
        await host.ask("tasks/update", taskId=id, inputResponses={key: reply})
        await host.ask("tasks/update", taskId=id, inputResponses={key: APPROVE})
        assert (await host.ask("tasks/get", taskId=id))["status"] == "working"
        await host.pause_as_task(**DEPLOY, idempotency_key="k")
        assert await only_key(host, id) != key


async def test_invalid_answer_shows_the_form_at_most_three_times(server):
    async with host_of(server, MODERN, TASKS | PROMPTS) as host:
        id = (await host.pause_as_task(message="Tag?", schema={"type": "string", "pattern": "^v"}))["taskId"]
        keys = set()
        for _ in range(3):
            keys.add(key := await only_key(host, id))
            misfit = {"action": "accept", "content": {"answer": "1"}}
            await host.ask("tasks/update", taskId=id, inputResponses={key: misfit})
        assert (len(keys), (await host.ask("tasks/get", taskId=id))["status"]) == (3, "working")


async def test_an_agent_key_cannot_answer_its_task(server, server_for):
    async with host_of(server, MODERN, TASKS | PROMPTS) as host:
        key = await only_key(host, id := (await host.pause_as_task(**DEPLOY))["taskId"])
    async with host_of(await server_for(Caller("local", "agent")), MODERN, TASKS | PROMPTS) as host:
        await host.ask("tasks/update", taskId=id, inputResponses={key: APPROVE})
        assert (await host.ask("tasks/get", taskId=id))["status"] == "working"


@both
async def test_another_owners_task_does_not_exist(server_for, agent, revision):
    id = (await agent.pause("Name?")).id
    async with host_of(await server_for(Caller("other", "host")), revision, TASKS) as host:
        for method in ("tasks/get", "tasks/cancel", "tasks/result" if revision == OLD else "tasks/update"):
            assert (await host.error(method, taskId=id, inputResponses={}))["code"] == -32602


@both
async def test_cancelling_the_task_cancels_the_pause(server, agent, clock, revision):
    async with host_of(server, revision, TASKS) as host:
        id = (await host.pause_as_task(**DEPLOY))["taskId"]
        clock.advance(seconds=5)
        await host.ask("tasks/cancel", taskId=id)
        task = await host.ask("tasks/get", taskId=id)
    assert task["status"] == (await agent.get(id)).status == "cancelled"
    assert task["lastUpdatedAt"] > task["createdAt"]


@both
async def test_an_expired_task_ends_in_an_error(server, clock, revision):
    async with host_of(server, revision, TASKS | PROMPTS) as host:
        id = (await host.pause_as_task(**DEPLOY, expires_in="1m"))["taskId"]
        clock.advance(seconds=61)
        task = await host.ask("tasks/get", taskId=id)
        result = task.get("result") or await host.ask("tasks/result", taskId=id)
    assert task["status"] == ("failed" if revision == OLD else "completed")
    assert (result["isError"], result["structuredContent"]["error"]["code"]) == (True, "EXPIRED")


async def test_a_listener_is_sent_the_whole_task(server, approver):
    async with host_of(server, MODERN, TASKS) as host:
        id = (await host.pause_as_task(message="Name?"))["taskId"]
        await host.begin("subscriptions/listen", notifications={"taskIds": [id, "missing"]})
        agreed = await host.next("notifications/subscriptions/acknowledged")
        assert agreed["params"]["notifications"] == {"taskIds": [id]}
        notice = (await host.next("notifications/tasks"))["params"]
        assert (notice["status"], notice["ttlMs"]) == ("working", None)
        await approver.resume(id, "x")
        notice = (await host.next("notifications/tasks"))["params"]
        assert notice["result"]["structuredContent"]["answer"] == "x"
