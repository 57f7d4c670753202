"""Takes the provider's access tokens wherever a key is taken, and holds its sign-ins to the allow-list."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ...core import Caller, Store
from ...core.identity import people, sign_ins
from ...core.identity.authentication import ExplainedRefusal, Identity, StoreAuthenticator
from . import claims as read
from .provider import Provider, refused


@dataclass(frozen=True)
class ProviderAuthenticator(StoreAuthenticator):
    provider: Provider
    audience: str
    agents: Sequence[str]
    approvers: Sequence[str]
    groups_claim: str

    async def bearer(self, store: Store, secret: str) -> Identity:
        """A token is always an agent's: a person's agent holds one with all of that person's claims."""
        if not self.agents or secret.startswith("pmk_") or "." not in secret:
            return await super().bearer(store, secret)
        header, claims = await self.provider.verified(secret, self.audience)
        name, expires = f"oidc:{claims['sub']}", float(claims["exp"])
        if not read.is_access_token(header, claims):
            raise refused("is no access token")
        if not name.isprintable() or len(name) > 300:
            raise refused("has a subject that cannot be a name")
        address = read.verified_address(claims)
        address = address or await people.address_of(store, read.subject(self.provider.issuer, claims))
        groups = read.groups(claims, self.groups_claim)
        if not (people.admits(self.agents, address, groups) or read.client(claims) in self.agents):
            why = "This token has no verified address, group or client that `oidc_agents` lists."
            raise ExplainedRefusal("NOT_ALLOWED", f"{why} Ask the operator.")

        async def stands() -> bool:
            named = {each for each in (address, claims.get("email")) if isinstance(each, str)}
            return time.time() < expires and not any([await people.is_revoked(store, each) for each in named])

        if not await stands():
            raise ExplainedRefusal("NOT_ALLOWED", "This person's access has been revoked. Ask the operator.")
        return Identity(
            Caller(name, "agent", None, acts_for=address), stands, seconds_left=expires - time.time()
        )

    async def signed_in(self, store: Store, secret: str) -> Identity | None:
        found = await super().signed_in(store, secret)
        if found and found.caller.vouched_by == sign_ins.SIGN_ON:
            return found if people.admits(self.approvers, found.caller.name, found.caller.groups) else None
        return found
