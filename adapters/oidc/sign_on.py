"""Identifies people through the provider: sign-in to the inbox, and access tokens in place of API keys."""

import hmac
import time
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple, cast
from urllib.parse import quote_plus, urlencode

from ...core import Caller, Refusal, Store
from ...core.credentials import is_secure
from ...core.identity import people, sign_ins
from ...core.identity.authentication import ExplainedRefusal, Identity, StoreAuthenticator
from .provider import Claims, GrantEnded, Provider, refused, unavailable

_GOOGLE = "https://accounts.google.com"
_ENTRA = "https://login.microsoftonline."


def subjects_of(issuer: str, claims: Claims) -> list[str]:
    """The ids of the account, beginning with `sub`.

    Entra's `sub` differs for each application, but its `oid` does not. In Okta's access tokens, `sub` is the
    login, and `uid` is what its ID tokens have as `sub`.
    """
    issuer, kinds = issuer.rstrip("/"), {"sub": "", "uid": "", "oid": "oid "}
    return [f"{issuer} {kind}{claims[name]!a}" for name, kind in kinds.items() if name in claims]


def verified_address(claims: Claims) -> str | None:
    address = claims.get("email")
    if not isinstance(address, str) or "@" not in address or not address.isprintable():
        return None
    # A private Google account keeps its verified address after its holder has left the company.
    if claims.get("iss") == _GOOGLE and not (claims.get("hd") or address.lower().endswith("@gmail.com")):
        return None
    # Entra uses `xms_edov` instead, and some providers send the value as a string.
    verified = claims.get("email_verified", claims.get("xms_edov"))
    return address if verified is True or verified in ("true", "1") else None


def _claim(claims: Claims, name: str) -> Any:
    """Auth0's claim names contain dots, while Keycloak nests its claims."""
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = cast("Claims", found).get(part) if isinstance(found, dict) else None
    return found


def groups_in(claims: Claims, name: str) -> list[str]:
    """Keycloak writes groups as paths."""
    found = _claim(claims, name)
    listed = cast("list[Any]", found) if isinstance(found, list) else [found]
    names = [each for each in listed if isinstance(each, str) and each.isprintable()]
    return list(dict.fromkeys([*names, *(each[1:] for each in names if each.startswith("/"))]))


def _client_of(claims: Claims) -> str | None:
    named = (claims.get(name) for name in ("client_id", "azp", "cid", "appid"))
    return next((each for each in named if isinstance(each, str) and each.isprintable()), None)


def _is_access_token(header: Claims, claims: Claims) -> bool:
    """Rule out ID tokens, which have the same signer and an audience that any new client can choose."""
    if str(header.get("typ")).lower() in ("at+jwt", "application/at+jwt") or claims.get("typ") == "Bearer":
        return True
    is_for_a_sign_in = claims.keys() & {"nonce", "at_hash", "c_hash"} or claims.get("token_use") == "id"
    # Entra's token for an app has no scopes, and no `roles` unless some were assigned.
    is_an_apps = "roles" in claims or claims.get("idtyp") == "app" or claims.get("oid") == claims["sub"]
    has_grant = claims.keys() & {"scope", "scp", "gty"} or (is_an_apps and _client_of(claims))
    return bool(has_grant and not is_for_a_sign_in)


class Attempt(NamedTuple):
    state: str
    nonce: str
    verifier: str


class ProviderGrant(NamedTuple):
    """What lets us ask the provider about a person again."""

    sub: str
    access_token: str
    refresh_token: str | None
    userinfo_has_groups: bool
    """Entra's never has. A provider whose userinfo does may leave the claim out when the last group goes."""


class SignedOn(NamedTuple):
    address: str
    subjects: list[str]
    groups: list[str] | None
    """None if the provider failed to say."""
    grant: ProviderGrant


@dataclass(frozen=True)
class SignOn:
    provider: Provider
    client_id: str
    client_secret: str | None = field(repr=False)
    redirect_uri: str
    groups_claim: str

    async def address_for(self, attempt: Attempt, *, as_another: bool = False) -> str:
        """Return the provider's URL to which the browser is sent to sign in."""
        document = await self.provider.document()
        endpoint = document.get("authorization_endpoint")
        if not isinstance(endpoint, str) or not is_secure(endpoint):
            raise unavailable("names no https:// address for signing in")
        # Okta sends groups only under `groups`, and Entra sends `oid` only under `profile`. A refresh token
        # lets us check the groups again. Some providers refuse a scope that they do not have.
        is_entra = self.provider.issuer.startswith(_ENTRA)
        wanted = ("groups", "offline_access", *["profile"] * is_entra)
        scopes = [
            "openid",
            "email",
            *(each for each in wanted if each in (document.get("scopes_supported") or ())),
        ]
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect_uri,
            "scope": " ".join(scopes),
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": urlsafe_b64encode(sha256(attempt.verifier.encode()).digest()).rstrip(b"="),
            "code_challenge_method": "S256",
        }
        if as_another:
            offers_choice = "select_account" in (document.get("prompt_values_supported") or ())
            query["prompt"] = (
                "select_account" if offers_choice or is_entra or document["issuer"] == _GOOGLE else "login"
            )
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    async def finish(self, attempt: Attempt, code: str) -> SignedOn:
        tokens = await self.exchange(code, attempt.verifier)
        _, claims = await self.provider.verified(str(tokens.get("id_token")), self.client_id)
        is_ours = hmac.compare_digest(ascii(claims.get("nonce")), ascii(attempt.nonce))
        if not is_ours or claims.get("azp", self.client_id) != self.client_id:
            raise Refusal("UNAUTHENTICATED", "The provider's reply is for another sign-in. Start again.")
        access_token, more = str(tokens.get("access_token")), None
        try:  # A provider may leave the groups, the address or its verification out of the ID token.
            more = await self._userinfo(claims["sub"], access_token)
        except Refusal:
            if verified_address(claims) is None:
                raise
        if more and claims.get("email") in (None, more.get("email")):
            claims = more | claims
        if (address := verified_address(claims)) is None:
            raise Refusal("NOT_ALLOWED", "The provider has no verified address for you. Verify it there.")
        is_known = more is not None or _claim(claims, self.groups_claim) is not None
        has_groups = _claim(more or {}, self.groups_claim) is not None
        return SignedOn(
            address,
            subjects_of(self.provider.issuer, claims),
            groups_in(claims, self.groups_claim) if is_known else None,
            ProviderGrant(claims["sub"], access_token, tokens.get("refresh_token"), has_groups),
        )

    async def renewed(self, grant: ProviderGrant) -> tuple[ProviderGrant, str | None]:
        """Use the refresh token, if there is one. Returns any new ID token too. Raises `GrantEnded`."""
        if not grant.refresh_token:
            return grant, None
        tokens = await self._tokens({"grant_type": "refresh_token", "refresh_token": grant.refresh_token})
        access_token, refresh_token = str(tokens.get("access_token")), tokens.get("refresh_token")
        newer = grant._replace(access_token=access_token, refresh_token=refresh_token or grant.refresh_token)
        return newer, tokens.get("id_token")

    async def groups_now(self, grant: ProviderGrant, id_token: str | None) -> list[str]:
        """Raises `GrantEnded` if only a new sign-in can tell."""
        claims = (await self.provider.verified(id_token, self.client_id))[1] if id_token else None
        if claims is not None and claims["sub"] != grant.sub:
            raise unavailable("replied about someone else")
        if claims is None or _claim(claims, self.groups_claim) is None:
            more = await self._userinfo(grant.sub, grant.access_token, ends_grant=True)
            if grant.userinfo_has_groups or _claim(more, self.groups_claim) is not None:
                claims = more
        if claims is None:
            raise GrantEnded("UNAUTHENTICATED", "The identity provider names groups only at a sign-in.")
        return groups_in(claims, self.groups_claim)

    async def exchange(self, code: str, verifier: str) -> Claims:
        data = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return await self._tokens(data | {"redirect_uri": self.redirect_uri})

    async def _tokens(self, data: dict[str, str]) -> Claims:
        document = await self.provider.document()
        methods = document.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        auth = None
        if self.client_secret and "client_secret_basic" in methods:
            auth = quote_plus(self.client_id), quote_plus(self.client_secret)
        else:
            data["client_id"] = self.client_id
            if self.client_secret:
                data["client_secret"] = self.client_secret
        endpoint, is_refresh = document.get("token_endpoint"), "refresh_token" in data
        return await self.provider.call(endpoint, "a sign-in", ends_grant=is_refresh, data=data, auth=auth)

    async def _userinfo(self, sub: str, access_token: str, *, ends_grant: bool = False) -> Claims:
        if not (endpoint := (await self.provider.document()).get("userinfo_endpoint")):
            return {}
        headers = {"authorization": f"Bearer {access_token}"}
        found = await self.provider.call(endpoint, "the person", ends_grant=ends_grant, headers=headers)
        if found.get("sub") != sub:
            raise unavailable("replied about someone else")
        return found


@dataclass(frozen=True)
class ProviderAuthenticator(StoreAuthenticator):
    provider: Provider
    audience: str
    agents: Sequence[str]
    approvers: Sequence[str]
    groups_claim: str

    async def bearer(self, store: Store, secret: str) -> Identity:
        """A token always gets the agent role, since a person's agent carries that person's claims."""
        if not self.agents or secret.startswith("pmk_") or "." not in secret:
            return await super().bearer(store, secret)
        header, claims = await self.provider.verified(secret, self.audience)
        name, expires = f"oidc:{claims['sub']}", float(claims["exp"])
        if not _is_access_token(header, claims):
            raise refused("is not an access token")
        if not name.isprintable() or len(name) > 300:
            raise refused("has a subject that cannot be a name")
        bound = await people.address_of(store, subjects_of(self.provider.issuer, claims))
        address = verified_address(claims) or bound
        groups = groups_in(claims, self.groups_claim)
        if not (people.admits(self.agents, address, groups) or _client_of(claims) in self.agents):
            why = "This token has no verified address, group or client that `oidc_agents` lists."
            raise ExplainedRefusal("NOT_ALLOWED", f"{why} Ask the operator.")

        async def is_still_valid() -> bool:
            # A name that is not verified lets nobody in, but it is enough to keep someone out.
            said = map(claims.get, ("email", "sub", "upn", "preferred_username"))
            named = {each for each in (address, bound, *said) if isinstance(each, str) and "@" in each}
            return time.time() < expires and not any([await people.is_revoked(store, each) for each in named])

        if not await is_still_valid():
            raise ExplainedRefusal("NOT_ALLOWED", "This person's access has been revoked. Ask the operator.")
        return Identity(
            Caller(name, "agent", None, acts_for=address), is_still_valid, seconds_left=expires - time.time()
        )

    async def signed_in(self, store: Store, secret: str) -> Identity | None:
        found = await super().signed_in(store, secret)
        if found and found.caller.vouched_by == sign_ins.SIGN_ON:
            return found if people.admits(self.approvers, found.caller.name, found.caller.groups) else None
        return found
