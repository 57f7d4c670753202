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

T = TypeVar("T")

_URL = re.compile(r"(?i)https?://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[a-z0-9._~%/-]*)?")
_YES = ("1", "on", "t", "true", "y", "yes")
_TEMPORARY = ("BUSY", "STORE_UNAVAILABLE")
_CHECK_URL = "Check the server's URL, and that any proxy lets /v1 through."
_PROXY_STATUSES: dict[int, tuple[Code, str]] = {
    401: ("UNAUTHENTICATED", "A proxy wants a sign-in of its own. Have it let /v1 through."),
    403: ("NOT_ALLOWED", _CHECK_URL),
    407: ("UNAUTHENTICATED", "Check the credentials of your proxy."),
    413: ("TOO_LARGE", "Send less, or raise the proxy's limit."),
}

_REPLY_SECONDS = 10.0
_FIRST_DELAY, _MAX_DELAY = 0.1, 2.0


@dataclass(frozen=True, slots=True)
class ServerAddress:
    url: str
    key: str = field(repr=False)
    on_loopback: bool


def destination(url: str | None, key: str | None, allow_plain_http: bool | None) -> ServerAddress:
    """Check the URL and the key. An argument that is None is read from the environment.

    No error quotes a value, since it might be a key that was pasted in the wrong place.
    """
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
            "INVALID_REQUEST", "The API key contains a space or a character outside ASCII. Copy it again."
        )
    # This applies without a key too, because a token is just as secret.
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


def _read_reply(reply: Response, shape: type[T], server: ServerAddress) -> T | RetryableFailure:
    """Return the result, or a failure that is worth retrying. Raise any other refusal."""
    media_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
    if reply.is_success and media_type == "application/json":
        try:
            body = pydantic_core.from_json(reply.content)
        except ValueError:
            # Without a Content-Length, HTTP cannot tell that a reply was cut off.
            return RetryableFailure(
                Refusal("STORE_UNAVAILABLE", f"The reply of {server.url} was cut short. Try again.")
            )
        return _validated(shape, body, server)
    refusal = _refusal_from_problem(reply, server) if media_type == "application/problem+json" else None
    refusal = refusal or _refusal_from_status(reply, server)
    after = reply.headers.get("retry-after", "")
    refusal.retry_after = int(after.lstrip("0")[:9] or 0) if after.isascii() and after.isdecimal() else None
    if refusal.code not in _TEMPORARY:
        raise refusal
    return RetryableFailure(refusal, retry_after=refusal.retry_after or 0)


def _validated(shape: type[T], body: Any, server: ServerAddress) -> T:
    try:
        return values.adapter(shape).validate_python(body)
    except ValidationError:
        raise Refusal(
            "UNSUPPORTED_VERSION",
            f"This release cannot read the reply of {server.url}. Check the URL, or upgrade PauseMesh here.",
        ) from None


def _refusal_from_problem(reply: Response, server: ServerAddress) -> Refusal | None:
    try:
        problem = values.adapter(_Problem).validate_python(pydantic_core.from_json(reply.content))
    except ValueError:
        return None
    code: Code | None = next((each for each in get_args(Code) if each == problem.code), None)
    if code is None:
        return None
    if code == "UNAUTHENTICATED" and not server.key:
        return Refusal(
            code, "This needs a key: set PAUSEMESH_API_KEY. With a token and the whole id, resume needs none."
        )
    view = None if problem.continuation is None else _validated(Continuation, problem.continuation, server)
    return Refusal(code, problem.detail, continuation=view, fields=problem.fields)


def _refusal_from_status(reply: Response, server: ServerAddress) -> Refusal:
    """For a reply that is not PauseMesh's. A proxy's page may echo our headers, so it is never quoted."""
    status = reply.status_code
    phrase = next((f" {each.phrase}" for each in HTTPStatus if each == status), "")
    said = f"{server.url} answered HTTP {status}{phrase}"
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
    code, advice = _PROXY_STATUSES.get(status, ("INVALID_REQUEST", _CHECK_URL))
    return Refusal(code, f"{said}, which is not a reply of PauseMesh. {advice}")


@dataclass(frozen=True, slots=True)
class RestRequest:
    path: str
    body: Mapping[str, Any] | None = None
    """A request with a body is a POST, and any other is a GET."""
    query: Mapping[str, Any] | None = None
    extra_seconds: float = 0
    """How much longer than usual the server may take to reply."""


class RetriesExhausted(Refusal):
    """Time for retries ran out, and one of the tries may have reached the server."""


class RequestSender:
    def __init__(self, server: ServerAddress, on_retry: Callable[[Refusal], None] | None) -> None:
        self._server = server
        self._on_retry = on_retry
        # Each wait occupies a connection. With a limit, waits could block the answer that they wait for.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
        self._http = httpx2.AsyncClient(
            headers={"user-agent": "PauseMesh"}
            | ({"authorization": f"Bearer {server.key}"} if server.key else {}),
            follow_redirects=False,
            limits=limits,
            # A transport of our own ignores HTTP_PROXY, which would carry the key off this machine.
            transport=httpx2.AsyncHTTPTransport(limits=limits) if server.on_loopback else None,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, request: RestRequest, shape: type[T], retry_for: float) -> tuple[T, bool]:
        """Return the result, and whether an earlier try may have reached the server.

        `retry_for` is counted from the first failure.
        """
        until, delay, arrived = None, _FIRST_DELAY, False
        while isinstance(result := await self.try_once(request, shape), RetryableFailure):
            arrived = arrived or result.may_have_arrived
            is_first = until is None
            until = anyio.current_time() + retry_for if until is None else until
            left, refusal = until - anyio.current_time(), result.refusal
            if left <= result.retry_after:
                exhausted = RetriesExhausted(refusal.code, refusal.message, retry_after=refusal.retry_after)
                raise exhausted if arrived else refusal
            if is_first:
                self.notify_retry(refusal)
            delay = await back_off(delay, result, left)
        return result, arrived

    def notify_retry(self, refusal: Refusal) -> None:
        if self._on_retry is not None:
            self._on_retry(refusal)

    async def try_once(self, request: RestRequest, shape: type[T]) -> T | RetryableFailure:
        if self._http.is_closed:
            raise Refusal("INVALID_REQUEST", "This client is closed. Call it inside its `async with`.")
        try:
            reply = await self._http.request(
                "GET" if request.body is None else "POST",
                f"{self._server.url}{request.path}",
                params=request.query,
                content=None if request.body is None else values.encode(request.body),
                headers=None if request.body is None else {"content-type": "application/json"},
                timeout=httpx2.Timeout(_REPLY_SECONDS, read=_REPLY_SECONDS + request.extra_seconds),
            )
        except httpx2.RequestError as error:
            return self._failure_from(error)
        except httpx2.InvalidURL:
            raise Refusal("INVALID_REQUEST", "The URL is not valid, or too long. Check it.") from None
        return _read_reply(reply, shape, self._server)

    async def download(self, request: RestRequest) -> AsyncIterator[bytes]:
        """Never retried, since the caller may have used some chunks. A large store needs the long timeout."""
        try:
            async with self._http.stream(
                "GET", f"{self._server.url}{request.path}", params=request.query, timeout=600
            ) as reply:
                if reply.status_code != 200 or "text/csv" not in reply.headers.get("content-type", ""):
                    await reply.aread()
                    raise _read_reply(reply, RetryableFailure, self._server).refusal
                async for chunk in reply.aiter_bytes():
                    yield chunk
        except httpx2.RequestError as error:
            raise self._failure_from(error).refusal from None

    def _failure_from(self, error: httpx2.RequestError) -> RetryableFailure:
        """The error's own text is left out, since it may quote what was sent or received."""
        url, cause = self._server.url, _root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise Refusal(
                "INVALID_REQUEST",
                f"The certificate of {url} is not trusted. Check the URL, or name your CA in SSL_CERT_FILE.",
            ) from None
        if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) == "WRONG_VERSION_NUMBER":
            raise Refusal("INVALID_REQUEST", f"{url} does not speak TLS. Check its port.") from None
        unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
        what = "cannot be reached" if unsent else "gave no complete reply"
        message = f"{url} {what} ({type(cause).__name__}). Check the URL, and that the server is up."
        return RetryableFailure(Refusal("STORE_UNAVAILABLE", message), may_have_arrived=not unsent)


async def back_off(delay: float | None, failure: RetryableFailure, left: float) -> float:
    """Sleep, and return the next delay. Jitter keeps clients from all returning to a server at once."""
    delay = delay or _FIRST_DELAY
    await anyio.sleep(min(min(failure.retry_after, 60) + delay * random.uniform(0.5, 1), left))
    return min(delay * 2, _MAX_DELAY)


def _root_cause(error: BaseException) -> BaseException:
    """Return the TLS or network error that caused this one, or else the error itself."""
    cause: BaseException | None = error
    for _ in range(8):
        if cause is None:
            break
        if isinstance(cause, OSError) and type(cause) is not OSError:
            return cause
        cause = cause.__cause__ or cause.__context__
    return error
