import pytest

from pausemesh.core import Caller
from support.mcp import MODERN, Person, call, connect, refusal
from support.mcp_wire import PROMPTS, RELATED, TASKS, host_of

pytestmark = pytest.mark.anyio

OLD = "2025-11-25"
URL = "https://login.example.com/start?state=1"
SIGN_IN = {"message": "Sign in", "url": URL}


@pytest.fixture
async def server(server_for):
    return await server_for(Caller("local", "host"), url_hosts=("*.example.com",))


@pytest.mark.parametrize("revision", [OLD, MODERN])
@pytest.mark.parametrize(("reply", "said"), [({"answer": "done"}, "agreed"), ("decline", "did not open")])
async def test_opening_a_link_never_answers(server, approver, revision, reply, said):
    person = Person(reply, reply)
    async with connect(server, revision, person=person) as client:
        view = await call(client, "pause", **SIGN_IN)
        assert (view["kind"], view["status"], view["first"]) == ("authorization", "pending", True)
        assert said in view["next"]
        assert "token" not in view
        assert (await call(client, "resume", id=view["id"]))["status"] == "pending"
        assert [(prompt.mode, prompt.url) for prompt in person.forms] == [("url", URL)] * 2
        await refusal(client, "resume", "NOT_ALLOWED", id=view["id"], answer={})
        await approver.resume(view["id"])
        assert (await call(client, "wait", id=view["id"]))["answer"] == {}


@pytest.mark.parametrize(
    ("revision", "capabilities", "url", "said"),
    [
        (OLD, PROMPTS, "https://example.com.example.org/", "PAUSEMESH_URL_HOSTS"),
        (MODERN, PROMPTS, "http://127.0.0.1/", "PAUSEMESH_URL_HOSTS"),
        (MODERN, {"elicitation": {}}, URL, "no URL prompts"),
        ("2025-06-18", PROMPTS, URL, "no URL prompts"),
    ],
)
async def test_next_says_why_a_link_was_not_shown(server, revision, capabilities, url, said):
    async with host_of(server, revision, capabilities) as host:
        result = await host.ask("tools/call", name="pause", arguments={"message": "Sign in", "url": url})
    assert said in result["structuredContent"]["next"]


@pytest.mark.parametrize("as_task", [False, True])
async def test_the_host_is_told_when_the_callback_has_come(server, approver, as_task):
    async with host_of(server, OLD, PROMPTS) as host:
        if as_task:
            waiting = await host.begin("tasks/result", taskId=(await host.pause_as_task(**SIGN_IN))["taskId"])
        else:
            waiting = await host.begin("tools/call", name="pause", arguments=SIGN_IN)
        prompt = await host.next("elicitation/create")
        await host.send(id=prompt["id"], result={"action": "accept"})
        if not as_task:
            await host.next(id=waiting)
        (view,) = (await approver.list(status="pending")).items
        await approver.resume(view.id)
        notice = (await host.next("notifications/elicitation/complete"))["params"]
    assert notice["elicitationId"] == prompt["params"]["elicitationId"]
    assert notice.get("_meta") == ({RELATED: {"taskId": view.id}} if as_task else None)


async def test_opening_a_link_leaves_the_task_working(server):
    async with host_of(server, MODERN, TASKS | PROMPTS) as host:
        id = (await host.pause_as_task(**SIGN_IN))["taskId"]
        ((key, request),) = (await host.ask("tasks/get", taskId=id))["inputRequests"].items()
        assert request["params"] == {"mode": "url", **SIGN_IN}
        await host.ask("tasks/update", taskId=id, inputResponses={key: {"action": "accept"}})
        task = await host.ask("tasks/get", taskId=id)
    assert task["status"] == "working"
    assert URL in task["statusMessage"]
