"""Where each operation is in the REST API. The server's routes and the client both follow this."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..core import Event, Role
from ..core.operations import OPERATIONS

_ALL = "/v1/continuations"
ONE = f"{_ALL}/{{id}}"
ACCESS = "/v1/access"
AUDIT = "/v1/audit"
POLICY = "/v1/policy"
# A wait is a long-polling `get`. Its `seconds` go in the query as `wait`.
_PATHS = {"pause": _ALL, "list": _ALL, "get": ONE, "wait": ONE, "history": f"{ONE}/events"}


class RestRoute(NamedTuple):
    method: Literal["GET", "POST"]
    """The arguments of a GET are its query, and those of a POST its body."""
    path: str


ROUTES = {
    name: RestRoute("POST" if operation.changes else "GET", _PATHS.get(name, f"{ONE}/{name}"))
    for name, operation in OPERATIONS.items()
}


@dataclass(frozen=True, slots=True)
class History:
    events: list[Event]


@dataclass(frozen=True, slots=True)
class PublishedPolicy:
    """The server's `policy.toml`, without its groups and examples. Null if it has none."""

    policy: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class Access:
    """Whom the key stands for, and the longest lease that a claim may name."""

    name: str
    role: Role
    max_hold_seconds: float
