"""Each operation as a REST call, told as if the client had needed only one try."""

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

# The limits are the server's to set. Here the arguments only have to be JSON.
_ANY_SIZE = Limits(
    max_request_bytes=sys.maxsize,
    max_message_bytes=sys.maxsize,
    max_key_length=sys.maxsize,
    max_json_depth=sys.maxsize,
)
_WHOLE_ID = 20
# Proxies commonly give up on a silent request after 30 or 60 seconds.
_POLL_SECONDS = 20.0
_POLL_SPACING = 0.5
# A large workspace takes the server a while.
_WORKSPACE_SECONDS = 300.0


class Client(Operations):
    """The operations on a server, as the owner of a key. Use it in `async with`.

    What is left out comes from PAUSEMESH_URL, PAUSEMESH_API_KEY and PAUSEMESH_ALLOW_PLAIN_HTTP. With no key
    (`api_key=""`) it can still resume with a token. A call that fails in passing is repeated for `retry_for`,
    and `on_retry` is told once for each such spell. `workspace` and `into` are absolute paths on the server,
    within its roots: no file travels.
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
        to = destination(url, api_key, allow_plain_http)
        try:
            self._retry_for = parse_duration(retry_for).total_seconds()
        except ValueError as error:
            raise Refusal("INVALID_REQUEST", f"`retry_for`: {error}.") from None
        self.url = to.url
        self._has_key = bool(to.key)
        self._sender = RequestSender(to, on_retry)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._sender.close()

    async def access(self) -> Access:
        """The name and the role that the server takes this key for."""
        return await self._read(RestRequest(ACCESS), Access)

    async def policy(self) -> dict[str, Any] | None:
        """The server's rules, as its `policy.toml` has them. None if it has no policy."""
        return (await self._read(RestRequest(POLICY), PublishedPolicy)).policy

    def audit(self, since: date = date.min, until: date = date.max) -> AsyncIterator[bytes]:
        """For an approver: the CSV of what was asked on these days, in pieces."""
        return self._sender.download(
            RestRequest(AUDIT, query={"since": since.isoformat(), "until": until.isoformat()})
        )

    async def resolve(self, prefix: str) -> str:
        # A token's holder may not list, and a whole id needs no looking up.
        return prefix if len(prefix) == _WHOLE_ID and ID.fullmatch(prefix) else await super().resolve(prefix)

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        described = operation_named(operation)
        request, sent, *_ = arguments.parse(described.arguments, given, _ANY_SIZE)
        method, path = ROUTES[operation]
        if isinstance(request, arguments.Get):
            # Anything else in a path could name another route.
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
        held = _WORKSPACE_SECONDS if isinstance(request, arguments.DiffWorkspace | arguments.Restore) else 0
        call = (
            RestRequest(path, sent, held=held)
            if method == "POST"
            else RestRequest(path, query=sent, held=held)
        )
        return await self._read(call, described.result)

    async def _read(self, call: RestRequest, shape: type[T], within: float = math.inf) -> T:
        try:
            return (await self._sender.send(call, shape, min(self._retry_for, within)))[0]
        except RetriesExhausted as refusal:
            raise Refusal(refusal.code, refusal.message, retry_after=refusal.retry_after) from None

    async def _change(self, operation: str, path: str, sent: dict[str, Any]) -> Continuation:
        is_ours = "idempotency_key" not in sent
        key = sent.setdefault("idempotency_key", secrets.token_hex(16))
        call = RestRequest(path, sent, held=_WORKSPACE_SECONDS if sent.get("workspace") else 0)
        try:
            view, repeated = await self._sender.send(call, Continuation, self._retry_for)
        except RetriesExhausted as refusal:
            which = f"the idempotency key {key}" if is_ours else "the same idempotency key"
            advice = f"The {operation} may have taken effect: repeat it with {which}."
            raise Refusal(
                refusal.code, f"{refusal.message} {advice}", retry_after=refusal.retry_after
            ) from None
        # Under the caller's key, an earlier call or another process may be the one that came first.
        if view.first or not (repeated and is_ours):
            return view
        if operation == "claim":
            return _as_first_claim(view)
        if "call" in sent:
            return replace(view, first=await self._has_paused(path, sent))
        may_change_nothing = operation in ("report", "stop", "pin") or (
            operation == "resume" and view.approved_by is not None
        )
        return replace(view, first=not may_change_nothing or await self._is_recorded(path, sent))

    async def _is_recorded(self, path: str, sent: dict[str, Any]) -> bool:
        """Whether a change was made under this key. A key is checked before the version, which is never 0."""
        try:
            await self._sender.send(
                RestRequest(path, sent | {"if_version": 0}), Continuation, self._retry_for
            )
        except Refusal:
            return False
        return True

    async def _has_paused(self, path: str, sent: dict[str, Any]) -> bool:
        """Whether this key made a pause. A key is checked before the message, which is never blank."""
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
        # Until the server has answered once, an outage may as well be a wrong URL.
        view = await self._read(RestRequest(path), Continuation, seconds or math.inf)
        nap = None
        while (view.work or view.status) in stages and seconds > 0:
            began = anyio.current_time()
            seconds = round(max(until - began, 0), 3)
            piece = min(seconds, _POLL_SECONDS)
            call = RestRequest(path, query={"wait": piece, "until": request.until}, held=piece)
            result = await self._sender.try_once(call, Continuation)
            now = anyio.current_time()
            if isinstance(result, RetryableFailure):
                if now >= until:
                    raise result.refusal  # To say "pending" would be a guess.
                if nap is None:
                    self._sender.announce(result.refusal)
                nap = await back_off(nap, result, until - now)
                continue
            view, nap = result, None
            if now >= until:
                break
            if (view.work or view.status) in stages:
                # A server that is stopping answers at once.
                await anyio.sleep_until(min(began + _POLL_SPACING, until))
        return view


def _as_first_claim(view: Continuation) -> Continuation:
    """Nobody saw the reply that was lost, so only an earlier attempt can have acted."""
    if view.attempt != 1:
        return replace(view, first=True)
    advice = "Run this action once" if view.action else "Carry on with this answer"
    return replace(view, first=True, may_have_acted=None, next=f"{advice}, then call report with this claim.")
