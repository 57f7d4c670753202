import anyio
import httpx
import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest, TaskState
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from pausemesh.core import Caller, Continuations
from support.a2a import a2a_client, send
from support.cli import cli_process
from support.docs import example, run_python
from support.http import serving

INTERFACES = [(binding, version) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON")]


@pytest.fixture
async def server(store):
    async with serving(store, doors=["a2a"]) as running:
        yield running


@pytest.fixture
async def key(server):
    return await server.key("bot", "agent")


@pytest.fixture
async def client(server, key):
    async with a2a_client(server.url, key) as opened:
        yield opened


@pytest.fixture
def bot(store):
    return Continuations(store, Caller("bot"))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("binding", "version"), INTERFACES)
async def test_task_lifecycle_on_every_interface(server, key, bot, binding, version, streaming):
    async with a2a_client(server.url, key, binding, version, streaming) as client:
        request = {"message": "How many?", "schema": {"type": "integer"}}
        task = await send(client, request, contextId="job")
        assert (task["contextId"], task["status"]["state"]) == ("job", "TASK_STATE_INPUT_REQUIRED")
        assert "pmt_" not in str(task)
        done = await send(client, {"answer": 3}, taskId=task["id"])
        assert done["status"]["state"] == "TASK_STATE_COMPLETED"
        got = MessageToDict(await client.get_task(GetTaskRequest(id=task["id"])))
        assert got["artifacts"][0]["parts"][0]["data"] == {"answer": 3}
        view = await bot.get(task["id"])
        assert (repr(view.answer), view.answered_by) == ("3", {"name": "bot", "via": "a2a"})

        other = await send(client, "Still needed?")
        for _ in range(2):
            cancelled = await client.cancel_task(CancelTaskRequest(id=other["id"]))
            assert cancelled.status.state == TaskState.TASK_STATE_CANCELED


@pytest.mark.parametrize(("binding", "version"), INTERFACES)
async def test_a_subscriber_gets_the_end_state_when_another_process_answers(
    server, key, bot, binding, version
):
    view = await bot.pause("Which region?")
    async with a2a_client(server.url, key, binding, version, streaming=True) as client:
        stream = client.subscribe(SubscribeToTaskRequest(id=view.id))
        assert (await anext(stream)).task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        await anyio.to_thread.run_sync(cli_process, "resume", view.id, "eu")
        artifact, status = [MessageToDict(event) async for event in stream]
    assert artifact["artifactUpdate"]["artifact"]["parts"][0]["data"] == {"answer": "eu"}
    assert status["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


async def test_idle_subscription_is_pinged_until_disconnect(server, key, bot, store):
    view = await bot.pause("Which region?")
    before = store.log.watching
    headers = {"Authorization": f"Bearer {key}", "A2A-Version": "1.0"}
    url = f"{server.url}/a2a/rest/tasks/{view.id}:subscribe"
    # The time-out for silence is httpx's default, as in the official client.
    async with httpx.AsyncClient(headers=headers) as http, http.stream("POST", url) as response:
        lines = response.aiter_lines()
        while not (await anext(lines)).startswith(":"):
            pass
        assert store.log.watching == before + 1
        await lines.aclose()
    with anyio.fail_after(30):
        while store.log.watching > before:
            await anyio.sleep(0.01)
    assert (await bot.get(view.id)).status == "pending"


async def test_a_message_id_makes_a_retry_safe(client, bot):
    task = await send(client, "Which region?", messageId="ask")
    assert await send(client, "Which region?", messageId="ask") == task
    with pytest.raises(errors.InvalidParamsError, match="other content"):
        await send(client, "Which zone?", messageId="ask")
    done = await send(client, "eu", taskId=task["id"], messageId="answer")
    assert await send(client, "eu", taskId=task["id"], messageId="answer") == done
    assert [event.type for event in await bot.history(task["id"])] == ["paused", "resumed"]


async def test_invalid_or_late_answer_changes_nothing(client, bot):
    id = (await send(client, {"message": "Which region?", "choices": ["eu", "us"]}))["id"]
    with pytest.raises(errors.InvalidParamsError, match="must be one of"):
        await send(client, "mars", taskId=id)
    with pytest.raises(errors.InvalidParamsError, match="contextId"):
        await send(client, "us", taskId=id, contextId="other")
    await send(client, "eu", taskId=id)
    with pytest.raises(errors.UnsupportedOperationError, match="answered already"):
        await send(client, "us", taskId=id)
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(CancelTaskRequest(id=id))
    assert (await bot.get(id)).answer == "eu"


async def test_expired_task_is_failed(server, key, clock):
    async with a2a_client(server.url, key, streaming=True) as client:
        id = (await send(client, {"message": "Now?", "expires_in": "1m"}))["id"]
        clock.advance(minutes=2)
        assert (await client.get_task(GetTaskRequest(id=id))).status.state == TaskState.TASK_STATE_FAILED
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(client.subscribe(SubscribeToTaskRequest(id=id)))


@pytest.mark.parametrize(("approved", "state"), [(True, "COMPLETED"), (False, "REJECTED")])
async def test_only_an_approver_answers_an_approval(server, client, approved, state):
    id = (await send(client, {"message": "Deploy?", "action": {"name": "deploy"}}))["id"]
    with pytest.raises(errors.InvalidRequestError, match="Only a person"):
        await send(client, {"answer": {"approved": True}}, taskId=id)
    async with a2a_client(server.url, await server.key("ops", "approver")) as ops:
        done = await send(ops, {"answer": {"approved": approved}}, taskId=id)
    assert done["status"]["state"] == f"TASK_STATE_{state}"


async def test_a_message_never_answers_an_authorization(client):
    task = await send(client, {"message": "Sign in", "url": "https://login.example/start"})
    assert task["status"]["state"] == "TASK_STATE_AUTH_REQUIRED"
    with pytest.raises(errors.InvalidRequestError, match="callback"):
        await send(client, {"answer": {}}, taskId=task["id"])


async def test_unknown_or_foreign_task_is_not_found(client, agent):
    for id in ("nosuchtask", (await agent.pause("Someone else's")).id):
        with pytest.raises(errors.TaskNotFoundError):
            await send(client, "eu", taskId=id)
        with pytest.raises(errors.TaskNotFoundError):
            await client.cancel_task(CancelTaskRequest(id=id))
    assert not (await client.list_tasks(ListTasksRequest())).tasks


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_a_list_is_filtered_and_paged(server, key, bot, person, clock, binding):
    ids = [(await bot.pause("Go?", kind="approval", thread="job")).id for _ in range(5)]
    await bot.pause("Elsewhere")
    for id, approved in zip(ids, [False, True, False, True], strict=False):
        await person.resume(id, {"approved": approved})
    clock.advance(minutes=1)
    await bot.cancel(ids[4])
    async with a2a_client(server.url, key, binding) as client:

        async def listed(**given):
            page = await client.list_tasks(ListTasksRequest(**given))
            return [task.id for task in page.tasks], page.total_size, page.next_page_token

        assert await listed(context_id="job") == (ids[::-1], 5, "")
        denied = {"status": TaskState.TASK_STATE_REJECTED, "page_size": 1}
        found, total, token = await listed(**denied)
        assert (found, total) == ([ids[2]], 2)
        assert await listed(**denied, page_token=token) == ([ids[0]], 2, "")
        assert await listed(status_timestamp_after=await bot.store.log.now()) == ([ids[4]], 1, "")
        assert await listed(status=TaskState.TASK_STATE_WORKING) == ([], 0, "")
        for bad in ({"page_token": "junk"}, {"page_size": 0}, {"page_size": 101}, {"history_length": -1}):
            with pytest.raises(errors.InvalidParamsError):
                await listed(**bad)


async def test_list_is_ordered_by_status_time(client, bot, person, clock):
    async def later(change, **delay):
        clock.advance(**delay or {"minutes": 1})
        return (await change).id

    async def listed(**given):
        pages = [await client.list_tasks(ListTasksRequest(page_size=2, **given))]
        while token := pages[-1].next_page_token:
            pages.append(await client.list_tasks(ListTasksRequest(page_size=2, page_token=token, **given)))
        ids = [task.id for page in pages for task in page.tasks]
        assert {page.total_size for page in pages} == {len(ids)}
        return ids

    abandoned, cancelled, old, waiting = [
        await later(bot.pause("Go?", action={"name": "run"}, expires_in="90d")) for _ in range(4)
    ]
    await later(bot.cancel(old))
    await later(person.resume(abandoned, {"approved": True}), days=30)
    since = await bot.store.log.now()
    await bot.claim(abandoned, lease=60)
    expired = await later(bot.pause("Soon?", expires_in="1h"))
    await later(person.stop(abandoned))
    new = await later(bot.pause("New?"))
    await later(bot.cancel(cancelled))
    clock.advance(hours=2)
    await person.acting_as(Caller("other")).pause("Another owner's")
    assert await listed() == [expired, cancelled, new, abandoned, old, waiting]
    assert await listed(status_timestamp_after=since) == [expired, cancelled, new, abandoned]
    assert await listed(status=TaskState.TASK_STATE_CANCELED) == [cancelled, old]
    assert await listed(status=TaskState.TASK_STATE_COMPLETED) == [abandoned]
    assert await listed(status=TaskState.TASK_STATE_INPUT_REQUIRED) == [new, waiting]


async def test_the_example_in_the_docs_runs(store):
    async with serving(store, doors=["a2a"], no_auth=True) as server:
        await run_python(example("reference/a2a.md", "Example", url=server.url))
