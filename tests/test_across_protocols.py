"""One continuation on every surface: whichever asks, whichever answers."""

import uuid

import anyio
import pytest
from a2a.helpers import get_data_parts
from a2a.types import GetTaskRequest, SubscribeToTaskRequest, TaskState

from support.cli import cli_process
from support.mcp import call
from support.surfaces import URL_HOST, open_surfaces

ASKERS = ("python", "cli", "mcp_stdio", "mcp_http", "rest", "a2a")
VIA = {
    "python": "python",
    "cli": "cli",
    "mcp_form": "mcp-form",
    "mcp_token": "token",
    "rest": "rest",
    "a2a": "a2a",
    "ag_ui": "ag-ui",
}
REQUESTS = {
    "input": {"message": "Which region?", "schema": {"enum": ["eu", "us"]}},
    "approval": {"message": "Deploy?", "action": {"name": "deploy", "arguments": {"service": "billing"}}},
    "authorization": {"message": "Sign in", "url": f"https://{URL_HOST}/start"},
}
ANSWERS = {"input": "us", "approval": {"approved": True}, "authorization": {"account": "acme"}}


@pytest.fixture(scope="module")
async def surfaces(tmp_path_factory):
    async with open_surfaces(tmp_path_factory.mktemp("surfaces")) as opened:
        yield opened


async def ask(surfaces, asker, kind="input"):
    """The view, with the token if the asker was given one."""
    request = REQUESTS[kind] | {"thread": uuid.uuid4().hex}
    given = await getattr(surfaces, f"ask_{asker}")(request)
    view = (await surfaces.approver.get(given["id"])).to_json()
    assert view.items() >= (request | {"kind": kind, "status": "pending"}).items()
    return view | {"token": given.get("token")}


async def events(surfaces, asked):
    return [event.type for event in await surfaces.approver.history(asked["id"])]


def by_design(asker, answerer, kind):
    """Whether the answer counts, and the refusal if there is one."""
    if kind == "authorization" and answerer in ("mcp_form", "ag_ui"):
        return False, None
    if kind == "authorization" and answerer in ("mcp_token", "a2a"):
        return False, "NOT_ALLOWED"
    # An approval has no token, and A2A has no place for one.
    if answerer == "mcp_token" and (kind == "approval" or asker == "a2a"):
        return False, "NOT_ALLOWED"
    return True, None


@pytest.mark.parametrize("kind", REQUESTS)
@pytest.mark.parametrize("answerer", VIA)
@pytest.mark.parametrize("asker", ASKERS)
async def test_what_one_surface_asks_another_answers(surfaces, asker, answerer, kind):
    asked = await ask(surfaces, asker, kind)
    counts, code = by_design(asker, answerer, kind)
    assert await getattr(surfaces, f"answer_{answerer}")(asked, ANSWERS[kind]) == code
    assert await events(surfaces, asked) == (["paused", "resumed"] if counts else ["paused"])
    if counts:
        view = await call(surfaces.mcp[asked["requested_by"]["name"]], "wait", id=asked["id"])
        assert (view["answer"], view["answered_by"]["via"]) == (ANSWERS[kind], VIA[answerer])


@pytest.mark.parametrize("answerer", ["rest", "a2a", "ag_ui"])
@pytest.mark.parametrize("asker", ["mcp_http", "rest", "a2a"])
async def test_a_key_cannot_approve_its_own_request_through_another_surface(surfaces, asker, answerer):
    asked = await ask(surfaces, asker, "approval")
    answer = getattr(surfaces, f"answer_{answerer}")
    assert await answer(asked, ANSWERS["approval"], name="desk") == "NOT_ALLOWED"
    assert await events(surfaces, asked) == ["paused"]


@pytest.mark.parametrize("asker", ASKERS)
async def test_another_owners_form_answers_nothing(surfaces, asker):
    asked = await ask(surfaces, asker, "approval")
    stranger = "desk" if asked["requested_by"]["name"] == "local" else "local"
    assert await surfaces.answer_mcp_form(asked, ANSWERS["approval"], name=stranger) == "NOT_FOUND"
    assert await events(surfaces, asked) == ["paused"]


async def test_answers_that_race_through_every_surface_settle_it_once(surfaces):
    asked = await ask(surfaces, "mcp_stdio")
    async with anyio.create_task_group() as group:
        for answerer in ("python", "mcp_token", "rest", "a2a", "ag_ui"):
            group.start_soon(getattr(surfaces, f"answer_{answerer}"), asked, "us")
    assert await events(surfaces, asked) == ["paused", "resumed"]


@pytest.mark.parametrize("asker", ["mcp_stdio", "mcp_http"])
async def test_paused_over_mcp_shown_over_ag_ui_and_answered_over_a2a(surfaces, asker):
    asked, waited = await ask(surfaces, asker), {}

    async def wait():
        waited.update(await call(surfaces.mcp[asked["requested_by"]["name"]], "wait", id=asked["id"]))

    async with anyio.create_task_group() as group:
        group.start_soon(wait)
        (interrupt,) = (await surfaces.run(asked["thread"]))["outcome"]["interrupts"]
        assert await surfaces.answer_a2a({"id": interrupt["id"]}, "eu") is None
    task = await surfaces.a2a["ops"].get_task(GetTaskRequest(id=interrupt["id"]))
    assert (waited["id"], waited["answer"], waited["answered_by"]["via"]) == (task.id, "eu", "a2a")
    assert (task.id, task.context_id) == (asked["id"], asked["thread"])
    assert (await surfaces.run(asked["thread"]))["outcome"] == {"type": "success"}


async def test_an_a2a_subscription_ends_when_another_process_answers(surfaces):
    asked = await ask(surfaces, "a2a")
    stream = surfaces.a2a["desk"].subscribe(SubscribeToTaskRequest(id=asked["id"]))
    assert (await anext(stream)).task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    env = {"PAUSEMESH_HOME": str(surfaces.home)}
    await anyio.to_thread.run_sync(lambda: cli_process("resume", asked["id"], "eu", env=env))
    with anyio.fail_after(30):
        *_, artifact, end = [event async for event in stream]
    assert get_data_parts(artifact.artifact_update.artifact.parts) == [{"answer": "eu"}]
    assert end.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_an_ag_ui_resume_sent_again_adds_no_event(surfaces):
    asked = await ask(surfaces, "mcp_stdio", "approval")
    await surfaces.run(asked["thread"], run_id="old")
    batch = [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]
    for run_id in ("new", "new", "old"):
        finished = await surfaces.run(asked["thread"], batch, run_id=run_id)
        (stands,) = finished["result"]["continuations"]
        assert (finished["outcome"]["type"], stands["approved"], stands["version"]) == ("success", True, 2)
    assert await events(surfaces, asked) == ["paused", "resumed"]


async def test_a_reloaded_ag_ui_page_shows_the_same_interrupt(surfaces):
    asked = await ask(surfaces, "rest", "approval")
    first, reloaded = [(await surfaces.run(asked["thread"]))["outcome"] for _ in range(2)]
    assert first == reloaded
    assert [interrupt["id"] for interrupt in first["interrupts"]] == [asked["id"]]
