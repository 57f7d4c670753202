"""Refusals as A2A's errors. The SDK knows an error by its exact class, and shows the text of any other."""

import logging
from collections.abc import Generator, Mapping
from contextlib import contextmanager

from a2a.server.context import ServerCallContext
from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    InvalidRequestError,
    TaskNotFoundError,
    UnsupportedOperationError,
)

from ....core import Code, Refusal
from ...web.problems import retry_after

OUTCOME = "pausemesh.a2a.outcome"
"""In the ASGI scope once a request has reached the handler: the code that it was refused with, or None."""
HEADERS = "pausemesh.a2a.headers"
"""In the ASGI scope after a refusal: what its response should carry."""
SETTLED: tuple[Code, ...] = ("ALREADY_RESUMED", "CANCELLED", "EXPIRED")

_log = logging.getLogger("pausemesh.a2a")
_ERRORS: Mapping[Code, type[A2AError]] = {
    "NOT_FOUND": TaskNotFoundError,
    "NOT_ALLOWED": InvalidRequestError,
    "BUSY": InternalError,
    "STORE_UNAVAILABLE": InternalError,
    "UNSUPPORTED_VERSION": InternalError,
    **dict.fromkeys(SETTLED, UnsupportedOperationError),
}


def a2a_error(refusal: Refusal, kind: type[A2AError] | None = None) -> A2AError:
    message = refusal.message
    if refusal.code in ("STORE_UNAVAILABLE", "UNSUPPORTED_VERSION"):
        # Its own message names the store's path, which is the operator's business.
        _log.error("store refused", extra={"facts": {"code": refusal.code}})
        message = "The store cannot be used just now. Try again, with the same message id."
    data = {"code": refusal.code}
    if refusal.continuation is not None:
        data |= {"taskId": refusal.continuation.id, "status": refusal.continuation.status}
    return (kind or _ERRORS.get(refusal.code, InvalidParamsError))(message, data)


@contextmanager
def as_a2a_errors(context: ServerCallContext) -> Generator[None]:
    scope = context.state["scope"]
    scope[OUTCOME] = None
    try:
        yield
    except A2AError:
        raise
    except Refusal as refusal:
        scope[OUTCOME], scope[HEADERS] = refusal.code, retry_after(refusal)
        raise a2a_error(refusal) from None
    except Exception:
        _log.exception("request failed")
        raise InternalError("The server failed. Its log has the place.") from None
