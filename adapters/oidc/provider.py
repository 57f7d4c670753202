"""Fetches and caches the provider's discovery document and keys, and verifies tokens with them."""

import asyncio
import math
import re
import time
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit

import anyio
import httpx2
import jwt

from ...core.credentials import is_loopback, is_secure
from ...core.identity.authentication import ExplainedRefusal

Claims = dict[str, Any]

_TIMEOUT_SECONDS = 5
_FRESH_SECONDS = 600
# Anyone can send a token that names an unknown key, so the fetches that this causes are rate-limited.
_REFETCH_SECONDS = 5
_LEEWAY_SECONDS = 60
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.MissingRequiredClaimError: "lacks one of `aud`, `exp`, `iss` and `sub`",
}


class GrantEnded(ExplainedRefusal):
    """The provider is up, and no longer accepts the token that we showed it."""


def unavailable(why: str) -> ExplainedRefusal:
    return ExplainedRefusal("STORE_UNAVAILABLE", f"The identity provider {why}. Keys still work.")


def refused(why: str) -> ExplainedRefusal:
    return ExplainedRefusal("UNAUTHENTICATED", f"The token {why}. Get a new one.")


class Provider:
    """Fetches nothing until it is needed. A token signed with a known key never waits for a fetch."""

    def __init__(self, issuer: str) -> None:
        self.issuer = issuer
        self._document: Claims | None = None
        self._keys: list[jwt.PyJWK] = []
        self._fetching: asyncio.Task[ExplainedRefusal | None] | None = None
        self._tried_at = self._missed_at = -math.inf

    async def document(self) -> Claims:
        if self._document is None:
            await self._refresh()
        assert self._document is not None
        return self._document

    async def verified(self, token: str, audience: str) -> tuple[Claims, Claims]:
        """Verify the token, and return its header and its claims."""
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise refused("is not a JWT") from None
        if header.get("alg") not in _ALGORITHMS:
            raise refused("is not signed with a public key")
        issuer = (await self.document())["issuer"]
        if not self._keys_for(header):
            await self._refresh()
        elif time.monotonic() - self._tried_at > _FRESH_SECONDS:
            self._start_fetch()
        # Entra's version 1 tokens name the issuer differently.
        v1_issuer = re.sub(
            r"^https://login\.microsoftonline\.com/([\w-]+)/v2\.0$", r"https://sts.windows.net/\1/", issuer
        )
        for key in self._keys_for(header):
            try:
                claims = jwt.decode(
                    token,
                    key.key,
                    [header["alg"]],
                    {"require": ["aud", "exp", "iss", "sub"]},
                    audience=audience,
                    issuer=[issuer, v1_issuer],
                    leeway=_LEEWAY_SECONDS,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                continue
            except jwt.PyJWTError as error:
                raise refused(_REASONS.get(type(error), "cannot be read")) from None
            if float(claims["exp"]) <= time.time():
                raise refused("has expired")
            return header, claims
        raise refused("is not signed by the identity provider")

    async def call(self, url: object, what: str, *, ends_grant: bool = False, **request: Any) -> Claims:
        """Request a JSON object, with POST if there is `data`. `what` names it in error messages.

        With `ends_grant`, a refusal of the token in the request raises `GrantEnded`.
        """
        if not isinstance(url, str) or not is_secure(url):
            raise unavailable(f"names no https:// address for {what}")
        may_use_proxy = not is_loopback(urlsplit(url).hostname or "")
        try:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                async with httpx2.AsyncClient(trust_env=may_use_proxy) as http:
                    reply = await http.request("POST" if "data" in request else "GET", url, **request)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise unavailable(f"could not be reached for {what} ({type(error).__name__})") from None
        body: Any = None
        with suppress(ValueError):
            body = reply.json()
        match reply.status_code, body:
            case 200, dict():
                return cast("Claims", body)
            case (400, {"error": "invalid_grant"}) | (401 | 403, _) if ends_grant:
                raise GrantEnded("UNAUTHENTICATED", "The identity provider wants you to sign in again.")
            case _, {"error": str(code)} if re.fullmatch(r"[a-z_]{1,40}", code):
                raise unavailable(f"replied {code} when asked for {what}")
            case status, _:
                raise unavailable(f"replied {status}, and no JSON object, when asked for {what}")

    def _keys_for(self, header: Claims) -> list[jwt.PyJWK]:
        return [key for key in self._keys if header.get("kid") in (None, key.key_id)]

    async def _refresh(self) -> None:
        if self._fetching is None or time.monotonic() - self._missed_at > _REFETCH_SECONDS:
            self._missed_at = time.monotonic()
            self._start_fetch()
        assert self._fetching is not None
        if failure := await asyncio.shield(self._fetching):
            raise ExplainedRefusal(failure.code, failure.message)

    def _start_fetch(self) -> None:
        if self._fetching is None or self._fetching.done():
            self._tried_at, self._fetching = time.monotonic(), asyncio.create_task(self._fetch())

    async def _fetch(self) -> ExplainedRefusal | None:
        """If the fetch fails, the keys from before stay valid."""
        base = self.issuer.rstrip("/")
        try:
            document = await self.call(f"{base}/.well-known/openid-configuration", "its configuration")
            if str(document.get("issuer")).rstrip("/") != base:
                return unavailable("reports an issuer other than `oidc_issuer`")
            keys = jwt.PyJWKSet.from_dict(await self.call(document.get("jwks_uri"), "its keys")).keys
        except ExplainedRefusal as failure:
            return failure
        except (jwt.PyJWTError, AttributeError, TypeError, ValueError):
            return unavailable("publishes no usable key")
        if self._document is None:
            self._missed_at = -math.inf
        self._document, self._keys = document, [key for key in keys if key.public_key_use != "enc"]
        return None
