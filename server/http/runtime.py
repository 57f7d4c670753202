"""What every HTTP door is given. A door is `open_door(runtime)`: an async context that yields its routes."""

from dataclasses import dataclass, field, replace

import anyio
from starlette.types import Scope

from ...core import Caller, Continuations, Via
from ..settings import Settings

CALLER = "pausemesh.caller"
"""Where in the ASGI scope the gate leaves the caller that it let in."""


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    service: Continuations
    no_auth: bool = False
    stopping: anyio.Event = field(default_factory=anyio.Event)
    """Set when the server begins to shut down. Waits and streams then end with what stands."""

    def service_for(self, scope: Scope, via: Via | None) -> Continuations:
        caller: Caller = scope[CALLER]
        return self.service.acting_as(replace(caller, via=via))
