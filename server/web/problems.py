"""Refusals as RFC 9457 problem details."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from ...core import Code, Refusal

MEDIA_TYPE = "application/problem+json"

STATUS: Mapping[Code, int] = {
    "INVALID_REQUEST": 400,
    "UNAUTHENTICATED": 401,
    "NOT_ALLOWED": 403,
    "TOKEN_INVALID": 403,
    "NOT_FOUND": 404,
    "ALREADY_RESUMED": 409,
    "CANCELLED": 409,
    "IDEMPOTENCY_CONFLICT": 409,
    "STALE_VERSION": 409,
    "STILL_PENDING": 409,
    "DENIED": 409,
    "ALREADY_CLAIMED": 409,
    "OUTCOME_UNKNOWN": 409,
    "STOPPED": 409,
    "STALE_CLAIM": 409,
    "ACTION_CHANGED": 409,
    "WORKSPACE_CHANGED": 409,
    "EXPIRED": 410,
    "TOO_LARGE": 413,
    "INVALID_ANSWER": 422,
    "BUSY": 429,
    "STORE_UNAVAILABLE": 503,
    "UNSUPPORTED_VERSION": 503,
}

_HEADERS = {
    401: {"www-authenticate": 'Bearer realm="pausemesh"'},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


def problem(
    refusal: Refusal, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """`status` is for where HTTP has a more exact one than the code's, such as 415."""
    status = status or STATUS[refusal.code]
    body = problem_body(status, refusal.code, refusal.message)
    if refusal.fields:
        body["fields"] = dict(refusal.fields)
    text = _encode(body)
    if refusal.continuation is not None:
        text = b'%s, "continuation": %s}' % (text[:-1], refusal.continuation.encode())
    return _response(text, status, MEDIA_TYPE, {**retry_after(refusal), **(headers or {})})


def retry_after(refusal: Refusal) -> dict[str, str]:
    return {"retry-after": str(refusal.retry_after)} if refusal.retry_after else {}


def problem_body(status: int, code: Code | None, message: str) -> dict[str, Any]:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": message}
    return body | {"code": code} if code else body


def error_response(body: Any, status: int, media_type: str, headers: Mapping[str, str] | None) -> Response:
    return _response(_encode(body), status, media_type, headers)


def _encode(body: Any) -> bytes:
    """Escaped to ASCII, since a message may quote text that UTF-8 cannot hold."""
    return json.dumps(body).encode("ascii")


def _response(text: bytes, status: int, media_type: str, headers: Mapping[str, str] | None) -> Response:
    given = {name.lower(): value for name, value in (headers or {}).items()}
    return Response(text, status, _HEADERS.get(status, {}) | given, media_type)


def store_is_unavailable() -> Refusal:
    """For a caller who is not known yet: the store's own message names its path."""
    return Refusal("STORE_UNAVAILABLE", "The store cannot be read just now. Try again shortly.")
