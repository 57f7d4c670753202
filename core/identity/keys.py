"""API keys: each name has one role and one key, of which only the hash is stored."""

import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from ..draft import hash_of, new_secret
from ..errors import Refusal
from ..model import Via
from ..ports import Record, Store
from ..times import format_instant
from .authority import LOCAL, Caller

KeyRole = Literal["agent", "host", "approver", "auditor"]

_BY_NAME = "keys"
_BY_HASH = "key-hashes"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,99}")
_PERSON = re.compile(r"\w[^\s,;:<>()*]{0,319}")


@dataclass(frozen=True, slots=True)
class ApiKey:
    name: str
    role: KeyRole
    created_at: datetime
    hash: str
    """Changes when the key is rotated, so whatever was granted on a key can be tied to it."""
    person: str | None = None
    """For whom an agent or a host acts, or whose approver key it is."""
    vouches_for: tuple[str, ...] = ()

    def caller(self, via: Via | None) -> Caller:
        if self.role == "approver":
            return Caller(self.person or self.name, self.role, via, vouched_by=f"key {self.name}")
        return Caller(self.name, self.role, via, acts_for=self.person, vouches_for=self.vouches_for)

    def to_json(self) -> dict[str, Any]:
        body = {"name": self.name, "role": self.role, "created_at": format_instant(self.created_at)}
        optional = {"for": self.person, "vouches_for": list(self.vouches_for)}
        return body | {name: value for name, value in optional.items() if value}


async def add(
    store: Store, name: str, role: KeyRole, person: str | None = None, vouches_for: Sequence[str] = ()
) -> tuple[ApiKey, str]:
    """The key, and its secret, which is never shown again.

    A name that has a key gets this one instead. Its `person` and `vouches_for` stay unless given.
    """
    if not _NAME.fullmatch(name):
        raise Refusal(
            "INVALID_REQUEST", "A key's name is up to 100 letters, digits and . _ @ + -. Change it."
        )
    if name.lower() == LOCAL:
        raise Refusal("INVALID_REQUEST", f"The name {LOCAL} is reserved. Choose another.")
    if role not in get_args(KeyRole):
        raise Refusal("INVALID_REQUEST", "A key's role is agent, host, approver or auditor. Choose one.")
    if person is not None and (
        not _PERSON.fullmatch(person) or not person.isprintable() or person.lower() == LOCAL
    ):
        raise Refusal("INVALID_REQUEST", "A person's name is an address, or one word. Change it.")
    if vouches_for and role in ("approver", "auditor"):
        raise Refusal("INVALID_REQUEST", "Only an app's key answers for other people. Use the role agent.")
    if not all(each == "*" or _PERSON.fullmatch(re.sub(r"^\*@(?=.)", "x@", each)) for each in vouches_for):
        raise Refusal(
            "INVALID_REQUEST", "A key vouches for a name, for '*@example.com', or for '*'. Give one of those."
        )
    secret, now = new_secret("pmk_"), await store.log.now()
    while True:
        before = await store.records.get(_BY_NAME, name)
        kept: dict[str, Any] = before.value if before else {}
        patterns = tuple(vouches_for or kept.get("vouches_for", ()))
        key = ApiKey(name, role, now, hash_of(secret), person or kept.get("for"), patterns)
        if before is not None and before.value["role"] != role:
            raise Refusal(
                "INVALID_REQUEST",
                f"{name} has a key with the role {before.value['role']}. Revoke it, or use another name.",
            )
        # The record by name alone decides, so a crash between the two writes leaves nothing that signs in.
        await store.records.put(_BY_HASH, key.hash, name)
        value = key.to_json() | {"hash": key.hash}
        if await store.records.put(_BY_NAME, name, value, before.revision if before else 0):
            if before is not None:
                await store.records.delete(_BY_HASH, before.value["hash"])
            return key, secret


async def revoke(store: Store, name: str) -> ApiKey:
    while _NAME.fullmatch(name) and (record := await store.records.get(_BY_NAME, name)):
        if await store.records.delete(_BY_NAME, name, record.revision):
            await store.records.delete(_BY_HASH, record.value["hash"])
            return _key(record)
    raise Refusal("NOT_FOUND", "No key has this name. List the keys to see their names.")


async def copy(name: str, source: Store, target: Store) -> None:
    """Replace a key with the one of the same name in another store."""
    if record := await source.records.get(_BY_NAME, name):
        await revoke(target, name)
        await target.records.put(_BY_HASH, record.value["hash"], name)
        await target.records.put(_BY_NAME, name, record.value)


async def every(store: Store) -> list[ApiKey]:
    return [_key(record) for record in await store.records.scan(_BY_NAME)]


async def find(store: Store, hash: str) -> ApiKey | None:
    """The key with this hash, unless it has been revoked or rotated."""
    pointer = await store.records.get(_BY_HASH, hash)
    record = pointer and await store.records.get(_BY_NAME, pointer.value)
    return _key(record) if record and hmac.compare_digest(record.value["hash"], hash) else None


async def authenticate(store: Store, secret: str) -> ApiKey:
    if secret.isascii() and (key := await find(store, hash_of(secret))):
        return key
    raise Refusal(
        "UNAUTHENTICATED", "This key is unknown, revoked or replaced. Ask the operator for a new one."
    )


def _key(record: Record) -> ApiKey:
    value = record.value
    return ApiKey(
        record.key,
        value["role"],
        datetime.fromisoformat(value["created_at"]),
        value["hash"],
        value.get("for"),
        tuple(value.get("vouches_for", ())),
    )
