import pytest

from pausemesh.core import Caller
from pausemesh.core.draft import hash_of
from pausemesh.core.identity import keys
from pausemesh.core.times import format_instant
from support.refusals import refused


@pytest.mark.parametrize("role", ["agent", "host", "approver"])
async def test_a_key_names_its_caller_and_only_its_hash_is_kept(store, clock, role):
    key, secret = await keys.add(store, "ci", role)
    assert secret.startswith("pmk_")
    assert key == keys.ApiKey("ci", role, clock.now, hash_of(secret))
    assert key == await keys.authenticate(store, secret)
    assert key.caller("rest") == Caller("ci", role, "rest")
    assert key.to_json() == {"name": "ci", "role": role, "created_at": format_instant(clock.now)}
    assert await keys.every(store) == [key]
    stored = [*await store.records.scan("keys"), *await store.records.scan("key-hashes")]
    assert secret not in str([(record.key, record.value) for record in stored])


@pytest.mark.parametrize(
    ("name", "role"),
    [("", "agent"), ("a b", "agent"), ("a" * 101, "agent"), ("Local", "agent"), ("ci", "unchecked")],
)
async def test_a_bad_name_or_role_makes_no_key(store, name, role):
    await refused("INVALID_REQUEST", keys.add(store, name, role))
    assert await keys.every(store) == []


@pytest.mark.parametrize("secret", ["", "pmk_wrong", "pmk_\ud800"])
async def test_an_unknown_secret_is_nobody(store, secret):
    await keys.add(store, "ci", "agent")
    await refused("UNAUTHENTICATED", keys.authenticate(store, secret))


async def test_rotation_ends_the_old_key_and_cannot_change_the_role(store):
    _, old = await keys.add(store, "ci", "agent")
    key, new = await keys.add(store, "ci", "agent")
    await refused("UNAUTHENTICATED", keys.authenticate(store, old))
    await refused("INVALID_REQUEST", keys.add(store, "ci", "approver"))
    assert await keys.authenticate(store, new) == key
    assert [record.key for record in await store.records.scan("key-hashes")] == [key.hash]


async def test_a_hash_left_behind_by_a_crash_signs_nobody_in(store):
    await keys.add(store, "ci", "agent")
    await store.records.put("key-hashes", hash_of("pmk_orphan"), "ci")
    await refused("UNAUTHENTICATED", keys.authenticate(store, "pmk_orphan"))


async def test_a_revoked_key_leaves_nothing_behind(store):
    key, secret = await keys.add(store, "ci", "agent")
    assert await keys.revoke(store, "ci") == key
    await refused("UNAUTHENTICATED", keys.authenticate(store, secret))
    assert await keys.every(store) == await store.records.scan("key-hashes") == []
    for name in ("ci", "no\0name"):
        await refused("NOT_FOUND", keys.revoke(store, name))


async def test_a_revocation_that_races_a_rotation_revokes_the_new_key(store, monkeypatch):
    await keys.add(store, "ci", "agent")
    delete, rotated = store.records.delete, []

    async def rotate_first(*given):
        monkeypatch.setattr(store.records, "delete", delete)
        rotated.extend(await keys.add(store, "ci", "agent"))
        return await delete(*given)

    monkeypatch.setattr(store.records, "delete", rotate_first)
    assert await keys.revoke(store, "ci") == rotated[0]
    await refused("UNAUTHENTICATED", keys.authenticate(store, rotated[1]))
