"""Durable pauses for agents: asked once, answered once, acted on once.

@pausemesh.requires_approval("Refund {amount} on {order}?", key="refund:{order}")
def refund(order: str, amount: int) -> str: ...

with pausemesh.connect() as mesh:
    region = mesh.ask("Which region?", choices=["eu", "us"])
"""

# Each name is imported when it is first used, so that importing this costs nothing. Not even `typing` is.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import testing
    from .core import Action, Actor, Caller, Claimed, Continuation, Event, Operations, Page, Refusal
    from .core.model import Comment, Demand, Escalation, Gap, Later, LossEntry, Need, Snapshot, Steer
    from .core.workspaces import Changed, Drift
    from .library.blocking import Connection, connect
    from .library.connection import AsyncConnection, connect_async
    from .library.decorator import current, requires_approval
    from .policy.file import PolicyFile
    from .server.settings import SettingsError
else:
    _MODULES = {
        "core": "Action Actor Caller Claimed Continuation Event Operations Page Refusal",
        "core.model": "Comment Demand Escalation Gap Later LossEntry Need Snapshot Steer",
        "core.workspaces": "Changed Drift",
        "policy.file": "PolicyFile",
        "library.blocking": "Connection connect",
        "library.connection": "AsyncConnection connect_async",
        "library.decorator": "current requires_approval",
        "server.settings": "SettingsError",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "testing":
            return import_module(f"{__name__}.testing")
        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Action",
    "Actor",
    "AsyncConnection",
    "Caller",
    "Changed",
    "Claimed",
    "Comment",
    "Connection",
    "Continuation",
    "Demand",
    "Drift",
    "Escalation",
    "Event",
    "Gap",
    "Later",
    "LossEntry",
    "Need",
    "Operations",
    "Page",
    "PolicyFile",
    "Refusal",
    "SettingsError",
    "Snapshot",
    "Steer",
    "connect",
    "connect_async",
    "current",
    "requires_approval",
    "testing",
]
