"""Asks the provider again for the groups of someone who has signed on, once what we know is too old.

The provider's tokens are kept with the sign-in, encrypted under its cookie. The store has only that cookie's
hash, so neither the store nor a backup can use them.
"""

import hmac
import json
import math
import time
from base64 import urlsafe_b64encode
from weakref import WeakValueDictionary

import anyio
from cryptography.fernet import Fernet

from ...core import Refusal, Store
from ...core.identity import people, sign_ins
from .provider import GrantEnded
from .sign_on import ProviderGrant, SignOn, subjects_of

_RETRY_SECONDS = 30


def _cipher(cookie: str) -> Fernet:
    return Fernet(urlsafe_b64encode(hmac.digest(cookie.encode("ascii"), b"provider grant", "sha256")))


async def keep_grant(store: Store, cookie: str, grant: ProviderGrant | None) -> None:
    sealed = grant and _cipher(cookie).encrypt(json.dumps(grant).encode("ascii")).decode("ascii")
    await sign_ins.keep_grant(store, cookie, sealed)


class GroupChecker:
    def __init__(self, sign_on: SignOn) -> None:
        self._sign_on, self._failed_at = sign_on, -math.inf
        # A refresh token may be good for one use, and a second use may end the whole grant.
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def check(self, store: Store, name: str, cookie: str, *, is_urgent: bool) -> bool:
        """Return False if only a new sign-in can bring their groups up to date.

        If the provider is down, the groups stay as old as they are, and `core` takes no yes that needs them.
        Only an urgent check then tries again at once.
        """
        async with self._locks.setdefault(name, anyio.Lock()):
            now, known = await store.log.now(), await people.membership(store, name)
            if known and not known.is_stale(now):
                return True
            if (sealed := await sign_ins.sealed_grant(store, cookie)) is None:
                return False
            if not is_urgent and time.monotonic() < self._failed_at + _RETRY_SECONDS:
                return True
            grant = ProviderGrant(*json.loads(_cipher(cookie).decrypt(sealed)))
            try:
                grant, id_token = await self._sign_on.renewed(grant)
                await keep_grant(store, cookie, grant)
                groups = await self._sign_on.groups_now(grant, id_token)
            except GrantEnded:
                await keep_grant(store, cookie, None)
                return False
            except Refusal:
                self._failed_at = time.monotonic()
                return True
            (subject,) = subjects_of(self._sign_on.provider.issuer, {"sub": grant.sub})
            await people.note_groups(store, name, subject, groups, now)
            return True
