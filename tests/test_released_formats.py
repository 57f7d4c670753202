"""Whatever an earlier release stored, this one opens whole. Never edit a fixture to make these pass."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from typing import get_args

import pytest

from pausemesh.core import Caller, Continuations, Kind
from pausemesh.core.identity import keys, sign_ins
from pausemesh.core.maintenance import upkeep
from pausemesh.core.model import EventType, Stage
from pausemesh.server.export_file import Import
from pausemesh.store import open_store
from pausemesh.store.postgres.schema import MIGRATIONS
from support.refusals import refused

FORMATS = sorted((Path(__file__).parent / "fixtures").glob("format-*"), key=lambda path: int(path.name[7:]))
POSTGRES_CHECKSUMS = {
    1: "460cbcdf8e693ea81334d047da1ca83a8c48371a90e9467f29794f840dabbbfe",
    2: "e83cba9c2dd31059af5629aac8f505899cee04f5f18c1d82936e75f4ec30c51d",
}
only_the_file = pytest.mark.parametrize("source", ["file"])


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


@pytest.fixture(params=["file", "export to sqlite", "export to postgres"])
def source(request):
    return request.param


@pytest.fixture
def where(request, source, folder, home):
    if source == "file":
        shutil.copyfile(folder / "pausemesh.db", home / "pausemesh.db")
    return request.getfixturevalue("postgres_url") if "postgres" in source else home / "pausemesh.db"


@pytest.fixture
async def store(source, folder, where, expected):
    async with open_store(where, clock=lambda: datetime.fromisoformat(expected["now"])) as opened:
        if source != "file":
            with (folder / "export.jsonl").open("rb") as file:
                await Import(moved=True).run(opened, file)
        yield opened


def record(view):
    """`next` is advice, which a release may reword, and the other two are worked out on reading."""
    return {name: value for name, value in view.items() if name not in ("next", "needs", "heard_at")}


def at_deadlines(events):
    """Earlier releases dated a passed deadline when they noticed it. A history shows the deadline itself."""
    due = None
    for event in events:
        is_deadline = (
            event["type"] in ("expired", "lost")
            or event["data"].get("reason") == "Nobody claimed it in time."
        )
        yield event | {"at": due} if is_deadline else event
        due = next(
            (
                event["data"][name]
                for name in ("expires_at", "claim_by", "lease_ends_at")
                if name in event["data"]
            ),
            due,
        )


async def test_every_view_and_history_is_as_it_was(store, person, expected):
    listed = (await person.list(status="all", full=True, limit=100)).items
    assert [record(view.to_json()) for view in listed] == [record(view) for view in expected["views"]]
    for view in listed:
        assert await person.get(view.id) == view
        stored = expected["histories"][view.id]
        assert [event.to_json() for event in await store.log.events(view.id)] == stored
        assert [event.to_json() for event in await person.history(view.id)] == list(at_deadlines(stored))
    assert [problem async for _, problem in upkeep.verify(store.log)] == [None] * len(listed)


async def test_what_was_unfinished_can_be_finished(store, person, expected):
    bot, pending, held = Continuations(store, Caller("bot")), expected["pending"], expected["held"]
    again = await bot.perform("pause", pending["request"])
    assert (again.id, again.first) == (pending["id"], False)
    assert (await bot.resume(pending["id"], "eu", token=pending["token"])).first

    await refused("STALE_CLAIM", bot.report(held["id"], claim=held["stale_claim"], outcome="done"))
    told = await bot.report(held["id"], claim=held["claim"], outcome="progress")
    assert [steer["text"] for steer in told.steers] == ["Slowly."]
    assert (await bot.report(held["id"], claim=held["claim"], outcome="done")).work == "done"

    assert (await person.resume(expected["half_approved"], {"approved": True})).work == "unclaimed"


@only_the_file
async def test_keys_and_sign_ins_still_work(store, expected):
    for key in expected["keys"]:
        found = await keys.authenticate(store, key["secret"])
        assert (found.name, found.role) == (key["name"], key["role"])
    await refused("UNAUTHENTICATED", keys.authenticate(store, expected["revoked_key"]))
    for name, secret in expected["sign_ins"].items():
        assert (await sign_ins.find(store, secret)).name == name
    assert await sign_ins.find(store, await sign_ins.with_link(store, expected["link"]))


@only_the_file
async def test_a_kept_feed_cursor_goes_on_with_no_gap_and_no_repeat(person, expected):
    await person.cancel(expected["pending"]["id"])
    entries, _ = await person.feed(expected["feed_cursor"])
    assert [entry.event.type for entry in entries] == ["cancelled"]


@only_the_file
@pytest.mark.parametrize("folder", FORMATS[-1:])
async def test_the_newest_fixture_has_every_kind_stage_and_event(store, expected):
    states = [state async for state in upkeep.oldest_first(store.log)]
    types = {event["type"] for history in expected["histories"].values() for event in history}
    found = {state.kind for state in states}, {state.stage for state in states}, types
    assert found == tuple(set(get_args(each)) for each in (Kind, Stage, EventType)), (
        "Extend tests/fixtures/make_store.py, and run it into the next format-N folder."
    )


def test_a_released_postgres_migration_never_changes():
    assert {each.number: each.checksum for each in MIGRATIONS}.items() >= POSTGRES_CHECKSUMS.items(), (
        "Every database that ran the old text would be refused. Put the change in a new migration, "
        "and add that one's checksum here when it is released."
    )
