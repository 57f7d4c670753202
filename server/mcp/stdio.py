"""`pausemesh mcp`: serves the host that started this process, and exits when that host does."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio
import anyio.abc
import mcp_types as types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from ...adapters.json_lines import Oversized, id_in, is_reply, split
from ...core import Caller
from .. import cycle_collector, installed_hooks
from ..inbox.local import LocalInbox
from ..local_user import working_directory
from ..notices import sending
from ..settings import Settings
from ..wiring import keep_sweeping, open_service
from .pipes import Pipes, leave_with_host, open_pipes

if TYPE_CHECKING:
    from .calls import Context

logger = logging.getLogger(__name__)

_LAST_REPLIES_SECONDS = 0.5

# JSON can escape one byte as six, so a request within the size limit can take a much longer line.
_LINE_TO_REQUEST = 8


async def serve_stdio(settings: Settings) -> None:
    parent, directory = os.getppid(), working_directory()
    async with (
        open_pipes() as pipes,
        open_service(settings) as service,
        sending(settings, service),
        LocalInbox(settings, service) as inbox,
    ):
        # Imported after the pipes are taken over, so that nothing printed during import reaches the host.
        from ...adapters.mcp.elicitation import client_name
        from ...adapters.mcp.local_host import LocalHost
        from .app import build_server, drop_unused_spans

        def local_host(context: "Context") -> Caller:
            return Caller("local", "host", via=None, client=client_name(context), directory=directory)

        host = LocalHost()
        has_hook = partial(installed_hooks.judges_every_call, directory=directory)
        server = await build_server(service, local_host, settings, lambda _: inbox, host.screen, has_hook)
        drop_unused_spans(server)
        cycle_collector.between_requests()
        async with anyio.create_task_group() as group:
            group.start_soon(keep_sweeping, service)
            leave_with_host(group, parent, group.cancel_scope.cancel)
            longest = _LINE_TO_REQUEST * settings.max_request_bytes
            lines = _LineStream(
                pipes, longest=longest, on_hang_up=group.cancel_scope, reject_early=host.reject_discovery
            )
            await server.run(lines, lines, server.create_initialization_options())
            group.cancel_scope.cancel()


class _LineStream(
    anyio.abc.ObjectReceiveStream[SessionMessage | Exception], anyio.abc.ObjectSendStream[SessionMessage]
):
    """The read and write streams that the SDK's server runs on, with one JSON-RPC message per line."""

    def __init__(
        self,
        pipes: Pipes,
        *,
        longest: int,
        on_hang_up: anyio.CancelScope,
        reject_early: Callable[[types.JSONRPCMessage], types.JSONRPCError | None],
    ) -> None:
        self._pipes = pipes
        self._longest = longest
        self._on_hang_up = on_hang_up
        self._reject_early = reject_early
        self._lines = split(pipes.read, longest)
        self._unanswered: set[types.RequestId] = set()
        self._all_answered: anyio.Event | None = None

    async def receive(self) -> SessionMessage:
        async for line in self._lines:
            if (message := await self._parse(line)) is None:
                continue
            if error := self._reject_early(message):
                await self.send(SessionMessage(error))
            else:
                self._track(message)
                return SessionMessage(message)
        # A script may close its end right after its last request, and still wants the reply.
        if self._unanswered:
            self._all_answered = anyio.Event()
            with anyio.move_on_after(_LAST_REPLIES_SECONDS):
                await self._all_answered.wait()
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage) -> None:
        message = item.message
        try:
            await self._pipes.write(
                message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )
        except OSError:
            self._on_hang_up.cancel()
            raise anyio.BrokenResourceError from None
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            self._mark_answered(message.id)

    async def aclose(self) -> None:
        """The pipes belong to whoever opened them."""

    def _track(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCRequest):
            self._unanswered.add(message.id)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            self._mark_answered((message.params or {}).get("requestId"))

    def _mark_answered(self, request_id: object) -> None:
        if isinstance(request_id, str | int):
            self._unanswered.discard(request_id)
        if self._all_answered and not self._unanswered:
            self._all_answered.set()

    async def _parse(self, line: bytes | Oversized) -> types.JSONRPCMessage | None:
        if isinstance(line, Oversized):
            problem = f"TOO_LARGE: the line is longer than {self._longest} bytes. Send less."
            return await self._reject(line.edges, types.INVALID_REQUEST, problem)
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            if first["type"] == "json_invalid":
                problem = f"{first['msg']}. Send one JSON-RPC message a line, in UTF-8."
                return await self._reject(line, types.PARSE_ERROR, problem)
            problem = 'Not a JSON-RPC 2.0 message. Send one object with "jsonrpc", "id" and "method".'
            return await self._reject(line, types.INVALID_REQUEST, problem)
        # The SDK reads a request with an unusable id as a notification, which would never be answered.
        if isinstance(message, types.JSONRPCNotification) and not message.method.startswith("notifications/"):
            return await self._reject(
                b"", types.INVALID_REQUEST, "A request needs an id: a string or an integer."
            )
        return message

    async def _reject(self, line: bytes, code: int, problem: str) -> types.JSONRPCError | None:
        """Send the host an error.

        If the bad line was a reply to our form, return the error to our own call.
        """
        logger.warning("a line on standard input was refused", extra={"facts": {"code": code}})
        error = types.JSONRPCError(
            jsonrpc="2.0",
            id=id_in(line),
            error=types.ErrorData(code=code, message=problem),
        )
        if is_reply(line):
            return error
        with suppress(anyio.BrokenResourceError):
            await self.send(SessionMessage(error))
        return None
