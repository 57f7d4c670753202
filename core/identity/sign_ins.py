"""Sign-ins to the inbox, and the one-time links that start them. Only hashes are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from ..draft import hash_of, new_secret
from ..errors import Refusal
from ..ports import Record, Store
from ..times import format_instant
from . import keys, people
from .authority import SIGN_ON as SIGN_ON
from .authority import Caller, Role
from .demands import person

LASTS = timedelta(days=30)
SIGN_ON_LASTS = timedelta(hours=12)
NOT_OVER_PLAIN_HTTP = (
    "Nobody is signed in over plain HTTP, where others on the network could read the sign-in. "
    "Use HTTPS, or set `allow_plain_http` if you trust the network."
)
LINK_LASTS = timedelta(minutes=10)

_SECOND_TAP = timedelta(seconds=30)
_SIGN_INS = "sign-ins"
_LINKS = "sign-in-links"


@dataclass(frozen=True, slots=True)
class SignIn:
    id: str
    """Identifies the sign-in in a list. It is no secret."""
    name: str
    with_key: bool
    created_at: datetime
    expires_at: datetime
    vouched_by: str | None = None
    groups: tuple[str, ...] = ()
    role: Role = "approver"

    @property
    def caller(self) -> Caller:
        return Caller(
            self.name,
            self.role,
            "inbox",
            verified=self.vouched_by is not None,
            vouched_by=self.vouched_by,
            groups=self.groups,
        )

    def to_json(self) -> dict[str, Any]:
        times = {"created_at": format_instant(self.created_at), "expires_at": format_instant(self.expires_at)}
        body = {"id": self.id, "name": self.name, "with_key": self.with_key, **times}
        return body | {"sign_on": True} if self.vouched_by == SIGN_ON else body


async def new_link(store: Store, name: str) -> str:
    """The secret of a one-time link, for someone who has shown that they can open the store itself."""
    secret = new_secret("pml_")
    await store.records.put(_LINKS, hash_of(secret), name, expires_at=await store.log.now() + LINK_LASTS)
    return secret


async def with_link(store: Store, secret: str, browser: str | None = None) -> str:
    """Spend a link. Returns the secret of the sign-in.

    The same `browser` may use it again for a moment: a second tap makes it drop the first reply.
    """
    key, spender = hash_of(secret) if secret.isascii() else "", hash_of(browser or new_secret(""))
    while record := await store.records.get(_LINKS, key):
        if isinstance(record.value, str):
            spent, until = {"name": record.value, "by": spender}, await store.log.now() + _SECOND_TAP
            await store.records.put(_LINKS, key, spent, record.revision, until)
        elif record.value["by"] == spender:
            return await _begin(store, record.value["name"], None)
        else:
            break
    raise Refusal("UNAUTHENTICATED", "This link has been used, or is too old. Get a new one.")


async def with_key(store: Store, secret: str) -> str:
    """Returns the secret of a sign-in that ends early if the key is revoked or rotated."""
    key = await keys.authenticate(store, secret)
    if key.role not in ("approver", "auditor"):
        raise Refusal(
            "NOT_ALLOWED", "Only an approver's or an auditor's key signs in here. Use one of those."
        )
    return await _begin(store, key.caller(None).name, key.hash)


async def with_provider(
    store: Store,
    allow_list: Sequence[str],
    address: str,
    subject: str,
    groups: Sequence[str] | None,
    aliases: Sequence[str] = (),
) -> str:
    """For an `address` that the provider has verified. `subject` names the issuer too.

    `groups` is None if the provider failed to say. They are noted even for someone who is then turned away.
    """
    now, is_admitted = await store.log.now(), people.admits(allow_list, address, groups or ())
    if is_admitted:
        await people.signed_on(store, address, subject, aliases)
    if groups is not None and people.is_name(address):
        await people.note_groups(store, address, subject, groups, now)
    if not is_admitted:
        raise Refusal("NOT_ALLOWED", f"{address} is not among the approvers. Ask the operator to add you.")
    return await _begin(store, person(address), None, groups or ())


async def sealed_grant(store: Store, secret: str) -> str | None:
    """What lets us ask the provider about a sign-in's person again. Only their cookie can unseal it."""
    record = await store.records.get(_SIGN_INS, hash_of(secret))
    return record and record.value.get("grant")


async def keep_grant(store: Store, secret: str, sealed: str | None) -> None:
    while record := await store.records.get(_SIGN_INS, key := hash_of(secret)):
        value = record.value | {"grant": sealed}
        ends = datetime.fromisoformat(value["created_at"]) + _lasts(value)
        if await store.records.put(_SIGN_INS, key, value, record.revision, ends):
            return


async def find(store: Store, secret: str) -> SignIn | None:
    record = await store.records.get(_SIGN_INS, hash_of(secret)) if secret.isascii() else None
    return record and await _live(store, record)


async def every(store: Store) -> list[SignIn]:
    found = [await _live(store, record) for record in await store.records.scan(_SIGN_INS)]
    return sorted(filter(None, found), key=lambda each: each.created_at)


async def end_all(store: Store) -> None:
    """End every sign-in, and every link that would start one."""
    for namespace in (_SIGN_INS, _LINKS):
        for record in await store.records.scan(namespace):
            await store.records.delete(namespace, record.key)


async def revoke(store: Store, id_or_name: str) -> int:
    """End one sign-in, or all of one person's. Returns how many there were."""
    count = 0
    for record in await store.records.scan(_SIGN_INS):
        if id_or_name == _id(record) or person(id_or_name) == person(record.value["name"]):
            count += await store.records.delete(_SIGN_INS, record.key)
    return count


async def _begin(store: Store, name: str, key_hash: str | None, groups: Sequence[str] | None = None) -> str:
    """Start a sign-in. Only one through the provider has `groups`."""
    secret, now = new_secret("pms_"), await store.log.now()
    value: dict[str, Any] = {"name": name, "key": key_hash, "created_at": format_instant(now)}
    if groups is not None:
        value["groups"] = list(groups)
    await store.records.put(_SIGN_INS, hash_of(secret), value, expires_at=now + _lasts(value))
    return secret


async def _live(store: Store, record: Record) -> SignIn | None:
    value = record.value
    began = datetime.fromisoformat(value["created_at"])
    found = SignIn(_id(record), value["name"], value["key"] is not None, began, began + _lasts(value))
    if value["key"] is not None:
        key = await keys.find(store, value["key"])
        return key and replace(found, vouched_by=key.caller(None).vouched_by, role=key.role)
    if "groups" not in value:
        return found
    if await people.is_revoked(store, value["name"]):
        return None
    known = await people.membership(store, value["name"])
    return replace(found, vouched_by=SIGN_ON, groups=known.groups if known else ())


def _lasts(value: dict[str, Any]) -> timedelta:
    return SIGN_ON_LASTS if "groups" in value else LASTS


def _id(record: Record) -> str:
    return record.key[:12]
