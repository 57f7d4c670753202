"""The port through which a secret becomes a caller. By default it goes by the store's keys and sign-ins."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from ..errors import Refusal
from ..ports import Store
from . import keys, sign_ins
from .authority import Caller


@dataclass(frozen=True, slots=True)
class Identity:
    caller: Caller
    stands: Callable[[], Awaitable[bool]]
    """Whether the secret is still valid. Waits and streams check it again before they send."""
    sign_in: str | None = None
    """The id of the sign-in, if it is one."""
    seconds_left: float | None = None
    """The remaining life of an access token. Open requests end when it does."""


class ExplainedRefusal(Refusal):
    """Its message is shown even to an unknown sender, and it does not count as a failed sign-in."""


class Authenticator(Protocol):
    async def bearer(self, store: Store, secret: str) -> Identity:
        """Who sent this in `Authorization: Bearer`. Raises `UNAUTHENTICATED`, saying why, if nobody known."""
        ...

    async def signed_in(self, store: Store, secret: str) -> Identity | None:
        """Whose sign-in to the inbox this cookie is. None sends the visitor to sign in."""
        ...


class StoreAuthenticator:
    async def bearer(self, store: Store, secret: str) -> Identity:
        key = await keys.authenticate(store, secret)

        async def stands() -> bool:
            return await keys.find(store, key.hash) is not None

        return Identity(key.caller(None), stands)

    async def signed_in(self, store: Store, secret: str) -> Identity | None:
        async def stands() -> bool:
            return await sign_ins.find(store, secret) is not None

        found = await sign_ins.find(store, secret)
        return found and Identity(found.caller, stands, found.id)
