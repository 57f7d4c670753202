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
from .provider import Claims, Provider, refused, unavailable

_GOOGLE = "https://accounts.google.com"


def _subject(issuer: str, claims: Claims) -> str:
    return f"{issuer.rstrip('/')} {claims['sub']!a}"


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


def groups_in(claims: Claims, name: str) -> list[str]:
    """Auth0's claim names contain dots, while Keycloak nests its claims and writes groups as paths."""
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = cast("Claims", found).get(part) if isinstance(found, dict) else None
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
    has_grant = claims.keys() & {"scope", "scp", "gty"} or ("roles" in claims and _client_of(claims))
    return bool(has_grant and not is_for_a_sign_in)


class Attempt(NamedTuple):
    state: str
    nonce: str
    verifier: str


class SignedOn(NamedTuple):
    address: str
    subject: str
    groups: list[str]


@dataclass(frozen=True)
class SignOn:
    provider: Provider
    client_id: str
    client_secret: str | None = field(repr=False)
    redirect_uri: str
    groups_claim: str

    async def address_for(self, attempt: Attempt) -> str:
        """Return the provider's URL to which the browser is sent to sign in."""
        document = await self.provider.document()
        endpoint = document.get("authorization_endpoint")
        if not isinstance(endpoint, str) or not is_secure(endpoint):
            raise unavailable("names no https:// address for signing in")
        # Okta sends groups only under this scope, and others refuse a scope that they do not have.
        scopes = ["openid", "email", *{"groups"}.intersection(document.get("scopes_supported") or ())]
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
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    async def finish(self, attempt: Attempt, code: str) -> SignedOn:
        tokens = await self.exchange(code, attempt.verifier)
        _, claims = await self.provider.verified(str(tokens.get("id_token")), self.client_id)
        is_ours = hmac.compare_digest(ascii(claims.get("nonce")), ascii(attempt.nonce))
        if not is_ours or claims.get("azp", self.client_id) != self.client_id:
            raise Refusal("UNAUTHENTICATED", "The provider's reply is for another sign-in. Start again.")
        claims = await self._with_userinfo(claims, str(tokens.get("access_token")))
        if (address := verified_address(claims)) is None:
            raise Refusal("NOT_ALLOWED", "The provider has no verified address for you. Verify it there.")
        return SignedOn(address, _subject(self.provider.issuer, claims), groups_in(claims, self.groups_claim))

    async def exchange(self, code: str, verifier: str) -> Claims:
        document = await self.provider.document()
        data = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        data |= {"redirect_uri": self.redirect_uri}
        methods = document.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        auth = None
        if self.client_secret and "client_secret_basic" in methods:
            auth = quote_plus(self.client_id), quote_plus(self.client_secret)
        else:
            data["client_id"] = self.client_id
            if self.client_secret:
                data["client_secret"] = self.client_secret
        return await self.provider.call(document.get("token_endpoint"), "a sign-in", data=data, auth=auth)

    async def _with_userinfo(self, claims: Claims, access_token: str) -> Claims:
        """A provider may leave the address and the groups out of the ID token."""
        endpoint = (await self.provider.document()).get("userinfo_endpoint")
        if not endpoint or ("email" in claims and groups_in(claims, self.groups_claim)):
            return claims
        try:
            more = await self.provider.call(
                endpoint, "the person", headers={"authorization": f"Bearer {access_token}"}
            )
        except Refusal:
            if "email" not in claims:
                raise
            return claims
        is_the_same = more.get("sub") == claims["sub"] and claims.get("email") in (None, more.get("email"))
        return more | claims if is_the_same else claims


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
        address = verified_address(claims)
        address = address or await people.address_of(store, _subject(self.provider.issuer, claims))
        groups = groups_in(claims, self.groups_claim)
        if not (people.admits(self.agents, address, groups) or _client_of(claims) in self.agents):
            why = "This token has no verified address, group or client that `oidc_agents` lists."
            raise ExplainedRefusal("NOT_ALLOWED", f"{why} Ask the operator.")

        async def is_still_valid() -> bool:
            named = {each for each in (address, claims.get("email")) if isinstance(each, str)}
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
