"""Finds a running server that uses this same store, because no other may be sent a one-time link.

Each server lists its URL in the store. To check one, we store a random challenge with its answer and ask the
server for that answer, which it can know only by reading the same store.
"""

import hmac
import secrets
from collections.abc import AsyncGenerator, Collection
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from urllib.parse import urlsplit

import anyio

from ...core import Refusal, Store
from ...core.credentials import is_loopback, is_secure
from ...core.draft import hash_of

PROOF = "/sign-in/proof"

_SERVERS = "servers"
_CHALLENGES = "server-challenges"
_CHALLENGE_LASTS = timedelta(minutes=1)
_ANSWER_SECONDS = 3


@asynccontextmanager
async def listed(store: Store, url: str) -> AsyncGenerator[None]:
    """List `url` in `store` during the block. The list is only a hint, so a failure to write is ignored."""
    key = secrets.token_hex(8)
    with suppress(Refusal):
        await store.records.put(_SERVERS, key, url)
    try:
        yield
    finally:
        with anyio.move_on_after(_ANSWER_SECONDS, shield=True), suppress(Refusal):
            await store.records.delete(_SERVERS, key)


async def find(store: Store, public_url: str | None, allow_plain_http: bool = False) -> str | None:
    """The URL of a server that has just proved that it uses `store`, or None.

    Args:
        public_url: Tried before the listed servers.
        allow_plain_http: Also accept plain HTTP beyond loopback.
    """

    def is_safe(url: str) -> bool:
        return allow_plain_http or is_secure(url)

    if public_url and is_safe(public_url) and await _proves_itself(store, public_url):
        return public_url
    for record in await store.records.scan(_SERVERS):
        if not is_safe(record.value):
            continue
        if proved := await _proves_itself(store, record.value):
            return record.value
        if proved is None:
            await store.records.delete(_SERVERS, record.key)
    return None


async def answer(store: Store, challenge: str, addresses: Collection[str | None]) -> str | None:
    """The server's answer to `challenge`, if that was issued for one of its own `addresses`.

    Checking the address keeps another program from relaying the challenge to a real server.
    """
    record = await store.records.get(_CHALLENGES, hash_of(challenge)) if challenge.isascii() else None
    return record.value["answer"] if record and record.value["url"] in addresses else None


async def _proves_itself(store: Store, url: str) -> bool | None:
    """Whether the server at `url` answers a new challenge, or None if nothing listens there.

    The challenge is new each time, so a server on a copy of the store fails.
    """
    import httpx2

    challenge, expected = secrets.token_hex(16), secrets.token_hex(16)
    until = await store.log.now() + _CHALLENGE_LASTS
    await store.records.put(
        _CHALLENGES, hash_of(challenge), {"url": url, "answer": expected}, expires_at=until
    )
    try:
        with anyio.fail_after(_ANSWER_SECONDS):
            async with (
                httpx2.AsyncClient(trust_env=not is_loopback(urlsplit(url).hostname or "")) as client,
                client.stream("GET", f"{url}/inbox{PROOF}", params={"challenge": challenge}) as response,
            ):
                given = await anext(response.aiter_bytes(len(expected) + 1), b"")
                return hmac.compare_digest(given, expected.encode("ascii"))
    except httpx2.ConnectError:
        return None
    except (httpx2.HTTPError, TimeoutError):
        return False
    finally:
        await store.records.delete(_CHALLENGES, hash_of(challenge))
