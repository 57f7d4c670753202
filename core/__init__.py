"""The rules of a continuation. Pure: no I/O and no protocol."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each name is imported when it is first used: the hook needs `core.times`, and has no time for Pydantic.
if TYPE_CHECKING:
    from .errors import Code, Refusal
    from .identity.authority import Caller, Role
    from .limits import Limits
    from .model import Action, Actor, Event, Kind, Outcome, Status, Via, Work
    from .operations import Operations
    from .ports import Store
    from .service import Continuations
    from .view import Claimed, Continuation, Page
else:
    _MODULES = {
        "errors": "Code Refusal",
        "identity.authority": "Caller Role",
        "limits": "Limits",
        "model": "Action Actor Event Kind Outcome Status Via Work",
        "operations": "Operations",
        "ports": "Store",
        "service": "Continuations",
        "view": "Claimed Continuation Page",
    }

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
