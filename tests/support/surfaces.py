"""Every surface on one store, each behind the same two verbs: ask, and answer."""

import json
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx
from a2a.helpers import new_data_part
from a2a.types import Message, Role, SendMessageRequest
from a2a.utils.errors import A2AError

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.store import open_store
from support.a2a import ClientConfig, ClientFactory
from support.cli import cli
from support.http import serving
from support.mcp import OLDER, Person, body, call, spawn
from support.mcp_http import connect_http

URL_HOST = "login.example.com"
_KEYS = {"desk": "host", "ops": "approver"}


@asynccontextmanager
async def open_surfaces(home):
    async with AsyncExitStack() as stack:
        enter, person = stack.enter_async_context, Person()
        store = await enter(open_store(home / "pausemesh.db"))
        server = await enter(serving(store, url_hosts=(URL_HOST,)))
        keys = {name: await server.key(name, role) for name, role in _KEYS.items()}
        http, a2a = {}, {}
        for name, key in keys.items():
            headers = {"Authorization": f"Bearer {key}"}
            http[name] = await enter(httpx.AsyncClient(base_url=server.url, headers=headers, timeout=30))
            a2a[name] = await ClientFactory(ClientConfig(httpx_client=http[name])).create_from_url(server.url)
        mcp = {
            "local": await enter(spawn(home, OLDER[1], person=person)),
            "desk": await enter(connect_http(server.url, keys["desk"], person=person)),
        }
        yield Surfaces(home, store, person, http, a2a, mcp)


@dataclass(frozen=True)
class Surfaces:
    """Over HTTP the host `desk` asks and the approver `ops` answers. The rest ask as `local`.

    `ask_*` gives the id and any token. `answer_*` gives the code that it was refused with, or None.
    """

    home: object
    store: object
    person: Person
    http: dict
    a2a: dict
    mcp: dict

    @property
    def approver(self):
        return Continuations(self.store, Caller("ops", "approver"))

    def _cli(self, *args, **options):
        return json.loads(cli("--json", *args, env={"PAUSEMESH_HOME": str(self.home)}, **options).stdout)

    async def ask_python(self, request):
        return (await Continuations(self.store).perform("pause", request)).to_json()

    async def ask_cli(self, request):
        flags = {name: value for name, value in request.items() if name != "message"}
        spelled = [f"--{name}={v if isinstance(v, str) else json.dumps(v)}" for name, v in flags.items()]
        return self._cli("pause", request["message"], *spelled)

    async def ask_mcp_stdio(self, request):
        return await call(self.mcp["local"], "pause", **request, ask=False)

    async def ask_mcp_http(self, request):
        return await call(self.mcp["desk"], "pause", **request, ask=False)

    async def ask_rest(self, request):
        return (await self.http["desk"].post("/v1/continuations", json=request)).raise_for_status().json()

    async def ask_a2a(self, request):
        request = dict(request)
        return {"id": (await self._send("desk", request, context_id=request.pop("thread")))[0].task.id}

    async def answer_python(self, asked, answer):
        try:
            await self.approver.resume(asked["id"], answer=answer)
        except Refusal as refusal:
            return refusal.code
        return None

    async def answer_cli(self, asked, answer):
        if "action" in asked:
            self._cli("approve", asked["id"], "--yes")
        else:
            self._cli("resume", asked["id"], answer if isinstance(answer, str) else json.dumps(answer))

    async def answer_mcp_form(self, asked, answer, name=None):
        """An authorization has no form: the person agrees to open its URL."""
        replies = {
            "input": {"answer": answer},
            "approval": {"decision": "approve"},
            "authorization": "accept",
        }
        self.person.replies[:] = [replies[asked["kind"]]]
        return await self._resume_over_mcp(name or asked["requested_by"]["name"], id=asked["id"])

    async def answer_mcp_token(self, asked, answer):
        given = {"id": asked["id"], "answer": answer, "token": asked.get("token")}
        return await self._resume_over_mcp(asked["requested_by"]["name"], **given)

    async def answer_rest(self, asked, answer, name="ops"):
        response = await self.http[name].post(
            f"/v1/continuations/{asked['id']}/resume", json={"answer": answer}
        )
        return None if response.is_success else response.json()["code"]

    async def answer_a2a(self, asked, answer, name="ops"):
        try:
            await self._send(name, {"answer": answer}, task_id=asked["id"])
        except A2AError as error:
            return error.data["code"]
        return None

    async def answer_ag_ui(self, asked, answer, name="ops"):
        await self.run(asked["thread"], name=name)
        entry = {"interruptId": asked["id"], "status": "resolved", "payload": answer}
        return (await self.run(asked["thread"], [entry], name=name)).get("code")

    async def run(self, thread, resume=None, *, name="ops", run_id=None):
        """The last event of an AG-UI run."""
        given = {"threadId": thread, "runId": run_id or uuid.uuid4().hex, "messages": []}
        response = await self.http[name].post("/ag-ui", json=given | ({"resume": resume} if resume else {}))
        data = [line for line in response.raise_for_status().text.split("\n") if line.startswith("data:")]
        return json.loads(data[-1].removeprefix("data:"))

    async def _resume_over_mcp(self, name, **arguments):
        return body(await self.mcp[name].call_tool("resume", arguments)).get("error", {}).get("code")

    async def _send(self, name, data, **ids):
        message = Message(
            message_id=uuid.uuid4().hex, role=Role.ROLE_USER, parts=[new_data_part(data)], **ids
        )
        return [reply async for reply in self.a2a[name].send_message(SendMessageRequest(message=message))]
