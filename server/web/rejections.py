"""Refusals at the level of HTTP, in the shape that each protocol's clients read."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.responses import Response

from ...core import Code
from .problems import MEDIA_TYPE, error_response, problem_body


class Rejection(Exception):
    """A refusal at the level of HTTP. Only a fault of the server itself has no `code`."""

    def __init__(
        self, status: int, code: Code | None, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, code)
        self.status = status
        self.code: Code | None = code
        self.message = message
        self.headers = headers


Shape = Callable[[Rejection], Response]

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


def as_problem(rejection: Rejection) -> Response:
    body = problem_body(rejection.status, rejection.code, rejection.message)
    return error_response(body, rejection.status, MEDIA_TYPE, rejection.headers)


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
    return _json(rejection, {"error": error})


def as_ag_ui(rejection: Rejection) -> Response:
    event = {"type": "RUN_ERROR", "message": rejection.message}
    return _json(rejection, event | {"code": rejection.code} if rejection.code else event)


def _error_info(rejection: Rejection) -> list[dict[str, str]]:
    if rejection.code is None:
        return []
    kind = "type.googleapis.com/google.rpc.ErrorInfo"
    return [{"@type": kind, "reason": rejection.code, "domain": "pausemesh"}]


def _json_rpc(rejection: Rejection, data: object) -> Response:
    error = {"code": -32603 if rejection.status >= 500 else -32600, "message": rejection.message}
    return _json(rejection, {"jsonrpc": "2.0", "id": None, "error": error | ({"data": data} if data else {})})


def _json(rejection: Rejection, body: Any) -> Response:
    return error_response(body, rejection.status, "application/json", rejection.headers)
