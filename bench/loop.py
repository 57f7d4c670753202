"""The longest that one request within the limits holds the event loop of `pausemesh serve`.

Run `python bench/loop.py [WORD]` for the cases that have the word in their name. A timer asks for a turn each
millisecond. A hold is the length of one turn, or the whole process's processor time during it if that is
less. So it counts another thread that keeps the interpreter's lock, but not another program. One small
request first loads each surface. Each round has a new server. It exits with 1 if a median is over 100 ms.
"""

import argparse
import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
from measuring import machine, report

from pausemesh.core import Caller, Continuations, Limits
from pausemesh.core.identity import keys
from pausemesh.store import open_store

MEGABYTE = "x" * 1_000_000
HIDDEN = "\u202e<" * 240_000
VALUES = Limits().max_json_values - 100
DENSE = {
    "numbers": [0.5] * VALUES,
    "lists": [[] for _ in range(VALUES)],
    "members": {f"{n:x}": 0 for n in range(VALUES)},
    "rows": [{"name": f"item {n}", "price": n} for n in range(VALUES // 3)],
}
ACCEPT = {"Accept": "application/json, text/event-stream"}
CASES = []


def serve():
    """The real command, which answers each line on its input with the longest turn since the last."""
    turns, run_once = [0.0], asyncio.BaseEventLoop._run_once

    def timed(loop):
        timer = loop.call_later(0.001, int)
        began, used = time.perf_counter(), time.process_time()
        run_once(loop)
        turns[0] = max(turns[0], min(time.perf_counter() - began, time.process_time() - used))
        timer.cancel()

    def answer():
        while os.read(0, 1):
            longest, turns[0] = turns[0], 0.0
            print(longest, flush=True)

    asyncio.BaseEventLoop._run_once = timed
    threading.Thread(target=answer, daemon=True).start()
    sys.argv[1:] = ["serve", "--port", "0"]
    runpy.run_module("pausemesh.server", run_name="__main__")


class Server:
    def __init__(self, process, http, path):
        self.process, self.http, self.path = process, http, path
        self.bot, self.ops = (
            self.in_store(lambda store, each=each: keys.add(store, *each))[1]
            for each in (("bot", "agent"), ("ops", "approver"))
        )
        http.post("/inbox/sign-in", data={"csrf": self.csrf("/inbox/sign-in"), "key": self.ops})
        self.holds = {}

    def in_store(self, work):
        async def run():
            async with open_store(self.path) as store:
                return await work(store)

        return asyncio.run(run())

    def fill(self, count, each):
        """Past the server, whose limits for each key would slow it."""

        async def work(store):
            agent, numbers = Continuations(store, Caller("bot", "agent")), iter(range(count))

            async def caller():
                return [await each(agent, number) for number in numbers]

            return [made for some in await asyncio.gather(*(caller() for _ in range(50))) for made in some]

        return self.in_store(work)

    def longest(self):
        self.http.get("/healthz")  # The turn that sent the last reply has then ended.
        print(file=self.process.stdin, flush=True)
        return 1000 * float(self.process.stdout.readline())

    def hold(self, name, send, *arguments, **named):
        self.longest()
        response = send(*arguments, **named)
        assert response.status_code < 500, response.text[:300]
        refused = re.search(r"TOO_LARGE|INVALID_[A-Z]+|NOT_[A-Z]+|BUSY|\"error\"", response.text[:2000])
        label = f"{name} ({'refused' if refused else f'{len(response.content) / 1000:,.0f} KB'})"
        self.holds[name] = label, self.longest()
        return response

    def send(self, path, body=None, key=None, headers=None):
        headers = {"Authorization": f"Bearer {key or self.bot}", **ACCEPT, **(headers or {})}
        if body is None:
            return self.http.get(path, headers=headers)
        content = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
        return self.http.post(path, content=content, headers=headers | {"Content-Type": "application/json"})

    def rest(self, path="", body=None, key=None):
        return self.send(f"/v1/continuations{path}", body, key)

    def pause(self, **given):
        return self.rest("", {"message": "Go?", **given})

    def answer(self, id, answer):
        return self.rest(f"/{id}/resume", {"answer": answer}, self.ops)

    def a2a(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.send("/a2a", body, headers={"A2A-Version": "1.0"})

    def a2a_send(self, part, **more):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [part], **more}
        return self.a2a("SendMessage", message=message)

    def mcp(self, method, **params):
        version = "2026-07-28"
        meta = {"protocolVersion": version, "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
        headers = {"MCP-Protocol-Version": version, "Mcp-Method": method}
        headers["Mcp-Name"] = params.get("name") or params["uri"]
        return self.send(
            "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, None, headers
        )

    def older_mcp(self, method, **params):
        """In a session of 2025-11-25, whose replies come as a stream."""
        headers = {"MCP-Protocol-Version": "2025-11-25"}
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "b", "version": "1"},
        }
        opened = self.send("/mcp", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        headers["Mcp-Session-Id"] = opened.headers["mcp-session-id"]
        self.send("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, None, headers)
        return self.send(
            "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, None, headers
        )

    def tool(self, name, **arguments):
        return self.mcp("tools/call", name=name, arguments=arguments)

    def ag_ui(self, thread, **more):
        return self.send("/ag-ui", {"threadId": thread, "runId": "run", "messages": [], **more})

    def csrf(self, path):
        return re.search(r'name="csrf" value="([^"]+)"', self.http.get(path).text)[1]

    def read_everywhere(self, name, id):
        self.hold(f"{name}: REST get", self.rest, f"/{id}")
        self.hold(f"{name}: REST history", self.rest, f"/{id}/events")
        for protocol in ("mcp", "a2a", "ag-ui"):
            self.hold(f"{name}: {protocol} projection", self.rest, f"/{id}/projections/{protocol}")
        self.hold(f"{name}: MCP wait", self.tool, "wait", id=id, seconds=0)
        wait = {"name": "wait", "arguments": {"id": id, "seconds": 0}}
        self.hold(f"{name}: older MCP wait", lambda: self.older_mcp("tools/call", **wait))
        self.hold(f"{name}: MCP history", self.mcp, "resources/read", uri=history_of(id))
        self.hold(f"{name}: A2A GetTask", self.a2a, "GetTask", id=id)
        self.hold(f"{name}: inbox page", self.http.get, f"/inbox/{id}")

    def list_everywhere(self, name, thread):
        self.hold(f"{name}: REST list", self.rest, f"?thread={thread}&limit=500")
        self.hold(f"{name}: REST full list", self.rest, f"?thread={thread}&limit=500&full=true")
        self.hold(f"{name}: MCP list", self.tool, "list", thread=thread, limit=500)
        self.hold(f"{name}: A2A ListTasks", self.a2a, "ListTasks", contextId=thread, pageSize=100)
        self.hold(f"{name}: AG-UI run", self.ag_ui, thread)
        self.hold(f"{name}: inbox list", self.http.get, f"/inbox?thread={thread}&show=pending")


def reordered(value):
    if isinstance(value, dict):
        return {name: reordered(value[name]) for name in reversed(value)}
    return list(map(reordered, value)) if isinstance(value, list) else value


def history_of(id):
    return f"pausemesh://continuations/{id}/history"


def case(function):
    CASES.append(function)


@case
def schemas(server):
    huge = [2**63 + n for n in range(4000)]
    fields = {f"f{n}": {"type": "string", "minLength": n} for n in range(3900)}
    row = {"type": "object", "properties": {"name": {"type": "string"}, "price": {"type": "integer"}}}
    for name, schema, answer in (
        ("unique huge integers", {"uniqueItems": True}, huge),
        ("unique huge floats", {"uniqueItems": True}, [1e300 * (1 + n / 1e6) for n in range(20_000)]),
        ("fewer huge floats", {"uniqueItems": True}, [1e300 * (1 + n / 1e6) for n in range(2300)]),
        ("unique rows", {"uniqueItems": True}, DENSE["rows"]),
        ("a 60 KB pattern", {"pattern": "(a|b)" * 12_000}, "a"),
        ("a 15 KB pattern", {"pattern": "(a|b)" * 3000}, "a"),
        ("64 wide patterns", {"allOf": [{"pattern": rf"^\p{{L}}{{30}}{n}"} for n in range(64)]}, "a"),
        ("3 wide patterns", {"allOf": [{"pattern": rf"^\p{{L}}{{33}}{n}"} for n in range(3)]}, "a"),
        ("3,900 fields", {"properties": fields}, dict.fromkeys(fields, "")),
        ("a long enum", {"items": {"enum": list(range(VALUES))}}, [VALUES - 1] * 70),
        ("rows", {"items": row}, DENSE["rows"]),
        ("wrong numbers", {"items": {"type": "string"}}, DENSE["numbers"]),
        ("tiny floats", {"items": {"enum": [n + 0.5 for n in range(20)]}}, [1e-300] * 100),
        ("multiples", {"items": {"multipleOf": 1e-300}}, [1e300] * 19_000),
    ):
        if id := server.hold(f"{name}: pause", server.pause, schema=schema).json().get("id"):
            server.hold(f"{name}: inbox form", server.http.get, f"/inbox/{id}")
            server.hold(f"{name}: answer", server.answer, id, answer)
    choices = [f"{n:x}" for n in range(VALUES)]
    id = server.hold("choices: pause", server.pause, choices=choices).json()["id"]
    server.read_everywhere("choices", id)


@case
def values(server):
    deep = json.loads("[" * 58 + json.dumps([0] * 40_000) + "]" * 58)
    shapes = {name: {"a": value} for name, value in DENSE.items()}
    shapes |= {"arguments": DENSE["members"], "deep": {"a": deep}, "hidden": {"a": HIDDEN}}
    for name, arguments in shapes.items():
        given = {"message": "Go?", "action": {"name": "run", "arguments": arguments}, "thread": name}
        id = server.hold(f"{name}: REST pause", server.pause, **given, idempotency_key=name).json()["id"]
        server.read_everywhere(name, id)
        server.hold(f"{name}: AG-UI run", server.ag_ui, name)
        server.hold(f"{name}: AG-UI state", server.ag_ui, "none", state=arguments)
        server.hold(f"{name}: edit", server.answer, id, {"approved": True, "arguments": arguments})
        # In another order, which is the slow way to be the same.
        action = {"name": "run", "arguments": reordered(arguments)}
        claim = server.hold(f"{name}: claim", server.rest, f"/{id}/claim", {"action": action})
        done = {"claim": claim.json()["claim"], "outcome": "done", "result": arguments}
        server.hold(f"{name}: report", server.rest, f"/{id}/report", done)
        server.hold(f"{name}: MCP pause", server.tool, "pause", **given)
        part = {
            "text": json.dumps(given, separators=(",", ":"), ensure_ascii=False),
            "mediaType": "application/json",
        }
        server.hold(f"{name}: A2A send", server.a2a_send, part)
    server.hold("too many values: REST pause", server.pause, metadata={"a": [[]] * 340_000})
    server.hold(
        "too many values: MCP pause", server.tool, "pause", message="Go?", metadata={"a": [[]] * 340_000}
    )
    server.hold(
        "a full data part: A2A send",
        server.a2a_send,
        {"data": {"message": "Go?", "metadata": {"a": [[]] * 3900}}},
    )
    server.hold("too many values: A2A send", server.a2a_send, {"data": {"a": [[]] * 340_000}})
    messages = [{"id": f"{n:x}", "role": "user", "content": ""} for n in range(VALUES // 4)]
    server.hold("messages: AG-UI run", server.ag_ui, "none", messages=messages)


@case
def fullest(server):
    """As much as one continuation holds: two parts with the most values, or three with the most bytes."""
    for name, value in (DENSE | {"text": MEGABYTE, "hidden": HIDDEN}).items():
        name, value = f"fullest, {name}", {"a": value}
        id = server.pause(action={"name": "run"}, metadata=value, thread=name).json()["id"]
        edit = {"arguments": value} if isinstance(value["a"], str) else {}
        server.hold(f"{name}: answer", server.answer, id, {"approved": True, **edit})
        claim = server.hold(f"{name}: claim", server.rest, f"/{id}/claim", {}).json()["claim"]
        done = {"claim": claim, "outcome": "done", "result": value}
        server.hold(f"{name}: report", server.rest, f"/{id}/report", done)
        server.read_everywhere(name, id)


@case
def pages(server):
    server.fill(120, lambda agent, _: agent.pause("Go?", note=MEGABYTE, thread="large"))
    server.list_everywhere("120 of 1 MB", "large")
    server.fill(20, lambda agent, _: agent.pause("Go?", metadata={"a": DENSE["lists"]}, thread="dense"))
    server.list_everywhere("20 dense", "dense")


@case
def logs(server):
    for name, count, result in (("120 reports of 1 MB", 120, MEGABYTE), ("9,900 reports", 9900, "x")):
        id = server.pause(action={"name": "run"}).json()["id"]
        server.answer(id, {"approved": True})
        claim = server.rest(f"/{id}/claim", {}).json()["claim"]

        async def work(store, count=count, result=result, id=id, claim=claim):
            agent = Continuations(store, Caller("bot", "agent"))
            for _ in range(count):
                await agent.report(id, claim=claim, outcome="progress", result=result)

        server.in_store(work)
        server.read_everywhere(name, id)


@case
def many(server):
    server.fill(8000, lambda agent, _: agent.pause("Go?", thread="many"))
    since = datetime.now(UTC).isoformat()
    server.fill(49, lambda agent, _: agent.pause("Go?"))
    server.hold("49 new among 8,000: A2A ListTasks", server.a2a, "ListTasks", statusTimestampAfter=since)
    server.list_everywhere("8,000", "many")
    shown = json.loads(server.ag_ui("many").text.rstrip().rpartition("data: ")[2])["outcome"]["interrupts"]
    resume = [{"interruptId": each["id"], "status": "cancelled"} for each in shown]
    server.hold(f"AG-UI batch of {len(resume):,}", server.ag_ui, "many", resume=resume)


def warm_up(server):
    """Imports and templates load at their first use, once in a server's life."""
    id = server.pause(schema={"type": "string"}).json()["id"]
    for path in ("/inbox", f"/inbox/{id}"):
        server.http.get(path)
    server.tool("list")


@contextmanager
def started():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PAUSEMESH_")}
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env=environment | {"PAUSEMESH_HOME": home, "PAUSEMESH_LOG_LEVEL": "warning"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as process,
    ):
        try:
            url = re.search(r"http://[^\s\"]+", process.stdout.readline())[0]
            print(file=process.stdin, flush=True)
            while not re.fullmatch(r"[0-9.e-]+\n", process.stdout.readline()):
                pass
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
                yield Server(process, http, Path(home).resolve() / "pausemesh.db")
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    print(machine())
    met = []
    for each in CASES:
        if options.word in each.__name__:
            rounds = []
            for _ in range(options.rounds):
                with started() as server:
                    warm_up(server)
                    each(server)
                    rounds.append(server.holds)
            for name, (label, _) in rounds[0].items():
                met.append(report(f"{label:<58}", [holds[name][1] for holds in rounds], "ms", under=100))
    print(f"{sum(met)} of {len(met)} under 100 ms")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
