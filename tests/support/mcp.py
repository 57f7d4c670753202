"""Hosts for tests: the SDK's real client, in each revision, in this process or on a real `pausemesh mcp`."""

import json
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client._memory import InMemoryTransport
from mcp.client.stdio import stdio_client
from mcp.server import Server

OLDER = ("2025-06-18", "2025-11-25")
MODERN = "2026-07-28"
REVISIONS = (*OLDER, MODERN)


def command(prelude=""):
    """`pausemesh mcp`, after `prelude` has run in the same process."""
    return [sys.executable, "-c", f"{prelude}\nfrom pausemesh.cli import main\nmain()", "mcp"]


@asynccontextmanager
async def connect(server, revision=MODERN, *, person=None, name="test-host", **options):
    """A client of `server`: a `Server` or a transport. It has forms only with a `person`."""

    async def offer_revision(message, call_next):
        if message.method == "initialize":
            message = replace(message, params={**message.params, "protocolVersion": revision})
        return await call_next(message)

    async with Client(
        InMemoryTransport(server) if isinstance(server, Server) else server,
        mode="legacy" if revision in OLDER else "auto",
        middleware=[offer_revision],
        elicitation_callback=person,
        client_info=types.Implementation(name=name, version="1"),
        **options,
    ) as client:
        assert client.protocol_version == revision
        yield client


@asynccontextmanager
async def spawn(home, revision=MODERN, *, prelude="", **options):
    """A client of a new process. Its standard error goes to `home/stderr`, and its id to `home/pid`."""
    home.mkdir(exist_ok=True)
    note_pid = (
        f"import os, pathlib; pathlib.Path({str(home / 'pid')!r}).write_text(str(os.getpid()), 'ascii')\n"
    )
    program, *args = command(note_pid + prelude)
    parameters = StdioServerParameters(
        command=program, args=args, env={"PAUSEMESH_HOME": str(home), "PAUSEMESH_OPEN_BROWSER": "false"}
    )
    with (home / "stderr").open("a", encoding="utf-8") as stderr:
        async with connect(stdio_client(parameters, errlog=stderr), revision, **options) as client:
            yield client


class Person:
    """Gives each reply in turn, and keeps the forms that were shown. A dict is a filled-in form."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.forms = []

    async def __call__(self, context, form):
        self.forms.append(form)
        reply = self.replies.pop(0)
        if callable(reply):
            reply = await reply()
        if isinstance(reply, dict):
            return accept(reply)
        return types.ElicitResult(action=reply) if isinstance(reply, str) else reply


def accept(content):
    return types.ElicitResult(action="accept", content=content)


def body(result):
    """A result's content, which must be the same as text and as structure."""
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.structured_content
    return body(result)


async def refusal(client, tool, code, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.structured_content
    assert body(result)["error"]["code"] == code, result.structured_content
    return body(result)
