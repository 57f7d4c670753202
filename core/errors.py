"""Refusals: what a caller gets instead of a result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, cast

if TYPE_CHECKING:  # Every command imports this, and the guard starts without the model.
    from .view import Continuation

Code = Literal[
    "NOT_FOUND",
    "INVALID_REQUEST",
    "INVALID_ANSWER",
    "TOO_LARGE",
    "UNAUTHENTICATED",
    "NOT_ALLOWED",
    "TOKEN_INVALID",
    "ALREADY_RESUMED",
    "CANCELLED",
    "EXPIRED",
    "IDEMPOTENCY_CONFLICT",
    "STALE_VERSION",
    "STILL_PENDING",
    "DENIED",
    "ALREADY_CLAIMED",
    "OUTCOME_UNKNOWN",
    "STOPPED",
    "STALE_CLAIM",
    "ACTION_CHANGED",
    "WORKSPACE_CHANGED",
    "BUSY",
    "STORE_UNAVAILABLE",
    "UNSUPPORTED_VERSION",
]


class Refusal(Exception):
    """An operation was not carried out. The message may quote the caller's text, so log only the code."""

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        continuation: "Continuation | None" = None,
        fields: Mapping[str, str] | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code: Code = code
        self.message = message
        self.continuation = continuation
        """The continuation as it is now, if the caller may see it."""
        self.fields: Mapping[str, str] = fields or {}
        """For an invalid answer: what is wrong with each part of it, by JSON Pointer."""
        self.retry_after = retry_after
        """For a limit that time may lift: the seconds until another try is worth making."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {"error": {"code": self.code, "message": self.message}}
        if self.continuation is not None:
            body["continuation"] = self.continuation.to_json()
        return body


class Unwritable(Refusal):
    """The store takes no commit, as on a full disk, but may still be read."""


class StoreOutage(Refusal):
    """The store cannot be reached. It has logged that, and logs its return, so its callers need not."""


def is_outage(error: BaseException) -> bool:
    return isinstance(innermost(error), StoreOutage)


def innermost(error: BaseException) -> BaseException:
    """Task groups wrap whatever passes through them."""
    if isinstance(error, BaseExceptionGroup):
        return innermost(cast("BaseExceptionGroup[BaseException]", error).exceptions[0])
    return error
