"""The check of a team's server, and of the key for it."""

from ...core import Refusal
from ..connection import client_of
from .findings import Finding, Installation, fault, ok, warning


async def check_server(installation: Installation) -> list[Finding]:
    settings = installation.settings
    assert settings is not None
    found: list[Finding] = []
    try:
        async with client_of(settings, retry=False) as client:
            access = await client.access()
            await client.list(limit=1)
    except Refusal as refusal:
        if refusal.code == "UNAUTHENTICATED":
            return [fault(refusal.message, "The operator makes one with: pausemesh key add NAME --role ROLE")]
        return [fault(refusal.message, "Put that right, or unset PAUSEMESH_URL to use a local store.")]
    if access.role == "unchecked":
        found.append(warning(f"{client.url} checks no keys.", "Start it without --no-auth before real use."))
    else:
        found.append(ok(f"{client.url} answers, and takes the key for the {access.role} {access.name}."))
    if settings.allow_plain_http and client.url.startswith("http:"):
        found.append(warning("The key travels unencrypted.", "Put TLS before the server, and use https://."))
    return found
