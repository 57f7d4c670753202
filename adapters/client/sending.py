"""Sends one request: checks the address, reads the reply, and retries with back-off."""

import os
import random
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, TypeVar, get_args
from urllib.parse import urlsplit

import anyio
import httpx2
import pydantic_core
from httpx2 import Response
from pydantic import ValidationError

from ...core import Code, Continuation, Refusal, values
from ...core.credentials import is_loopback
from ...core.text import shorten, visible

_URL = re.compile(r"(?i)https?://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[a-z0-9._~%/-]*)?")
_YES = ("1", "on", "t", "true", "y", "yes")


T = TypeVar("T")

_PASSING = ("BUSY", "STORE_UNAVAILABLE")
_CHECK_URL = "Check the server's URL, and that any proxy lets /v1 through."
_OF_A_PROXY: dict[int, tuple[Code, str]] = {
    401: ("UNAUTHENTICATED", "A proxy wants a sign-in of its own. Have it let /v1 through."),
    403: ("NOT_ALLOWED", _CHECK_URL),
    407: ("UNAUTHENTICATED", "Check the credentials of your proxy."),
    413: ("TOO_LARGE", "Send less, or raise the proxy's limit."),
}

_REPLY_SECONDS = 10.0
_FIRST_NAP, _LONGEST_NAP = 0.1, 2.0


@dataclass(frozen=True, slots=True)
class ServerAddress:
    url: str
    key: str = field(repr=False)
    """Empty if there is none."""
    on_loopback: bool


def destination(url: str | None, key: str | None, allow_plain_http: bool | None) -> ServerAddress:
    """What is None comes from the environment. No refusal quotes a value, which might be a misplaced key."""
    url = (os.environ.get("PAUSEMESH_URL", "") if url is None else url).strip()
    key = (os.environ.get("PAUSEMESH_API_KEY", "") if key is None else key).strip()
    if allow_plain_http is None:
        allow_plain_http = os.environ.get("PAUSEMESH_ALLOW_PLAIN_HTTP", "").lower() in _YES
    if not url:
        raise Refusal("INVALID_REQUEST", "There is no server to call. Give its URL, or set PAUSEMESH_URL.")
    if (host := _host(url)) is None:
        raise Refusal(
            "INVALID_REQUEST",
            "The server's URL is not valid. Give an https:// address with no user, query or fragment.",
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise Refusal(
            "INVALID_REQUEST", "The API key holds a space or a character outside ASCII. Copy it again."
        )
    # Also with no key: a token is as much a secret.
    if url.lower().startswith("http:") and not is_loopback(host) and not allow_plain_http:
        raise Refusal(
            "INVALID_REQUEST",
            f"Keys and tokens would travel to {host} unencrypted. "
            "Use https://, or on a network that you trust set PAUSEMESH_ALLOW_PLAIN_HTTP=true.",
        )
    return ServerAddress(url.rstrip("/"), key, is_loopback(host))


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        return parts.hostname if _URL.fullmatch(url) and parts.port != 0 else None
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class RetryableFailure:
    """A try that is worth repeating."""

    refusal: Refusal
    may_have_arrived: bool = True
    retry_after: float = 0


@dataclass(frozen=True, slots=True)
class _Problem:
    status: int
    code: str
    detail: str
    continuation: dict[str, Any] | None = None
    fields: dict[str, str] | None = None


def read(reply: Response, shape: type[T], to: ServerAddress) -> T | RetryableFailure:
    """Raises the refusals that no retry would change."""
    media_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
    if reply.is_success and media_type == "application/json":
        try:
            body = pydantic_core.from_json(reply.content)
        except ValueError:
            # Without a length, a reply that was cut looks complete to HTTP.
            return RetryableFailure(
                Refusal("STORE_UNAVAILABLE", f"The reply of {to.url} was cut short. Try again.")
            )
        return _fitted(shape, body, to)
    refusal = _refusal(reply, to) if media_type == "application/problem+json" else None
    refusal = refusal or _foreign(reply, to)
    after = reply.headers.get("retry-after", "")
    refusal.retry_after = int(after.lstrip("0")[:9] or 0) if after.isascii() and after.isdecimal() else None
    if refusal.code not in _PASSING:
        raise refusal
    return RetryableFailure(refusal, retry_after=refusal.retry_after or 0)


def _fitted(shape: type[T], body: Any, to: ServerAddress) -> T:
    try:
        return values.adapter(shape).validate_python(body)
    except ValidationError:
        raise Refusal(
            "UNSUPPORTED_VERSION",
            f"This release cannot read the reply of {to.url}. Check the URL, or upgrade PauseMesh here.",
        ) from None


def _refusal(reply: Response, to: ServerAddress) -> Refusal | None:
    try:
        problem = values.adapter(_Problem).validate_python(pydantic_core.from_json(reply.content))
    except ValueError:
        return None
    code: Code | None = next((each for each in get_args(Code) if each == problem.code), None)
    if code is None:
        return None
    if code == "UNAUTHENTICATED" and not to.key:
        return Refusal(
            code, "This needs a key: set PAUSEMESH_API_KEY. With a token and the whole id, resume needs none."
        )
    stands = None if problem.continuation is None else _fitted(Continuation, problem.continuation, to)
    return Refusal(code, problem.detail, continuation=stands, fields=problem.fields)


def _foreign(reply: Response, to: ServerAddress) -> Refusal:
    """Its body is never quoted: a proxy's page is long, and may echo the request's headers."""
    status = reply.status_code
    phrase = next((f" {each.phrase}" for each in HTTPStatus if each == status), "")
    said = f"{to.url} answered HTTP {status}{phrase}"
    if 300 <= status < 400:
        target = shorten(visible(reply.headers.get("location", "").partition("?")[0], one_line=True), 200)
        return Refusal(
            "INVALID_REQUEST",
            f"{said}{target and f', to {target}'}. Redirects are not followed: give the server's final URL.",
        )
    if status == 429:
        return Refusal("BUSY", f"{said}. Try again shortly.")
    if status == 408 or (status >= 500 and status not in (501, 505)):
        return Refusal("STORE_UNAVAILABLE", f"{said}. Check that the server is up, and its log.")
    # A proxy's 404 must not read as NOT_FOUND, which says that a continuation does not exist.
    code, advice = _OF_A_PROXY.get(status, ("INVALID_REQUEST", _CHECK_URL))
    return Refusal(code, f"{said}, which is not a reply of PauseMesh. {advice}")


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
        return read(reply, shape, self._to)

    async def download(self, call: RestRequest) -> AsyncIterator[bytes]:
        """It is not repeated, since a part may have been passed on. A large store is read for a while."""
        try:
            async with self._http.stream(
                "GET", f"{self._to.url}{call.path}", params=call.query, timeout=600
            ) as reply:
                if reply.status_code != 200 or "text/csv" not in reply.headers.get("content-type", ""):
                    await reply.aread()
                    raise read(reply, RetryableFailure, self._to).refusal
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
