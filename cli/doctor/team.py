"""Checks of a team's server, its identity provider and Slack. None signs anyone in, or posts anything."""

import secrets

from ...core import Refusal
from ...core.identity.demands import is_address
from ...server.settings import Settings
from ..connection import client_of
from .findings import Finding, Installation, fault, ok, warning, with_ok_unless_faulty

_SCOPES = ("chat:write", "users:read", "users:read.email")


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
        return [fault(refusal.message, "Fix that, or unset PAUSEMESH_URL to use a local store.")]
    if access.role == "unchecked":
        found.append(warning(f"{client.url} checks no keys.", "Start it without --no-auth before real use."))
    else:
        found.append(ok(f"{client.url} answers, and accepts the key of the {access.role} {access.name}."))
    if settings.allow_plain_http and client.url.startswith("http:"):
        found.append(warning("The key travels unencrypted.", "Put TLS in front of it, and use https://."))
    return found


async def check_provider(installation: Installation) -> list[Finding]:
    if not (settings := installation.settings) or not settings.oidc_issuer:
        return []
    from ...adapters.oidc.provider import Provider
    from ...server.web import oidc

    try:
        document = await Provider(settings.oidc_issuer).document()
    except Refusal as refusal:
        return [fault(refusal.message, "Check `oidc_issuer`, and that this machine reaches it.")]
    found = [ok(f"{settings.oidc_issuer} publishes its configuration and keys.")]
    if settings.oidc_agents:
        found.append(ok(f"Access tokens must be JWTs for the audience {oidc.audience(settings)}."))
        if document["issuer"] != settings.oidc_issuer:
            found.append(
                warning("Clients compare the issuer exactly.", f"Set `oidc_issuer` to {document['issuer']}")
            )
    if sign_on := oidc.from_settings(settings)[1]:
        found += _allow_list(settings)
        try:
            await sign_on.exchange("doctor", secrets.token_hex(32))
        except Refusal as refusal:
            # The provider says `invalid_grant` of a made-up code only after it has accepted the client.
            if "invalid_grant" not in refusal.message:
                return [*found, fault(refusal.message, "Check `oidc_client_id` and `oidc_client_secret`.")]
        found.append(ok(f"It accepts the client. Its redirect URI there must be {sign_on.redirect_uri}"))
    elif not settings.oidc_agents:
        found.append(warning("Nothing uses the provider.", "Set `oidc_client_id`, or `oidc_agents`."))
    return found


def _allow_list(settings: Settings) -> list[Finding]:
    if not settings.oidc_approvers:
        return [fault("Nobody may sign on.", "List addresses, *@domain or groups in `oidc_approvers`.")]
    return [
        warning(f"`oidc_approvers` treats {each} as a group.", f"If it is a domain, write *@{each}")
        for each in settings.oidc_approvers
        if "." in each and not is_address(each)
    ]


async def check_slack(installation: Installation) -> list[Finding]:
    settings = installation.settings
    if not (settings and settings.slack_bot_token and settings.slack_app_token):
        return []
    from ...adapters.slack.api import Api, Failed

    api = Api(settings.slack_api_url, settings.slack_bot_token, settings.slack_app_token)
    try:
        bot = await api.call("auth.test")
    except Failed as failed:
        return [fault(f"{failed.reason}.", "Check `slack_bot_token`, and that this machine reaches Slack.")]
    found: list[Finding] = []
    if missing := [scope for scope in _SCOPES if scope not in bot["scopes"]]:
        found.append(
            fault(f"The app lacks {', '.join(missing)}.", "Make it from the manifest, and install it again.")
        )
    try:
        await api.call("apps.connections.open", as_the_app=True)
    except Failed as failed:
        found.append(
            fault(f"{failed.reason}.", "Give `slack_app_token` an app token with connections:write.")
        )
    if not settings.public_url:
        found.append(warning("Its messages have no link to the inbox.", "Set `public_url`."))
    offers = (
        "Approve and Deny" if settings.slack_show_actions else "only Deny, until `slack_show_actions` is set"
    )
    message = f"The app has both tokens. Invite it to {settings.slack_channel}. Actions get {offers}."
    return with_ok_unless_faulty(found, message)
