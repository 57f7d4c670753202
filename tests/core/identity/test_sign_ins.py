from datetime import timedelta

import pytest

from pausemesh.core import Caller, Refusal
from pausemesh.core.identity import keys, sign_ins
from pausemesh.core.times import format_instant
from support.refusals import race, refused


async def sign_in(store, name):
    return await sign_ins.with_link(store, await sign_ins.new_link(store, name))


async def test_a_link_signs_in_an_approver_whom_no_key_vouches_for(store, clock):
    link = await sign_ins.new_link(store, "ops")
    secret = await sign_ins.with_link(store, link)
    found = await sign_ins.find(store, secret)
    assert (link[:4], secret[:4]) == ("pml_", "pms_")
    assert found.caller == Caller("ops", "approver", "inbox", verified=False)
    assert found.to_json() == {
        "id": found.id,
        "name": "ops",
        "with_key": False,
        "created_at": format_instant(clock.now),
        "expires_at": format_instant(clock.now + timedelta(days=30)),
    }
    assert [await sign_ins.find(store, other) for other in (found.id, link, "pms_\ud800")] == [None] * 3


async def test_a_link_works_once(store):
    link = await sign_ins.new_link(store, "ops")
    results = await race([sign_ins.with_link(store, link) for _ in range(5)])
    assert [each.code for each in results if not isinstance(each, str)] == ["UNAUTHENTICATED"] * 4
    await refused("UNAUTHENTICATED", sign_ins.with_link(store, "pml_\ud800"))


async def test_a_link_lasts_ten_minutes_and_a_sign_in_thirty_days(store, clock):
    early, late = [await sign_ins.new_link(store, "ops") for _ in range(2)]
    clock.advance(seconds=599)
    secret = await sign_ins.with_link(store, early)
    clock.advance(seconds=2)
    await refused("UNAUTHENTICATED", sign_ins.with_link(store, late))
    clock.advance(days=29)
    assert await sign_ins.find(store, secret)
    clock.advance(days=1)
    assert await sign_ins.find(store, secret) is None


@pytest.mark.parametrize("role", ["agent", "host"])
async def test_only_an_approvers_key_signs_in(store, role):
    _, secret = await keys.add(store, "ci", role)
    await refused("NOT_ALLOWED", sign_ins.with_key(store, secret))


@pytest.mark.parametrize("how", ["revoked", "rotated"])
async def test_a_sign_in_ends_with_its_key(store, how):
    secret = await sign_ins.with_key(store, (await keys.add(store, "ops", "approver"))[1])
    assert (await sign_ins.find(store, secret)).caller == Caller("ops", "approver", "inbox", verified=True)
    await (keys.revoke(store, "ops") if how == "revoked" else keys.add(store, "ops", "approver"))
    assert await sign_ins.find(store, secret) is None
    assert await sign_ins.every(store) == []


async def test_sign_ins_are_listed_oldest_first_and_revoked_by_id_or_name(store, clock):
    names = ["ops", "audit", "ops", "finance", "release"]
    for name in names:
        await sign_in(store, name)
        clock.advance(seconds=1)
    listed = await sign_ins.every(store)
    assert [each.name for each in listed] == names
    assert [await sign_ins.revoke(store, each) for each in (listed[1].id, "ops", "nobody")] == [1, 2, 0]
    assert await sign_ins.every(store) == listed[3:]


async def test_a_second_tap_in_the_same_browser_still_signs_in_for_a_moment(store, clock):
    link = await sign_ins.new_link(store, "ann")
    for _ in range(2):
        assert (await sign_ins.find(store, await sign_ins.with_link(store, link, "mine"))).name == "ann"
    for browser in ("another", "mine"):
        with pytest.raises(Refusal, match="has been used"):
            await sign_ins.with_link(store, link, browser)
        clock.advance(minutes=1)
