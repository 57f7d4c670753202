"""A stand-in for Slack on loopback: the few methods that we call, with its limits, and Socket Mode."""

import itertools
import json
from collections import Counter
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from support.docs import ROOT

MANIFEST = json.loads((ROOT / "examples/slack-manifest.json").read_bytes())


def _in_grid(team, organisation, teams):
    return {"team_id": team, "enterprise_user": {"enterprise_id": organisation, "teams": teams}}


ODD = {
    "guest": {"is_restricted": True},
    "robot": {"is_bot": True},
    "outsider": {"team_id": "T2"},
    "roamer": _in_grid("E1", "E1", ["T1", "T3"]),
    "neighbour": _in_grid("T3", "E1", ["T3"]),
    "contractor": _in_grid("E1", "E1", ["T1"]) | {"is_restricted": True, "is_ultra_restricted": True},
    "gridbot": _in_grid("E1", "E1", ["T1"]) | {"is_bot": True},
    "partner": _in_grid("T9", "E2", ["T9"]),
}


def texts(value):
    """Every text in some blocks, with its type."""
    if isinstance(value, dict):
        if isinstance(value.get("text"), str):
            yield value["type"], value["text"]
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from texts(each)


def words(message):
    return "\n".join(text for _, text in texts(message["blocks"]))


def buttons(message):
    rows = [block for block in message["blocks"] if block["type"] == "actions"]
    return {
        each["text"]["text"]: each | {"block_id": row["block_id"]} for row in rows for each in row["elements"]
    }


async def until(find):
    with anyio.fail_after(60):
        while not (found := find()):
            await anyio.sleep(0.02)
    return found


class Slack:
    """A user's id is their name, and their address is that name at example.com."""

    def __init__(self):
        self.messages, self.private, self.sockets, self.acknowledged = {}, [], [], set()
        self.calls, self.busy = Counter(), 0
        self.organisation = None
        """The id of the Enterprise Grid organisation that the workspace is in."""
        self.errors = {}
        """The error that each of these methods replies with. A reply in a thread is `reply`."""
        self.failing_handshakes, self._tickets = 0, set()
        self._numbers = itertools.count(1)

    @property
    def settings(self):
        tokens = {"slack_bot_token": "xoxb-test", "slack_app_token": "xapp-test"}
        return tokens | {"slack_channel": "#approvals", "slack_api_url": f"{self.url}/api"}

    async def message(self, id, having=""):
        def find():
            return next(
                (m for m in self.messages.values() if id in json.dumps(m) and having in words(m)), None
            )

        return dict(await until(find))

    async def told(self, user):
        """The next thing that this user is told in private."""
        found = await until(lambda: next((each for each in self.private if each["user"] == user), None))
        self.private.remove(found)
        return words(found)

    async def click(self, message, label, user, comment=None):
        await until(lambda: self.sockets)
        number = next(self._numbers)
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "container": {"channel_id": "C1", "message_ts": message["ts"]},
            "actions": [buttons(message)[label]],
            "state": {"values": {"comment": {"comment": {"value": comment}}}},
        }
        envelope = {"type": "interactive", "envelope_id": f"e{number}", "payload": payload}
        await self.sockets[number % len(self.sockets)].send_json(envelope)
        await until(lambda: f"e{number}" in self.acknowledged)

    async def drop(self):
        while self.sockets:
            self.sockets.pop().transport.abort()

    async def refresh(self):
        """Slack asks for a new connection every few hours."""
        await (
            (await until(lambda: self.sockets))
            .pop()
            .send_json({"type": "disconnect", "reason": "refresh_requested"})
        )

    async def _socket(self, request):
        """A URL serves for one handshake, whether or not that succeeds."""
        if request.query["ticket"] not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.query["ticket"])
        if self.failing_handshakes:
            self.failing_handshakes -= 1
            raise web.HTTPServiceUnavailable
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        socket.transport = request.transport
        self.sockets.append(socket)
        async for message in socket:
            self.acknowledged.add(message.json()["envelope_id"])
        self.sockets = [each for each in self.sockets if each is not socket]
        return socket

    async def _call(self, request):
        method = request.match_info["method"]
        self.calls[method] += 1
        given = await request.json() if request.content_type == "application/json" else dict(request.query)
        if method == "chat.postMessage" and self.busy:
            self.busy -= 1
            return web.json_response(
                {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"}
            )
        token = "xapp-test" if method == "apps.connections.open" else "xoxb-test"
        reply = (
            self._reply(method, given)
            if request.headers["authorization"] == f"Bearer {token}"
            else "invalid_auth"
        )
        body = {"ok": False, "error": reply} if isinstance(reply, str) else {"ok": True, **reply}
        return web.json_response(
            body, headers={"x-oauth-scopes": ",".join(MANIFEST["oauth_config"]["scopes"]["bot"])}
        )

    def _reply(self, method, given):
        found = list(texts(given.get("blocks")))
        if len(given.get("blocks", ())) > 50 or any(not 0 < len(text) <= 3000 for _, text in found):
            return "invalid_blocks"
        if error := self.errors.get("reply" if "thread_ts" in given else method):
            return error
        match method:
            case "apps.connections.open":
                self._tickets.add(ticket := f"ticket{next(self._numbers)}")
                return {"url": f"{self.url.replace('http', 'ws')}/socket?ticket={ticket}"}
            case "auth.test":
                return {"team_id": "T1"} | ({"enterprise_id": self.organisation} if self.organisation else {})
            case "users.info":
                profile = {"email": f"{given['user'].title()}@example.com"}
                return {"user": {"team_id": "T1", "profile": profile} | ODD.get(given["user"], {})}
            case "users.lookupByEmail":
                return {"user": {"id": given["email"].partition("@")[0]}}
            case "chat.postMessage":
                ts = f"{next(self._numbers)}.0"
                self.messages[ts] = given | {"ts": ts}
                return {"channel": "C1", "ts": ts}
            case "chat.update":
                self.messages[given["ts"]] |= given
            case "chat.postEphemeral":
                self.private.append(given)
        return {}


@asynccontextmanager
async def slack():
    made, app = Slack(), web.Application()
    app.add_routes([web.get("/socket", made._socket), web.route("*", "/api/{method}", made._call)])
    runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        made.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield made
    finally:
        await runner.cleanup()
