"""The rules of a continuation. Pure: no I/O and no protocol."""

from .errors import Code, Refusal
from .identity.authority import Caller, Role
from .limits import Limits
from .model import Action, Actor, Event, Kind, Outcome, Status, Via, Work
from .operations import Operations
from .ports import Store
from .service import Continuations
from .view import Claimed, Continuation, Page

__all__ = [
    "Action",
    "Actor",
    "Caller",
    "Claimed",
    "Code",
    "Continuation",
    "Continuations",
    "Event",
    "Kind",
    "Limits",
    "Operations",
    "Outcome",
    "Page",
    "Refusal",
    "Role",
    "Status",
    "Store",
    "Via",
    "Work",
]
