"""Carries out each operation as a REST call, and hides its own retries from the caller.

Every change is sent with an idempotency key, so it is safe to retry. If a reply is lost, though, the server
sees the retry as a repeat and returns `first=False`. The client then works out whether its own earlier try
made the change, and corrects `first`.
"""

from __future__ import annotations

import math
import secrets
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from datetime import date
from typing import Any, Self, TypeVar

import anyio

from ...core import Caller, Continuation, Limits, Operations, Refusal, arguments
from ...core.identity import authority
from ...core.lifecycle import WAITS_THROUGH
from ...core.operations import ID, Duration, operation_named
from ...core.times import parse_duration
from ..rest import ACCESS, AUDIT, POLICY, ROUTES, Access, History, PublishedPolicy
from .sending import RequestSender, RestRequest, RetriesExhausted, RetryableFailure, back_off, destination

T = TypeVar("T")

# The server enforces the limits. The client only checks that the arguments are JSON.
_ANY_SIZE = Limits(
    max_request_bytes=sys.maxsize,
    max_message_bytes=sys.maxsize,
    max_key_length=sys.maxsize,
    max_json_depth=sys.maxsize,
)
_ID_LENGTH = 20
# Proxies commonly give up on a silent request after 30 or 60 seconds.
_POLL_SECONDS = 20.0
_POLL_SPACING = 0.5
# The server may take minutes to capture, compare or restore a large workspace.
_WORKSPACE_SECONDS = 300.0


class Client(Operations):
    """The operations of a PauseMesh server, over REST. Use it in `async with`.

    `workspace` and `into` are absolute paths on the server, within its roots. No file is transferred.

    Args:
        url: The server's address. By default, PAUSEMESH_URL.
        api_key: By default, PAUSEMESH_API_KEY. With `""`, the client can only resume with a token.
        allow_plain_http: Allow http:// to another machine. By default, PAUSEMESH_ALLOW_PLAIN_HTTP.
        retry_for: How long to keep retrying a call after a temporary failure.
        on_retry: Called with the first failure each time that retrying begins.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        allow_plain_http: bool | None = None,
        retry_for: Duration = 15,
        on_retry: Callable[[Refusal], None] | None = None,
    ) -> None:
        address = destination(url, api_key, allow_plain_http)
        try:
            self._retry_for = parse_duration(retry_for).total_seconds()
        except ValueError as error:
            raise Refusal("INVALID_REQUEST", f"`retry_for`: {error}.") from None
        self.url = address.url
        self._has_key = bool(address.key)
        self._sender = RequestSender(address, on_retry)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._sender.close()

    async def access(self) -> Access:
        """Return the name and the role that the server has for this key."""
        return await self._read(RestRequest(ACCESS), Access)

    async def policy(self) -> dict[str, Any] | None:
        """Return the rules in the server's `policy.toml`, or None if it has no policy."""
        return (await self._read(RestRequest(POLICY), PublishedPolicy)).policy

    def audit(self, since: date = date.min, until: date = date.max) -> AsyncIterator[bytes]:
        """Stream the audit of the days from `since` to `until`, as CSV. Only an approver may read it."""
        return self._sender.download(
            RestRequest(AUDIT, query={"since": since.isoformat(), "until": until.isoformat()})
        )

    async def resolve(self, prefix: str) -> str:
        # A whole id needs no lookup, which matters because a token's holder may not list.
        return prefix if len(prefix) == _ID_LENGTH and ID.fullmatch(prefix) else await super().resolve(prefix)

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        described = operation_named(operation)
        request, sent, *_ = arguments.parse(described.arguments, given, _ANY_SIZE)
        method, path = ROUTES[operation]
        if isinstance(request, arguments.Get):
            # The id becomes part of the path, where other characters could select another route.
            if not ID.fullmatch(id := sent.pop("id")):
                by_token = "token" in sent and not self._has_key
                raise authority.unknown(Caller(authority.TOKEN_HOLDER) if by_token else Caller())
            path = path.format(id=id)
        if isinstance(request, arguments.Wait):
            return await self._wait(path, request)
        if operation == "history":
            return (await self._read(RestRequest(path), History)).events
        if isinstance(request, arguments.Pause | arguments.Change):
            return await self._change(operation, path, sent)
        extra_seconds = (
            _WORKSPACE_SECONDS if isinstance(request, arguments.DiffWorkspace | arguments.Restore) else 0
        )
        body, query = (sent, None) if method == "POST" else (None, sent)
        return await self._read(RestRequest(path, body, query, extra_seconds), described.result)

    async def _read(self, rest_request: RestRequest, shape: type[T], within: float = math.inf) -> T:
        try:
            return (await self._sender.send(rest_request, shape, min(self._retry_for, within)))[0]
        except RetriesExhausted as refusal:
            raise Refusal(refusal.code, refusal.message, retry_after=refusal.retry_after) from None

    async def _change(self, operation: str, path: str, sent: dict[str, Any]) -> Continuation:
        made_key = "idempotency_key" not in sent
        key = sent.setdefault("idempotency_key", secrets.token_hex(16))
        rest_request = RestRequest(
            path, sent, extra_seconds=_WORKSPACE_SECONDS if sent.get("workspace") else 0
        )
        try:
            view, repeated = await self._sender.send(rest_request, Continuation, self._retry_for)
        except RetriesExhausted as refusal:
            which = f"the idempotency key {key}" if made_key else "the same idempotency key"
            advice = f"The {operation} may have taken effect: repeat it with {which}."
            raise Refusal(
                refusal.code, f"{refusal.message} {advice}", retry_after=refusal.retry_after
            ) from None
        # If the caller chose the key, an earlier call or another process may really have been first.
        if view.first or not (repeated and made_key):
            return view
        if operation == "claim":
            return _as_first_claim(view)
        if "call" in sent:
            return replace(view, first=await self._key_made_a_pause(path, sent))
        may_change_nothing = operation in ("report", "stop", "pin") or (
            operation == "resume" and view.approved_by is not None
        )
        return replace(view, first=not may_change_nothing or await self._key_made_a_change(path, sent))

    async def _key_made_a_change(self, path: str, sent: dict[str, Any]) -> bool:
        """Probe with version 0, which is always refused unless the server finds the idempotency key first."""
        probe = sent | {"if_version": 0}
        try:
            await self._sender.send(RestRequest(path, probe), Continuation, self._retry_for)
        except Refusal:
            return False
        return True

    async def _key_made_a_pause(self, path: str, sent: dict[str, Any]) -> bool:
        """Probe with a blank message, which makes no pause. It is a conflict only if the key was used."""
        probe = {"message": " ", "thread": sent.get("thread"), "idempotency_key": sent["idempotency_key"]}
        try:
            await self._sender.send(RestRequest(path, probe), Continuation, self._retry_for)
        except Refusal as refusal:
            return refusal.code == "IDEMPOTENCY_CONFLICT"
        return False

    async def _wait(self, path: str, request: arguments.Wait) -> Continuation:
        seconds = math.inf if request.seconds is None else request.seconds.total_seconds()
        stages = WAITS_THROUGH[request.until]
        until = anyio.current_time() + seconds
        # Fail quickly until the server has replied once, since the URL may simply be wrong.
        view = await self._read(RestRequest(path), Continuation, seconds or math.inf)
        delay = None
        while (view.work or view.status) in stages and seconds > 0:
            began = anyio.current_time()
            seconds = round(max(until - began, 0), 3)
            poll_seconds = min(seconds, _POLL_SECONDS)
            rest_request = RestRequest(
                path, query={"wait": poll_seconds, "until": request.until}, extra_seconds=poll_seconds
            )
            result = await self._sender.try_once(rest_request, Continuation)
            now = anyio.current_time()
            if isinstance(result, RetryableFailure):
                if now >= until:
                    raise result.refusal  # Returning "pending" would be a guess.
                if delay is None:
                    self._sender.notify_retry(result.refusal)
                delay = await back_off(delay, result, until - now)
                continue
            view, delay = result, None
            if now >= until:
                break
            if (view.work or view.status) in stages:
                # A server that is shutting down replies at once, so avoid polling it in a tight loop.
                await anyio.sleep_until(min(began + _POLL_SPACING, until))
        return view


def _as_first_claim(view: Continuation) -> Continuation:
    """Nobody saw the lost reply, so the action can have run only under an earlier attempt."""
    if view.attempt != 1:
        return replace(view, first=True)
    advice = "Run this action once" if view.action else "Carry on with this answer"
    return replace(view, first=True, may_have_acted=None, next=f"{advice}, then call report with this claim.")
