"""Connects to a guarded server at a URL, through the SDK's Streamable HTTP transport."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp_types as types
from mcp.client._transport import TransportStreams
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from pydantic import ValidationError

from ...core.credentials import is_loopback
from ..json_data import dict_at
from .messages import (
    INVALID_REQUEST,
    MAX_LINE_BYTES,
    REVISION,
    Message,
    RejectedMessage,
    with_long_numbers_marked,
    with_placeholders,
    without_placeholders,
)

_REFUSED = (
    "The server refused the guard (HTTP {}). The guard cannot use a host's OAuth sign-in: "
    "give it a token with --bearer-env or --header-env."
)
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError, anyio.EndOfStream)


class _ExactStream(httpx2.AsyncByteStream):
    """A reply, line by line, with a placeholder for each number that a float would round."""

    def __init__(self, stream: httpx2.AsyncByteStream, is_events: bool) -> None:
        self._stream, self._is_events = stream, is_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        unfinished: list[bytes] = []
        async for chunk in self._stream:
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield self._marked(b"".join([*unfinished, chunk[:end]]))
                unfinished.clear()
            unfinished.append(chunk[end:])
        yield self._marked(b"".join(unfinished))

    def _marked(self, text: bytes) -> bytes:
        if not self._is_events:
            return with_long_numbers_marked(text)
        lines = text.splitlines(keepends=True)
        return b"".join(
            with_long_numbers_marked(each) if each.startswith(b"data:") else each for each in lines
        )

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _keep_numbers(response: httpx2.Response) -> None:
    if isinstance(response.stream, httpx2.AsyncByteStream) and "content-encoding" not in response.headers:
        is_events = response.headers.get("content-type", "").startswith("text/event-stream")
        response.stream = _ExactStream(response.stream, is_events)


class _Client(httpx2.AsyncClient):
    """The SDK would round numbers to floats, so they pass through it as placeholders."""

    def build_request(self, *args: Any, json: Any = None, **options: Any) -> httpx2.Request:
        request = super().build_request(*args, json=json, **options)
        if json is None or (body := without_placeholders(request.content)) == request.content:
            return request
        del request.headers["content-length"]
        return super().build_request(*args, **options | {"content": body, "headers": request.headers})


class RemoteServer:
    def __init__(self, streams: TransportStreams) -> None:
        self._incoming, self._outgoing = streams
        self._revision: str | None = None
        self._initializing: tuple[object, anyio.Event] | None = None
        self._unanswered: set[object] = set()

    async def lines(self) -> AsyncIterator[bytes]:
        with suppress(*_CLOSED):
            async for item in self._incoming:
                if isinstance(item, Exception):
                    continue
                if isinstance(message := item.message, types.JSONRPCResponse | types.JSONRPCError):
                    self._note_reply(message)
                yield without_placeholders(
                    message.model_dump_json(by_alias=True, exclude_unset=True).encode()
                )
                # The session has expired. End the guard, since only a restart makes the host begin a new one.
                if getattr(item.metadata, "error_type", None) is SessionNotFoundError:
                    return

    def _note_reply(self, reply: types.JSONRPCResponse | types.JSONRPCError) -> None:
        self._unanswered.discard(reply.id)
        if self._initializing and self._initializing[0] == reply.id:
            self._revision = dict_at(getattr(reply, "result", None)).get("protocolVersion")
            self._initializing[1].set()
            self._initializing = None

    async def send(self, line: bytes, message: Message, tool: Message) -> None:
        try:
            parsed = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError:
            raise RejectedMessage(INVALID_REQUEST, "Not an MCP message in valid Unicode.") from None
        if isinstance(parsed, types.JSONRPCRequest):
            if parsed.params:
                parsed.params = with_placeholders(dict_at(message, "params"))
            self._unanswered.add(parsed.id)
            if self._initializing:  # The reply to `initialize` names the session.
                await self._initializing[1].wait()
            if parsed.method == "initialize":
                self._initializing = parsed.id, anyio.Event()
        elif self._initializing and isinstance(parsed, types.JSONRPCNotification):
            await self._initializing[1].wait()
        metadata = ClientMessageMetadata(headers=self._headers(message, tool))
        with suppress(*_CLOSED):
            await self._outgoing.send(SessionMessage(parsed, metadata))

    def _headers(self, message: Message, tool: Message) -> dict[str, str]:
        params = dict_at(message, "params")
        if not isinstance(revision := dict_at(params, "_meta").get(REVISION), str):
            agreed = self._revision if message.get("method") != "initialize" else None
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed} if agreed else {}
        method: str = message["method"]
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: revision, inbound.MCP_METHOD_HEADER: method}
        named_by = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method, "")
        if isinstance(name := params.get(named_by), str):
            headers[inbound.MCP_NAME_HEADER] = name
        headers = {header: inbound.encode_header_value(value) for header, value in headers.items()}
        if inbound.find_invalid_x_mcp_header(schema := tool.get("inputSchema")) is None:
            headers |= inbound.mcp_param_headers(
                inbound.x_mcp_header_map(schema), dict_at(params, "arguments")
            )
        return headers

    async def end(self, grace: float) -> None:
        with anyio.move_on_after(grace):
            while self._unanswered:  # noqa: ASYNC110 - once, at the end
                await anyio.sleep(0.01)
        await self._outgoing.aclose()


@asynccontextmanager
async def open_remote(
    url: str, headers: Mapping[str, str], note: Callable[[str], None]
) -> AsyncGenerator[RemoteServer]:
    async def explain(response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            note(_REFUSED.format(response.status_code))

    async with (
        _Client(
            headers={"accept-encoding": "identity", **headers},
            timeout=httpx2.Timeout(30, read=None),  # The host decides how long a call may take.
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_loopback(urlsplit(url).hostname or ""),
            event_hooks={"response": [explain, _keep_numbers]},
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_LINE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield RemoteServer(streams)
