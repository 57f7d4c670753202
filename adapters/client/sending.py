"""One request, sent again with back-off until it has a result, a lasting refusal, or no time left."""

import random
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import httpx2

from ...core import Refusal, values
from . import replies
from .destination import ServerAddress
from .replies import RetryableFailure

T = TypeVar("T")

_REPLY_SECONDS = 10.0
_FIRST_NAP, _LONGEST_NAP = 0.1, 2.0


@dataclass(frozen=True, slots=True)
class RestRequest:
    path: str
    body: Mapping[str, Any] | None = None
    """With one it is a POST."""
    query: Mapping[str, Any] | None = None
    held: float = 0
    """How long the server may hold it open."""


class RetriesExhausted(Refusal):
    """The tries ran out, and one of them may have reached the server."""


class RequestSender:
    def __init__(self, to: ServerAddress, on_retry: Callable[[Refusal], None] | None) -> None:
        self._to = to
        self._on_retry = on_retry
        # Each wait holds a connection, and must not queue the answer that it is waiting for.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
        self._http = httpx2.AsyncClient(
            headers={"user-agent": "PauseMesh"} | ({"authorization": f"Bearer {to.key}"} if to.key else {}),
            follow_redirects=False,
            limits=limits,
            # A transport of our own ignores HTTP_PROXY, which would carry the key off this machine.
            transport=httpx2.AsyncHTTPTransport(limits=limits) if to.on_loopback else None,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, call: RestRequest, shape: type[T], retry_for: float) -> tuple[T, bool]:
        """The result, and whether an earlier try may have arrived. The time runs from the first setback."""
        until, nap, arrived = None, _FIRST_NAP, False
        while isinstance(result := await self.try_once(call, shape), RetryableFailure):
            arrived = arrived or result.may_have_arrived
            is_first = until is None
            until = anyio.current_time() + retry_for if until is None else until
            left, refusal = until - anyio.current_time(), result.refusal
            if left <= result.retry_after:
                unsettled = RetriesExhausted(refusal.code, refusal.message, retry_after=refusal.retry_after)
                raise unsettled if arrived else refusal
            if is_first:
                self.announce(refusal)
            nap = await back_off(nap, result, left)
        return result, arrived

    def announce(self, refusal: Refusal) -> None:
        if self._on_retry is not None:
            self._on_retry(refusal)

    async def try_once(self, call: RestRequest, shape: type[T]) -> T | RetryableFailure:
        if self._http.is_closed:
            raise Refusal("INVALID_REQUEST", "This client is closed. Call it inside its `async with`.")
        try:
            reply = await self._http.request(
                "GET" if call.body is None else "POST",
                f"{self._to.url}{call.path}",
                params=call.query,
                content=None if call.body is None else values.encode(call.body),
                headers=None if call.body is None else {"content-type": "application/json"},
                timeout=httpx2.Timeout(_REPLY_SECONDS, read=_REPLY_SECONDS + call.held),
            )
        except httpx2.RequestError as error:
            return self._setback(error)
        except httpx2.InvalidURL:
            raise Refusal("INVALID_REQUEST", "The URL is not valid, or too long. Check it.") from None
        return replies.read(reply, shape, self._to)

    async def download(self, call: RestRequest) -> AsyncIterator[bytes]:
        """It is not repeated, since a part may have been passed on. A large store is read for a while."""
        try:
            async with self._http.stream(
                "GET", f"{self._to.url}{call.path}", params=call.query, timeout=600
            ) as reply:
                if reply.status_code != 200 or "text/csv" not in reply.headers.get("content-type", ""):
                    await reply.aread()
                    raise replies.read(reply, RetryableFailure, self._to).refusal
                async for chunk in reply.aiter_bytes():
                    yield chunk
        except httpx2.RequestError as error:
            raise self._setback(error).refusal from None

    def _setback(self, error: httpx2.RequestError) -> RetryableFailure:
        """The error's own text is left out, since it may quote what was sent or received."""
        url, cause = self._to.url, _root(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise Refusal(
                "INVALID_REQUEST",
                f"The certificate of {url} is not trusted. Check the URL, or name your CA in SSL_CERT_FILE.",
            ) from None
        if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) == "WRONG_VERSION_NUMBER":
            raise Refusal("INVALID_REQUEST", f"{url} does not speak TLS. Check its port.") from None
        unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
        what = "cannot be reached" if unsent else "gave no whole reply"
        message = f"{url} {what} ({type(cause).__name__}). Check the URL, and that the server is up."
        return RetryableFailure(Refusal("STORE_UNAVAILABLE", message), may_have_arrived=not unsent)


async def back_off(nap: float | None, setback: RetryableFailure, left: float) -> float:
    """Sleep, and give the next nap. The jitter keeps the clients of a restarted server apart."""
    nap = nap or _FIRST_NAP
    await anyio.sleep(min(min(setback.retry_after, 60) + nap * random.uniform(0.5, 1), left))
    return min(nap * 2, _LONGEST_NAP)


def _root(error: BaseException) -> BaseException:
    """The first error of TLS or the network behind the library's, or else its own."""
    cause: BaseException | None = error
    for _ in range(8):
        if cause is None:
            break
        if isinstance(cause, OSError) and type(cause) is not OSError:
            return cause
        cause = cause.__cause__ or cause.__context__
    return error
