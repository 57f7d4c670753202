"""Relays messages between a host and an MCP server, and holds back each tool call until it has been judged.

Two loops run side by side, one reading from the host and one from the server. Nearly every line is passed on
unchanged. The exception is `tools/call`, which goes to a `CallHandler` (the `Guard` of `serving.py`). A call
that is plainly allowed is forwarded at once. Any other gets a task of its own, in which the handler forwards
it, refuses it or asks a person, while other messages keep flowing.

The relay also sends requests of its own: to the server, to list its tools, and to the host, to show a form.
Their ids have a random prefix, so that their replies are recognised and never passed on.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol

import anyio
import anyio.abc

from ...adapters.json_lines import Oversized, id_in, is_reply, split
from ...server.mcp.pipes import Pipes
from ..json_data import dict_at, list_at
from . import messages
from .messages import CAPABILITIES, CLIENT, REVISION, Id, Message, RejectedMessage, encode, is_id, pick

log = logging.getLogger("pausemesh.guard")

_SERVER_ENDED = "The server ended before it replied. The call may have run, in whole or in part."
_CRASHED = "The guard failed unexpectedly. Tell the user to run `pausemesh doctor`."
_LISTING_SECONDS = 20
_JUDGING_SECONDS = 5
_GRACE_SECONDS = 2
_REPORTING_SECONDS = 5
# From revision 2026-07-28, a server announces changes to its tools only if the host subscribes. Instead it
# says how long the list may be cached, and this is the least that we take.
_MIN_CACHE_SECONDS = 5

_ReplyHandler = Callable[[Message], Coroutine[Any, Any, None]]
_Amendment = Callable[[Message], None]


class ToolListing:
    """The server's tools, cached until the server says that they have changed or their time is up."""

    def __init__(self) -> None:
        self._listed: dict[str, Message] = {}
        self._fresh_until = -math.inf
        self._changes = 0

    def invalidate(self) -> None:
        self._fresh_until = -math.inf
        self._changes += 1

    def knows(self, name: str) -> bool:
        return name in self._listed and time.monotonic() < self._fresh_until

    def named(self, name: str) -> Message:
        """The tool's listing. Empty if the server does not list it."""
        return self._listed.get(name, {})

    def is_read_only(self, name: str) -> bool:
        return dict_at(self.named(name), "annotations").get("readOnlyHint") is True

    async def refresh(self, list_page: Callable[[Message], Awaitable[Message]]) -> None:
        """If the listing does not arrive in time, no tool has hints, so each counts as one that writes."""
        listed: dict[str, Message] = {}
        ttl = 0.0
        with anyio.move_on_after(_LISTING_SECONDS):
            while True:
                changes = self._changes
                found = await _list_all_pages(list_page)
                if changes == self._changes:
                    listed, ttl = found
                    break
        self._listed, self._fresh_until = listed, time.monotonic() + ttl


async def _list_all_pages(
    list_page: Callable[[Message], Awaitable[Message]],
) -> tuple[dict[str, Message], float]:
    """The tools by name, and for how many seconds they may be cached."""
    listed: dict[str, Message] = {}
    ttl, params, followed = math.inf, Message(), list[Any]()
    while True:
        page = dict_at(await list_page(params), "result")
        for tool in map(dict_at, list_at(page, "tools")):
            if isinstance(name := tool.get("name"), str):
                listed[name] = tool if listed.get(name, tool) == tool else {}
        if isinstance(milliseconds := page.get("ttlMs"), int | float):
            ttl = min(ttl, max(milliseconds / 1000, _MIN_CACHE_SECONDS))
        # An empty string is a valid cursor. A server that means "no more" by it will repeat it.
        if (cursor := page.get("nextCursor")) is None or cursor in followed:
            return listed, ttl
        followed.append(cursor)
        params = {"cursor": cursor}


class Upstream(Protocol):
    """The guarded server, which is a child process or a URL."""

    def lines(self) -> AsyncIterator[bytes | Oversized]:
        """Yield the server's messages until it ends."""
        ...

    async def send(self, line: bytes, message: Message, tool: Message) -> None:
        """`tool` is the listing of the tool that is called, if any. Raises `OSError` or `RejectedMessage`."""
        ...

    async def end(self, grace: float) -> None:
        """Gives the server `grace` seconds to finish what it has been sent."""
        ...


@dataclass(eq=False)
class RelayedCall:
    """A host's `tools/call`, from its arrival until it has been forwarded or answered."""

    id: Id
    params: Message
    line: bytes
    initialize_params: Message
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    is_gated: bool = False
    """Whether it needs a person's approval."""
    log_id: str | None = None
    is_sent: bool = False
    is_answered: bool = False
    progress_sent: int = 0
    """How many progress notifications the guard has sent. The server's own figures are added to this."""

    @property
    def name(self) -> str:
        return self.params["name"]

    @property
    def arguments(self) -> Message:
        return dict_at(self.params, "arguments")

    @property
    def token(self) -> Id | None:
        token = dict_at(self.params, "_meta").get("progressToken")
        return token if is_id(token) else None

    @property
    def request_meta(self) -> Message:
        """What replaces `initialize` in each request from revision 2026-07-28. Empty in earlier revisions."""
        meta = dict_at(self.params, "_meta")
        return pick(meta, REVISION, CLIENT, CAPABILITIES) if REVISION in meta else {}

    @property
    def revision(self) -> str:
        return str(self.request_meta.get(REVISION) or self.initialize_params.get("protocolVersion", ""))

    @property
    def client(self) -> str | None:
        name = dict_at(self.request_meta.get(CLIENT) or self.initialize_params.get("clientInfo")).get("name")
        return name[:200] if isinstance(name, str) and name.isprintable() else None

    @property
    def capabilities(self) -> Message:
        if self.request_meta:
            return dict_at(self.request_meta, CAPABILITIES)
        return dict_at(self.initialize_params, "capabilities")


class CallHandler(Protocol):
    def is_allowed_now(self, call: RelayedCall) -> bool:
        """Whether the call is known to be allowed, without waiting for anything."""
        ...

    async def handle(self, call: RelayedCall) -> None:
        """Forward the call or answer it. This is cancelled if the host cancels the call."""
        ...


class Relay:
    def __init__(self, host: Pipes, upstream: Upstream, group: anyio.abc.TaskGroup) -> None:
        self._host, self._upstream = host, upstream
        self.group = group
        self.tools = ToolListing()
        self.host_has_left = False
        self._initialize_params: Message = {}
        self._initialize_id: Id | None = None
        self._calls: dict[Id, RelayedCall] = {}
        self._awaited: dict[Id, asyncio.Future[Message]] = {}
        """The requests whose replies go to the guard, and not straight to the host."""
        self._prompts: dict[Id, _ReplyHandler] = {}
        self._task_amendments: dict[str, _Amendment] = {}
        self._reply_amendments: dict[Id, _Amendment] = {}
        self._id_prefix, self._numbers = f"pausemesh-{secrets.token_hex(4)}-", count(1)
        self._server_has_ended = False

    async def run(self, guard: CallHandler) -> None:
        """Relay until the server ends. When the host leaves, the server is made to end."""
        self.group.start_soon(self._read_host, guard)
        async for line in self._upstream.lines():
            await self._from_server(line)
        self._server_has_ended = True
        self._cancel_calls(lambda call: not call.is_sent)
        for id, reply in self._awaited.items():
            if not reply.done():
                reply.set_result(messages.error(id, messages.INTERNAL_ERROR, _SERVER_ENDED))
        await self._wait_until(lambda: not self._calls, _REPORTING_SECONDS)

    def shut_down(self, grace: float = 0) -> None:
        """End the server, as the host has left. Calls that wait for a person are dropped and never run."""

        async def end() -> None:
            # A script may close its output right after its last request, and still expect the reply.
            await self._wait_until(
                lambda: all(call.is_gated for call in self._calls.values()), grace and _JUDGING_SECONDS
            )
            await self._upstream.end(grace)
            await anyio.sleep(_REPORTING_SECONDS)
            self.group.cancel_scope.cancel()  # The host has stopped reading what we write.

        self.host_has_left = True
        self._cancel_calls(lambda call: call.is_gated and not call.is_sent)
        self.group.start_soon(end)

    def _cancel_calls(self, which: Callable[[RelayedCall], bool]) -> None:
        for call in filter(which, self._calls.values()):
            call.scope.cancel()

    async def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while not condition():  # noqa: ASYNC110 - once, at the end
                await anyio.sleep(0.01)

    async def _read_host(self, guard: CallHandler) -> None:
        async for got in split(self._host.read, messages.MAX_LINE_BYTES):
            line = got.edges if isinstance(got, Oversized) else got
            try:
                if isinstance(got, Oversized):
                    raise RejectedMessage(messages.INVALID_REQUEST, messages.TOO_LONG)
                # To JSON a carriage return is a space, but some servers would begin a new message there.
                await self._from_host(line.rstrip(b"\r").replace(b"\r", b" "), guard)
            except RejectedMessage as problem:
                log.warning("a line from the host was refused", extra={"facts": {"code": problem.code}})
                error = messages.error(id_in(line), problem.code, str(problem))
                if not is_reply(line):
                    await self.to_host(error)
                elif error["id"] is not None:
                    await self._from_host(encode(error), guard)
        self.shut_down(_GRACE_SECONDS)

    async def _from_host(self, line: bytes, guard: CallHandler) -> None:
        message = messages.from_host(line)
        id: Any = message.get("id")
        method, params = message.get("method"), dict_at(message, "params")
        if method is None:
            if self._is_ours(id):
                if handle := self._prompts.pop(id, None):
                    self.group.start_soon(handle, dict_at(message, "result"))
                return
        elif (other := self._calls.get(id)) and not other.is_answered:
            raise RejectedMessage(messages.INVALID_REQUEST, "This id belongs to an open call. Use a new one.")
        elif method == "tools/call":
            call = RelayedCall(id, params, line, self._initialize_params)
            # Calls reach the server in the order that they came, unless one waits for a person.
            if all(each.is_gated for each in self._calls.values()) and guard.is_allowed_now(call):
                await self.forward(call)
                return
            self._calls[id] = call
            self.group.start_soon(self._handle_call, call, guard)
            return
        elif method == "notifications/cancelled":
            if is_id(meant := params.get("requestId", "")) and (call := self._calls.get(meant)):
                call.scope.cancel()
                if not call.is_sent:
                    return
        elif method == "initialize":
            self._initialize_params, self._initialize_id = params, id
            self.tools.invalidate()
        elif method == "tools/list":
            self.tools.invalidate()
        elif method in ("tasks/get", "tasks/result") and (
            amend := self._task_amendments.get(str(params.get("taskId")))
        ):
            # The reply to `tasks/get` has the tool's reply nested inside the task.
            inner = method == "tasks/get"
            self._reply_amendments[id] = (lambda reply: amend(dict_at(reply, "result"))) if inner else amend
        await self._to_server(line, message)

    async def _handle_call(self, call: RelayedCall, guard: CallHandler) -> None:
        try:
            with call.scope:
                await guard.handle(call)
        except RejectedMessage as problem:
            await self.answer(call, messages.error(call.id, problem.code, str(problem)))
        except Exception:
            log.exception("a tool call failed")
            await self.refuse(call, f"{'It may have run.' if call.is_sent else 'Not run.'} {_CRASHED}")
        finally:
            if self._calls.get(call.id) is call:
                del self._calls[call.id]

    async def _from_server(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            if not is_reply(line.edges):
                return
            line = encode(messages.error(id_in(line.edges), messages.INTERNAL_ERROR, messages.TOO_LONG))
        message = messages.from_server(line)
        id: Any = message.get("id")
        method = message.get("method")
        if method is None and is_id(id):
            if (reply := self._awaited.get(id)) is not None and not reply.done():
                reply.set_result(message)
                return
            if self._is_ours(id):
                return
            if amend := self._reply_amendments.pop(id, None):
                amend(message)
                line = encode(message)
            if id == self._initialize_id and (agreed := dict_at(message, "result").get("protocolVersion")):
                self._initialize_params["protocolVersion"], self._initialize_id = agreed, None
        elif method == "notifications/tools/list_changed":
            self.tools.invalidate()
        elif method == "notifications/progress":
            line = self._shift_progress(message) or line
        await self._write(line)

    def _shift_progress(self, message: Message) -> bytes | None:
        """Progress must only increase, so add the guard's own count to the server's figures."""
        params = dict_at(message, "params")
        for call in self._calls.values():
            if call.progress_sent and call.token == params.get("progressToken"):
                for name in ("progress", "total"):
                    if isinstance(params.get(name), int | float):
                        params[name] += call.progress_sent
                return encode(message)
        return None

    def _is_ours(self, id: object) -> bool:
        return isinstance(id, str) and id.startswith(self._id_prefix)

    async def _write(self, line: bytes) -> None:
        try:
            await self._host.write(line + b"\n")
        except OSError:
            if not self.host_has_left:
                self.shut_down()

    async def _to_server(self, line: bytes, message: Message, tool: Message | None = None) -> None:
        with suppress(OSError):  # If the server has ended, `run` finds out from `lines`.
            await self._upstream.send(line, message, tool or {})

    async def to_host(self, message: Message) -> None:
        await self._write(encode(message))

    async def forward(self, call: RelayedCall) -> None:
        """Send the call to the server as it came. The reply goes straight to the host."""
        call.is_sent = True
        message = {"id": call.id, "method": "tools/call", "params": call.params}
        await self._to_server(call.line, message, self.tools.named(call.name))

    async def run_call(self, call: RelayedCall, params: Message) -> Message:
        """Send the call with these `params`, and return the reply instead of passing it to the host."""
        call.is_sent = True
        message = {"id": call.id, "method": "tools/call", "params": params}
        return await self._request(message, self.tools.named(call.name))

    async def ask_server(self, call: RelayedCall, method: str, params: Message) -> Message:
        """Send the server a request of the guard's own, in the same protocol revision as `call`."""
        meta = {"_meta": call.request_meta} if call.request_meta else {}
        id = f"{self._id_prefix}{next(self._numbers)}"
        return await self._request({"id": id, "method": method, "params": params | meta})

    async def _request(self, message: Message, tool: Message | None = None) -> Message:
        if self._server_has_ended:
            return messages.error(message["id"], messages.INTERNAL_ERROR, _SERVER_ENDED)
        reply = self._awaited[message["id"]] = asyncio.get_running_loop().create_future()
        try:
            await self._to_server(encode(message), message, tool)
            return await reply
        finally:
            self._awaited.pop(message["id"], None)

    def amend_task(self, id: object, amend: _Amendment) -> None:
        """Apply `amend` to the tool's reply whenever the host fetches the result of this task."""
        self._task_amendments[str(id)] = amend

    async def cancel_at_server(self, call: RelayedCall) -> None:
        message = messages.cancellation(call.id)
        await self._to_server(encode(message), message)

    async def prompt(self, request: Message, handle: _ReplyHandler) -> Id:
        """Send the host a request of the guard's own. `handle` is called with the result when it comes."""
        id = f"{self._id_prefix}{next(self._numbers)}"
        self._prompts[id] = handle
        await self.to_host({"id": id, **request})
        return id

    async def withdraw_prompt(self, id: Id) -> None:
        """Some hosts leave a cancelled prompt on the screen, so a later answer to it is still handled."""
        if id in self._prompts:
            await self.to_host(messages.cancellation(id))

    async def send_progress(self, call: RelayedCall, text: str) -> None:
        if call.token is not None:
            params = {"progressToken": call.token, "progress": call.progress_sent, "message": text}
            call.progress_sent += 1
            await self.to_host({"method": "notifications/progress", "params": params})

    async def answer(self, call: RelayedCall, reply: Message) -> None:
        """Reply to the call, unless it has a reply already or the host has cancelled it."""
        if not (call.is_answered or call.scope.cancel_called):
            call.is_answered = True
            await self.to_host(reply | {"id": call.id})

    async def refuse(self, call: RelayedCall, text: str) -> None:
        """Reply with text only, because hosts check any `structuredContent` against the tool's schema."""
        if "task" in call.params and not call.request_meta:  # This host accepts only a task or an error.
            await self.answer(call, messages.error(call.id, messages.INVALID_REQUEST, text))
            return
        result: Message = {"content": [{"type": "text", "text": text}], "isError": True}
        await self.answer(
            call, {"result": result | ({"resultType": "complete"} if call.request_meta else {})}
        )
