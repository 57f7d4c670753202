"""HTTP error responses: RFC 9457 problem details, or the shape that another protocol's clients expect."""

import json
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from ...core import Code, Refusal

_PROBLEM_JSON = "application/problem+json"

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
_RPC_STATUS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
}


class Rejection(Exception):
    """An error with its own HTTP status. `code` is None only for an unexpected failure of the server."""

    def __init__(
        self, status: int, code: Code | None, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, code)
        self.status = status
        self.code: Code | None = code
        self.message = message
        self.headers = headers


Shape = Callable[[Rejection], Response]
"""Formats a rejection for one protocol. Each `as_…` function below is one."""


def problem(refusal: Refusal) -> Response:
    """`refusal` as problem details, with its field errors and the continuation's current state."""
    status = STATUS[refusal.code]
    body = _problem_body(status, refusal.code, refusal.message)
    if refusal.fields:
        body["fields"] = dict(refusal.fields)
    text = _encode(body)
    if refusal.continuation is not None:
        text = b'%s, "continuation": %s}' % (text[:-1], refusal.continuation.encode())
    return _response(text, status, _PROBLEM_JSON, retry_after(refusal))


def retry_after(refusal: Refusal) -> dict[str, str]:
    return {"retry-after": str(refusal.retry_after)} if refusal.retry_after else {}


def json_error(body: Any, status: int, headers: Mapping[str, str] | None) -> Response:
    return _response(_encode(body), status, "application/json", headers)


def store_is_unavailable() -> Refusal:
    """The refusal for an unauthenticated caller, since the store's own message would reveal its path."""
    return Refusal("STORE_UNAVAILABLE", "The store cannot be read just now. Try again shortly.")


def as_problem(rejection: Rejection) -> Response:
    body = _problem_body(rejection.status, rejection.code, rejection.message)
    return _response(_encode(body), rejection.status, _PROBLEM_JSON, rejection.headers)


def as_mcp(rejection: Rejection) -> Response:
    return _json_rpc(rejection, rejection.code and {"code": rejection.code})


def as_a2a(rejection: Rejection) -> Response:
    return _json_rpc(rejection, _error_info(rejection))


def as_a2a_rest(rejection: Rejection) -> Response:
    error = {
        "code": rejection.status,
        "status": _RPC_STATUS.get(rejection.status, "INVALID_ARGUMENT"),
        "message": rejection.message,
        "details": _error_info(rejection),
    }
    return json_error({"error": error}, rejection.status, rejection.headers)


def as_ag_ui(rejection: Rejection) -> Response:
    event = {"type": "RUN_ERROR", "message": rejection.message}
    body = event | {"code": rejection.code} if rejection.code else event
    return json_error(body, rejection.status, rejection.headers)


def _error_info(rejection: Rejection) -> list[dict[str, str]]:
    if rejection.code is None:
        return []
    kind = "type.googleapis.com/google.rpc.ErrorInfo"
    return [{"@type": kind, "reason": rejection.code, "domain": "pausemesh"}]


def _json_rpc(rejection: Rejection, data: object) -> Response:
    error = {"code": -32603 if rejection.status >= 500 else -32600, "message": rejection.message}
    body = {"jsonrpc": "2.0", "id": None, "error": error | ({"data": data} if data else {})}
    return json_error(body, rejection.status, rejection.headers)


def _problem_body(status: int, code: Code | None, message: str) -> dict[str, Any]:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": message}
    return body | {"code": code} if code else body


def _encode(body: Any) -> bytes:
    """Escaped to ASCII, since a message may quote text that UTF-8 cannot hold."""
    return json.dumps(body).encode("ascii")


def _response(text: bytes, status: int, media_type: str, headers: Mapping[str, str] | None) -> Response:
    given = {name.lower(): value for name, value in (headers or {}).items()}
    return Response(text, status, _HEADERS.get(status, {}) | given, media_type)
