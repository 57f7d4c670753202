"""What PauseMesh parses by itself gives a value or the proper refusal, never another exception."""

# Either outcome is right, which `pytest.raises` cannot say.
# ruff: noqa: PT017

import copy
import io
import json
from contextlib import suppress
from datetime import UTC, timedelta, timezone
from pathlib import Path

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pausemesh.adapters.workspace import manifest
from pausemesh.adapters.workspace.names import readable
from pausemesh.core import Caller, Continuations, Refusal, times
from pausemesh.core.maintenance import upkeep
from pausemesh.server import export_file
from pausemesh.store import open_store

# These only read, so the examples can share a store.
sharing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

TEXT = st.text(st.characters(exclude_categories=[]), max_size=20)
EDGES = [None, True, -1, 0, 2**31, 2**63, 10**400, 1e308, -1e308, "", "\0", "\ud800", "..", "/", [], {}]
EDGES += ["0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2030-01-01T00:00:00"]
JSON = st.sampled_from(EDGES) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
DURATIONS = st.from_regex(r"\s?[-+]?\d{0,14}(\.\d{0,11})?(e\d{1,3})? ?[smhdwS]?\s?", fullmatch=True)
OFFSETS = st.builds(timezone, st.timedeltas(timedelta(hours=-23.99), timedelta(hours=23.99)))
TIMES = st.datetimes(timezones=st.none() | OFFSETS)
INSTANTS = st.from_regex(
    r"(0001|2030|9999)-?(01|12|W53)-?(01|31|7)[T ](00|23|24)(:?[056][09]){0,2}([.,][0-9]{1,9})?"
    r"(Z|[-+](00|23|24)(:?59){0,2})?",
    fullmatch=True,
)
CURSORS = (
    TEXT
    | st.from_regex(r"p?-?\d{1,20}(-\d{1,20})?\n?", fullmatch=True)
    | st.builds(
        str.format,
        st.sampled_from(["p{}", "{}", "{}-{}"]),
        *[st.sampled_from([0, 1, 2, 2**31, 2**32, 10**18 - 1, 2**63, 10**19 - 1])] * 2,
    )
)


def places(value):
    """Each container within a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@st.composite
def damaged(draw, wholes):
    """Valid JSON with a few parts replaced, removed or copied: noise would fail the first check."""
    value = copy.deepcopy(draw(wholes))
    for _ in range(draw(st.integers(1, 2))):
        if not (found := list(places(value))):
            break
        (parent, key), (other, its_key) = (found[draw(st.integers(0, len(found) - 1))] for _ in range(2))
        match draw(st.sampled_from(["replace", "replace", "remove", "copy"])):
            case "replace":
                parent[key] = copy.deepcopy(draw(JSON))
            case "remove":
                del parent[key]
            case _:
                parent[key] = copy.deepcopy(other[its_key])
    return value


@st.composite
def spliced(draw, wholes):
    whole = draw(wholes)
    at = draw(st.integers(0, len(whole)))
    return (
        whole[:at] + draw(st.binary(max_size=4)) + whole[at + draw(st.sampled_from([0, 1, 9, len(whole)])) :]
    )


@given(DURATIONS | JSON | st.timedeltas())
def test_a_duration_is_refused_or_reads_back_as_it_is_written(value):
    try:
        duration = times.parse_duration(value)
    except ValueError as error:
        assert "give a duration" in str(error)
    else:
        assert duration >= timedelta(0)
        assert times.parse_duration(times.format_duration(duration)) == duration


@given(INSTANTS | TIMES | TIMES.map(str) | JSON)
def test_an_instant_is_refused_or_reads_back_as_it_is_written(value):
    try:
        instant = times.parse_instant(value)
    except ValueError as error:
        assert "give a time" in str(error)
    else:
        assert instant.tzinfo is UTC
        assert times.parse_instant(times.format_instant(instant)) == instant


@given(
    st.tuples(st.just("expires_in"), DURATIONS | JSON | st.timedeltas())
    | st.tuples(st.just("expires_at"), INSTANTS | TIMES | JSON)
)
async def test_any_expiry_is_refused_or_lies_within_a_year(expiry):
    async with open_store("memory:") as store:
        try:
            view = await Continuations(store).perform("pause", dict([("message", "When?"), expiry]))
        except Refusal as refusal:
            assert refusal.code == "INVALID_REQUEST"
        else:
            assert timedelta(0) < view.expires_at - view.created_at <= timedelta(days=365)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def where(request, home):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "memory:" if request.param == "memory" else str(home / "pausemesh.db")


@pytest.fixture
async def ids(agent):
    return [(await agent.pause("Which?")).id for _ in range(3)]


@sharing
@given(cursor=CURSORS | JSON)
async def test_a_list_cursor_is_refused_or_gives_the_older_ones(agent, ids, cursor):
    try:
        page = await agent.list(cursor=cursor)
    except Refusal as refusal:
        assert refusal.code == "INVALID_REQUEST"
    else:
        assert [view.id for view in reversed(page.items)] == ids[: len(page.items)]


@sharing
@given(cursor=CURSORS)
async def test_a_feed_cursor_is_refused_or_gives_the_later_events(agent, ids, cursor):
    try:
        entries, _ = await agent.feed(cursor)
    except Refusal as refusal:
        assert refusal.code == "INVALID_REQUEST"
    else:
        assert [entry.event.id for entry in entries] == ids[len(ids) - len(entries) :]


HEADER, *PARCELS, _ = map(
    json.loads, (Path(__file__).parent / "fixtures/format-1/export.jsonl").read_bytes().splitlines()
)
EXPORTS = st.sampled_from([[HEADER, each, {"end": HEADER["format"], "continuations": 1}] for each in PARCELS])


def as_file(lines, encoding="utf-8"):
    return "".join(json.dumps(line) + "\n" for line in lines).encode(encoding)


@given(
    damaged(EXPORTS).map(as_file)
    | spliced(st.builds(as_file, EXPORTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
)
def test_an_import_is_refused_or_leaves_a_store_that_works(tmp_path_factory, file):
    anyio.run(import_and_use, tmp_path_factory.mktemp("import") / "pausemesh.db", file)


async def import_and_use(path, file):
    async with open_store(path, clock=lambda: times.parse_instant(PARCELS[-1]["events"][0]["at"])) as store:
        try:
            await export_file.Import(moved=True).run(store, io.BytesIO(file))
        except Refusal as refusal:
            assert refusal.code in ("INVALID_REQUEST", "UNSUPPORTED_VERSION")
        assert [problem async for _, problem in upkeep.verify(store.log) if problem] == []
        anyone = Continuations(store, Caller("auditor", "approver"))
        for view in (await anyone.list(status="all")).items:
            json.dumps([view.to_json(), *(event.to_json() for event in await anyone.history(view.id))])
            owner = anyone.acting_as(Caller("bot"))
            for step in (
                anyone.resume(view.id, {"approved": True}),
                owner.claim(view.id, takeover=True),
                owner.report(view.id, claim="guessed", outcome="done"),
                anyone.steer(view.id, "Slowly."),
                anyone.stop(view.id),
            ):
                with suppress(Refusal):
                    await step
        assert [line async for line in export_file.lines(store)]


BLOB, OID = manifest.Blob("a" * 64, 3), "b" * 40
MANIFEST = manifest.encode(
    manifest.Manifest(
        "/srv/billing",
        manifest.Repository(
            "/srv/billing",
            "/srv/billing/.git/objects",
            prefix="src",
            branch="main",
            commit=OID,
            bases=(OID,),
            pack=BLOB,
            remotes=(manifest.Remote("origin", "https://git.example/billing"),),
            index=(manifest.IndexEntry("src/app.py", "100755", OID, stage=2, intent_to_add=True),),
            removed=("src/old.py",),
        ),
        files=(
            manifest.ManifestFile("src/app.py", BLOB, OID, 0o755),
            manifest.ManifestFile("link", BLOB, OID, symlink=True),
        ),
        deleted=("src/old.py",),
        crlf=("run.bat",),
        folders=("empty",),
        home=(manifest.ManifestFile(".agent/notes", BLOB, OID),),
        gaps=(manifest.Omission(".env", "credentials"),),
        skipped=(manifest.Skipped(".env", "1"),),
        excludes=("*.log",),
        inode=7,
    )
)


@given(damaged(st.just(json.loads(MANIFEST))).map(lambda body: as_file([body])) | spliced(st.just(MANIFEST)))
def test_a_manifest_is_refused_or_stays_inside_its_target(data):
    try:
        parsed = manifest.parse(data)
    except Refusal as refusal:
        assert refusal.code in ("INVALID_REQUEST", "UNSUPPORTED_VERSION")
    else:
        assert manifest.parse(manifest.encode(parsed)) == parsed
        for path in (
            *(each.path for each in (*parsed.files, *parsed.home)),
            *parsed.deleted,
            *parsed.folders,
        ):
            assert not {"", ".", "..", ".git"} & set(path.split("/"))
        for text in (parsed.workspace, *(text for gap in parsed.gaps for text in (gap.path, gap.reason))):
            assert readable(text).encode() is not None
