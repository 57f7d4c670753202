"""Reads what came back: a result, a refusal, or the page of a proxy on the way."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar, get_args

import pydantic_core
from httpx2 import Response
from pydantic import ValidationError

from ...core import Code, Continuation, Refusal, values
from ...core.text import shorten, visible
from .destination import ServerAddress

T = TypeVar("T")

_PASSING = ("BUSY", "STORE_UNAVAILABLE")
_CHECK_URL = "Check the server's URL, and that any proxy lets /v1 through."
_OF_A_PROXY: dict[int, tuple[Code, str]] = {
    401: ("UNAUTHENTICATED", "A proxy wants a sign-in of its own. Have it let /v1 through."),
    403: ("NOT_ALLOWED", _CHECK_URL),
    407: ("UNAUTHENTICATED", "Check the credentials of your proxy."),
    413: ("TOO_LARGE", "Send less, or raise the proxy's limit."),
}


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
