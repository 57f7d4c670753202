"""A person's sign-in at the provider: the authorization code flow, with PKCE and a nonce."""

import hmac
from base64 import urlsafe_b64encode
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote_plus, urlencode

from ...core import Refusal
from ...core.credentials import is_secure
from . import claims as read
from .provider import Claims, Provider, unavailable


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
        """Where the browser goes."""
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
        claims = await self._completed(claims, str(tokens.get("access_token")))
        if (address := read.verified_address(claims)) is None:
            raise Refusal("NOT_ALLOWED", "The provider has no verified address for you. Verify it there.")
        return SignedOn(
            address, read.subject(self.provider.issuer, claims), read.groups(claims, self.groups_claim)
        )

    async def exchange(self, code: str, verifier: str) -> Claims:
        document = await self.provider.document()
        data = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        data |= {"redirect_uri": self.redirect_uri}
        methods = document.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        auth = None
        if self.client_secret and "client_secret_basic" in methods:
            auth = quote_plus(self.client_id), quote_plus(self.client_secret)
        else:
            data |= {"client_id": self.client_id} | (
                {"client_secret": self.client_secret} if self.client_secret else {}
            )
        return await self.provider.call(document.get("token_endpoint"), "a sign-in", data=data, auth=auth)

    async def _completed(self, claims: Claims, access_token: str) -> Claims:
        """A provider may leave the address and the groups out of the ID token."""
        endpoint = (await self.provider.document()).get("userinfo_endpoint")
        if not endpoint or ("email" in claims and read.groups(claims, self.groups_claim)):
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
