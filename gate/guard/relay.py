"""Relays messages between a host and a server, and holds each tool call until it has been judged."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol, cast

import anyio
import anyio.abc

from ...adapters.json_lines import Oversized, id_in, is_reply, split
from . import messages
from .messages import CAPABILITIES, CLIENT, REVISION, Id, Message, NotUnderstood, encode, is_id, table

_LISTING_SECONDS = 20
# From 2026-07-28 a server tells of changes only if the host subscribes, and says how long a list lasts.
_KEPT_AT_LEAST_SECONDS = 5


log = logging.getLogger("pausemesh.guard")

_ENDED = "The server ended before it replied. The call may have run, in whole or in part."
_CRASHED = "The guard failed unexpectedly. Tell the user to run `pausemesh doctor`."
_JUDGING_SECONDS = 5
_GRACE_SECONDS = 2
_REPORTING_SECONDS = 5

TakesReply = Callable[[Message], Coroutine[Any, Any, None]]
Amends = Callable[[Message], None]


class Tools:
    def __init__(self) -> None:
        self._listed: dict[str, Message] = {}
        self._fresh_until = -math.inf
        self._changes = 0

    def forget(self) -> None:
        self._fresh_until = -math.inf
        self._changes += 1

    def knows(self, name: str) -> bool:
        return name in self._listed and time.monotonic() < self._fresh_until

    def named(self, name: str) -> Message:
        """Empty if it is not listed."""
        return self._listed.get(name, {})

    def is_read_only(self, name: str) -> bool:
        return table(self.named(name), "annotations").get("readOnlyHint") is True

    async def refresh(self, list_page: Callable[[Message], Awaitable[Message]]) -> None:
        """A tool that cannot be listed in time has no hints, and so counts as one that writes."""
        listed: dict[str, Message] = {}
        lasts = 0.0
        with anyio.move_on_after(_LISTING_SECONDS):
            while True:
                changes = self._changes
                found = await _every_page(list_page)
                if changes == self._changes:
                    listed, lasts = found
                    break
        self._listed, self._fresh_until = listed, time.monotonic() + lasts


async def _every_page(list_page: Callable[[Message], Awaitable[Message]]) -> tuple[dict[str, Message], float]:
    """The tools by name, and for how many seconds that holds."""
    listed: dict[str, Message] = {}
    lasts, params, followed = math.inf, Message(), list[Any]()
    while True:
        page = table(await list_page(params), "result")
        tools: Any = page.get("tools")
        for tool in map(table, cast("list[Any]", tools) if isinstance(tools, list) else ()):
            if isinstance(name := tool.get("name"), str):
                listed[name] = tool if listed.get(name, tool) == tool else {}
        if isinstance(milliseconds := page.get("ttlMs"), int | float):
            lasts = min(lasts, max(milliseconds / 1000, _KEPT_AT_LEAST_SECONDS))
        # The empty string is a cursor like any other. A server that means "no more" by it repeats it.
        if (cursor := page.get("nextCursor")) is None or cursor in followed:
            return listed, lasts
        followed.append(cursor)
        params = {"cursor": cursor}


class HostStreams(Protocol):
    @property
    def read(self) -> Callable[[], Awaitable[bytes]]: ...
    @property
    def write(self) -> Callable[[bytes], Awaitable[None]]: ...


class Upstream(Protocol):
    def lines(self) -> AsyncIterator[bytes | Oversized]:
        """Until the server has ended."""
        ...

    async def send(self, line: bytes, message: Message, tool: Message) -> None:
        """`tool` is the listing of the one that is called, if any. Raises `OSError` or `NotUnderstood`."""
        ...

    async def end(self, grace: float) -> None:
        """Gives the server `grace` seconds to finish what it has been sent."""
        ...


@dataclass(eq=False)
class RelayedCall:
    """A host's `tools/call`, from its arrival until it is passed on for good, or answered."""

    id: Id
    params: Message
    line: bytes
    hello: Message
    """What the host said of itself in `initialize`."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    is_gated: bool = False
    is_sent: bool = False
    is_answered: bool = False
    beats: int = 0
    """How often we have told of progress. The server's own figures go on from there."""

    @property
    def name(self) -> str:
        return self.params["name"]

    @property
    def arguments(self) -> Message:
        return table(self.params, "arguments")

    @property
    def token(self) -> Id | None:
        token = table(self.params, "_meta").get("progressToken")
        return token if is_id(token) else None

    @property
    def envelope(self) -> Message:
        """What each request carries from 2026-07-28, where there is no `initialize`. Empty before that."""
        meta = table(self.params, "_meta")
        names = (REVISION, CLIENT, CAPABILITIES) if REVISION in meta else ()
        return {name: meta[name] for name in names if name in meta}

    @property
    def revision(self) -> str:
        return str(self.envelope.get(REVISION) or self.hello.get("protocolVersion", ""))

    @property
    def client(self) -> str | None:
        name = table(self.envelope.get(CLIENT) or self.hello.get("clientInfo")).get("name")
        return name[:200] if isinstance(name, str) and name.isprintable() else None

    @property
    def capabilities(self) -> Message:
        return table(self.envelope, CAPABILITIES) if self.envelope else table(self.hello, "capabilities")


class CallHandler(Protocol):
    def passes_at_once(self, call: RelayedCall) -> bool:
        """Whether it is allowed, as far as that can be told without waiting for anything."""
        ...

    async def take(self, call: RelayedCall) -> None:
        """Passes it on or answers it. It is cancelled if the host withdraws the call."""
        ...


class Relay:
    def __init__(self, host: HostStreams, upstream: Upstream, group: anyio.abc.TaskGroup) -> None:
        self._host, self._upstream = host, upstream
        self.group = group
        self.tools = Tools()
        self.host_has_left = False
        self._hello: Message = {}
        self._hello_id: Id | None = None
        self._calls: dict[Id, RelayedCall] = {}
        self._awaited: dict[Id, asyncio.Future[Message]] = {}
        """The server's replies that are for us."""
        self._prompts: dict[Id, TakesReply] = {}
        self._task_amendments: dict[str, Amends] = {}
        self._reply_amendments: dict[Id, Amends] = {}
        self._ours, self._numbers = f"pausemesh-{secrets.token_hex(4)}-", count(1)
        self._server_has_ended = False

    async def run(self, guard: CallHandler) -> None:
        """Until the server has ended, which it is made to when the host leaves."""
        self.group.start_soon(self._hear_host, guard)
        async for line in self._upstream.lines():
            await self._from_server(line)
        self._server_has_ended = True
        self._withdraw(lambda call: not call.is_sent)
        for id, reply in self._awaited.items():
            if not reply.done():
                reply.set_result(messages.error(id, messages.INTERNAL_ERROR, _ENDED))
        await self._until(lambda: not self._calls, _REPORTING_SECONDS)

    def leave(self, grace: float = 0) -> None:
        """Only a live caller runs anything, so what still waits for a person is dropped."""

        async def end() -> None:
            # A script may close its end right after its last request, and still wants the reply.
            await self._until(
                lambda: all(call.is_gated for call in self._calls.values()), grace and _JUDGING_SECONDS
            )
            await self._upstream.end(grace)
            await anyio.sleep(_REPORTING_SECONDS)
            self.group.cancel_scope.cancel()  # The host reads no more of what we write.

        self.host_has_left = True
        self._withdraw(lambda call: call.is_gated and not call.is_sent)
        self.group.start_soon(end)

    def _withdraw(self, which: Callable[[RelayedCall], bool]) -> None:
        for call in filter(which, self._calls.values()):
            call.scope.cancel()

    async def _until(self, holds: Callable[[], bool], seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while not holds():  # noqa: ASYNC110 - once, at the end
                await anyio.sleep(0.01)

    async def _hear_host(self, guard: CallHandler) -> None:
        async for got in split(self._host.read, messages.LONGEST_LINE):
            line = got.edges if isinstance(got, Oversized) else got
            try:
                if isinstance(got, Oversized):
                    raise NotUnderstood(messages.INVALID_REQUEST, messages.TOO_LONG)
                # Between JSON's tokens it is a space, but some servers would begin a new message there.
                await self._from_host(line.rstrip(b"\r").replace(b"\r", b" "), guard)
            except NotUnderstood as problem:
                log.warning("a line from the host was refused", extra={"facts": {"code": problem.code}})
                error = messages.error(id_in(line), problem.code, str(problem))
                if not is_reply(line):
                    await self.to_host(error)
                elif error["id"] is not None:
                    await self._from_host(encode(error), guard)
        self.leave(_GRACE_SECONDS)

    async def _from_host(self, line: bytes, guard: CallHandler) -> None:
        message = messages.from_host(line)
        id: Any = message.get("id")
        method, params = message.get("method"), table(message, "params")
        if method is None:
            if self._is_ours(id):
                if take := self._prompts.pop(id, None):
                    self.group.start_soon(take, table(message, "result"))
                return
        elif (other := self._calls.get(id)) and not other.is_answered:
            raise NotUnderstood(messages.INVALID_REQUEST, "This id belongs to an open call. Use a new one.")
        elif method == "tools/call":
            call = RelayedCall(id, params, line, self._hello)
            # Calls reach the server in the order that they came, unless one waits for a person.
            if all(each.is_gated for each in self._calls.values()) and guard.passes_at_once(call):
                await self.pass_on(call)
                return
            self._calls[id] = call
            self.group.start_soon(self._hand_over, call, guard)
            return
        elif method == "notifications/cancelled":
            if is_id(meant := params.get("requestId", "")) and (call := self._calls.get(meant)):
                call.scope.cancel()
                if not call.is_sent:
                    return
        elif method == "initialize":
            self._hello, self._hello_id = params, id
            self.tools.forget()
        elif method == "tools/list":
            self.tools.forget()
        elif method in ("tasks/get", "tasks/result") and (
            amend := self._task_amendments.get(str(params.get("taskId")))
        ):
            # `tasks/get` has the tool's reply inside the task, once there is one.
            inner = method == "tasks/get"
            self._reply_amendments[id] = (lambda reply: amend(table(reply, "result"))) if inner else amend
        await self._to_server(line, message)

    async def _hand_over(self, call: RelayedCall, guard: CallHandler) -> None:
        try:
            with call.scope:
                await guard.take(call)
        except NotUnderstood as problem:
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
            if id == self._hello_id and (agreed := table(message, "result").get("protocolVersion")):
                self._hello["protocolVersion"], self._hello_id = agreed, None
        elif method == "notifications/tools/list_changed":
            self.tools.forget()
        elif method == "notifications/progress":
            line = self._after_our_progress(message) or line
        await self._write(line)

    def _after_our_progress(self, message: Message) -> bytes | None:
        """Progress must only rise."""
        params = table(message, "params")
        for call in self._calls.values():
            if call.beats and call.token == params.get("progressToken"):
                for name in ("progress", "total"):
                    if isinstance(params.get(name), int | float):
                        params[name] += call.beats
                return encode(message)
        return None

    def _is_ours(self, id: object) -> bool:
        return isinstance(id, str) and id.startswith(self._ours)

    async def _write(self, line: bytes) -> None:
        try:
            await self._host.write(line + b"\n")
        except OSError:
            if not self.host_has_left:
                self.leave()

    async def _to_server(self, line: bytes, message: Message, tool: Message | None = None) -> None:
        with suppress(OSError):  # Its end shows in `lines`.
            await self._upstream.send(line, message, tool or {})

    async def to_host(self, message: Message) -> None:
        await self._write(encode(message))

    async def pass_on(self, call: RelayedCall) -> None:
        """The reply goes straight to the host."""
        call.is_sent = True
        message = {"id": call.id, "method": "tools/call", "params": call.params}
        await self._to_server(call.line, message, self.tools.named(call.name))

    async def run_call(self, call: RelayedCall, params: Message) -> Message:
        """Sends it with these `params`, and keeps the reply from the host."""
        call.is_sent = True
        message = {"id": call.id, "method": "tools/call", "params": params}
        return await self._request(message, self.tools.named(call.name))

    async def ask_server(self, call: RelayedCall, method: str, params: Message) -> Message:
        """A request of our own, in the revision of `call`."""
        meta = {"_meta": call.envelope} if call.envelope else {}
        id = f"{self._ours}{next(self._numbers)}"
        return await self._request({"id": id, "method": method, "params": params | meta})

    async def _request(self, message: Message, tool: Message | None = None) -> Message:
        if self._server_has_ended:
            return messages.error(message["id"], messages.INTERNAL_ERROR, _ENDED)
        reply = self._awaited[message["id"]] = asyncio.get_running_loop().create_future()
        try:
            await self._to_server(encode(message), message, tool)
            return await reply
        finally:
            self._awaited.pop(message["id"], None)

    def amend_task(self, id: object, amend: Amends) -> None:
        """Has `amend` change the tool's reply whenever the host fetches this task's."""
        self._task_amendments[str(id)] = amend

    async def cancel_at_server(self, call: RelayedCall) -> None:
        message = messages.cancellation(call.id)
        await self._to_server(encode(message), message)

    async def prompt(self, request: Message, take: TakesReply) -> Id:
        """Sends the host a request of our own. `take` gets its result whenever that comes."""
        id = f"{self._ours}{next(self._numbers)}"
        self._prompts[id] = take
        await self.to_host({"id": id, **request})
        return id

    async def withdraw_prompt(self, id: Id) -> None:
        """Some hosts leave it on the screen, so a later answer is still taken."""
        if id in self._prompts:
            await self.to_host(messages.cancellation(id))

    async def tell_progress(self, call: RelayedCall, text: str) -> None:
        if call.token is not None:
            params = {"progressToken": call.token, "progress": call.beats, "message": text}
            call.beats += 1
            await self.to_host({"method": "notifications/progress", "params": params})

    async def answer(self, call: RelayedCall, reply: Message) -> None:
        """A call that the host has withdrawn gets no reply."""
        if not (call.is_answered or call.scope.cancel_called):
            call.is_answered = True
            await self.to_host(reply | {"id": call.id})

    async def refuse(self, call: RelayedCall, text: str) -> None:
        """Hosts check any `structuredContent` against the tool's own schema, so there is only text."""
        if "task" in call.params and not call.envelope:  # The host would take nothing but a task.
            await self.answer(call, messages.error(call.id, messages.INVALID_REQUEST, text))
            return
        result: Message = {"content": [{"type": "text", "text": text}], "isError": True}
        await self.answer(call, {"result": result | ({"resultType": "complete"} if call.envelope else {})})
