"""What every HTTP surface is given. Each has `mount_surface(runtime)`, which yields its routes."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import quote

import anyio
from starlette.datastructures import Headers
from starlette.types import Scope

from ...core import Caller, Continuations, Via
from ...core.identity.authentication import Authenticator, StoreAuthenticator
from ..settings import Settings

if TYPE_CHECKING:
    from ...adapters.oidc.sign_on import SignOn

CALLER = "pausemesh.caller"
"""Where in the ASGI scope the middleware leaves the caller that it let in."""


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    service: Continuations
    no_auth: bool = False
    stopping: anyio.Event = field(default_factory=anyio.Event)
    """Set when the server begins to shut down. Waits and streams then end with what stands."""
    authenticator: Authenticator = field(default_factory=StoreAuthenticator)
    sign_on: "SignOn | None" = None

    def service_for(self, scope: Scope, via: Via | None) -> Continuations:
        caller: Caller = scope[CALLER]
        service = self.service.acting_as(replace(caller, via=via))
        service.inbox_url = self.inbox_url(scope)
        return service

    def inbox_url(self, scope: Scope) -> str:
        """As this request's sender reaches it. The middleware has checked the Host."""
        host = Headers(scope=scope).get("host", "localhost")
        here = f"{scope['scheme']}://{host}{quote(scope.get('root_path', '').rstrip('/'))}"
        return f"{self.settings.public_url or here}/inbox"
