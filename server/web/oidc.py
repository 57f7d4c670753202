"""Sets up the OIDC provider from the settings, and serves the metadata that leads OAuth clients to it."""

from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...core.identity.authentication import Authenticator, StoreAuthenticator
from ..settings import Settings

if TYPE_CHECKING:
    from ...adapters.oidc.sign_on import SignOn

METADATA = "/.well-known/oauth-protected-resource/mcp"
CALLBACK = "/inbox/oidc/callback"


def from_settings(settings: Settings) -> "tuple[Authenticator, SignOn | None]":
    """The authenticator for requests, and the inbox's single sign-on if `settings` configure one."""
    if not settings.oidc_issuer:
        return StoreAuthenticator(), None
    from ...adapters.oidc.provider import Provider
    from ...adapters.oidc.sign_on import ProviderAuthenticator, SignOn

    provider, claim = Provider(settings.oidc_issuer), settings.oidc_groups_claim
    authenticator = ProviderAuthenticator(
        provider, audience(settings), settings.oidc_agents, settings.oidc_approvers, claim
    )
    if not settings.oidc_client_id:
        return authenticator, None
    callback = f"{settings.public_url}{CALLBACK}"
    return authenticator, SignOn(
        provider, settings.oidc_client_id, settings.oidc_client_secret, callback, claim
    )


def audience(settings: Settings) -> str:
    """The audience that an access token must name."""
    return settings.oidc_audience or f"{settings.public_url}/mcp"


def challenge(settings: Settings) -> dict[str, str]:
    """The headers that tell an OAuth client, in a 401, where to get a token."""
    where = f'Bearer realm="pausemesh", resource_metadata="{settings.public_url}{METADATA}"'
    where += f', scope="{" ".join(settings.oidc_scopes)}"' * bool(settings.oidc_scopes)
    return {"www-authenticate": where} if settings.oidc_agents else {}


def routes(settings: Settings) -> list[Route]:
    async def metadata(request: Request) -> Response:
        return JSONResponse(
            {
                "resource": f"{settings.public_url}/mcp",
                "resource_name": "PauseMesh",
                "authorization_servers": [settings.oidc_issuer],
                "scopes_supported": list(settings.oidc_scopes),
                "bearer_methods_supported": ["header"],
            }
        )

    return [Route(METADATA, metadata)] if settings.oidc_agents else []
