import inspect
import subprocess
import sys
import typing
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pydantic
import pytest

import pausemesh
from pausemesh.core.operations import OPERATIONS
from support import repos
from support.cli import cli
from support.http import serve_process
from support.inbox import recording_browser
from support.scripted_model import eventually

# Only the hook and the guard use `waiting`.
METHODS = [name for name in OPERATIONS if name != "waiting"]


class Address(pydantic.BaseModel):
    city: str
    since: date


def test_importing_pausemesh_imports_nothing_else():
    code = "import sys; had = set(sys.modules); import pausemesh; print(*set(sys.modules) - had)"
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], encoding="utf-8").split()
    assert [name for name in loaded if name.startswith(("pausemesh", "pydantic", "typing"))] == ["pausemesh"]


def test_every_public_function_has_a_docstring():
    exported = [getattr(pausemesh, name) for name in pausemesh.__all__]
    functions = [each for each in exported if inspect.isfunction(each)]
    for connection in (pausemesh.Connection, pausemesh.AsyncConnection):
        functions += [getattr(connection, name) for name in [*METHODS, "ask", "resolve"]]
    assert [each for each in functions if not each.__doc__] == []


def test_operations_return_only_exported_types():
    exported = [getattr(pausemesh, name) for name in pausemesh.__all__]
    ahead = [typing.get_type_hints(getattr(pausemesh.Operations, name))["return"] for name in METHODS]
    while ahead:
        kind = ahead.pop()
        ahead += typing.get_args(kind)
        if isinstance(kind, type) and kind.__module__.startswith("pausemesh"):
            assert kind in exported
            ahead += typing.get_type_hints(kind).values()


@pytest.mark.parametrize("where", ["sqlite", "postgres", "server"])
def test_threads_share_one_connection(where, request, tmp_path):
    if where == "server":
        server = request.getfixturevalue("server")
        given = [{"url": server.url, "api_key": server.key(role, role)} for role in ("agent", "approver")]
    else:
        store = request.getfixturevalue("postgres_url") if where == "postgres" else tmp_path / "a.db"
        if where == "postgres":
            cli("migrate", "--store", store)
        given = [{"store": store}, {"store": store, "caller": pausemesh.Caller("ops", "approver")}]
    with (
        pausemesh.connect(**given[0]) as mesh,
        pausemesh.connect(**given[1]) as ops,
        ThreadPoolExecutor(16) as threads,
    ):
        ids = [mesh.pause("Go?", action={"name": "go"}).id for _ in range(8)]

        def work(id):
            assert mesh.wait(id).approved
            return mesh.report(id, claim=mesh.claim(id).claim, outcome="done").work

        working = threads.map(work, ids)
        assert all(view.first for view in threads.map(lambda id: ops.resume(id, {"approved": True}), ids))
        assert list(working) == ["done"] * 8
    with pytest.raises(pausemesh.Refusal, match="closed"):
        mesh.list()


@pytest.fixture
def server(tmp_path):
    with serve_process(tmp_path / "server") as server:
        yield server


async def test_connect_works_inside_an_event_loop(answering):
    answering("eu")
    with pausemesh.connect() as mesh, pausemesh.connect("memory:") as other:
        assert mesh.ask("Region?", choices=["eu", "us"]) == "eu"
        assert other.pause("Region?").status == "pending"


async def test_ask_returns_a_pydantic_model(mesh, answering):
    answering({"city": "Oslo", "since": "2020-01-31"})
    expected = Address(city="Oslo", since=date(2020, 1, 31))
    assert mesh.ask("Ship to?", schema=Address) == expected
    async with pausemesh.connect_async() as other:
        assert await other.ask("Ship to?", schema=Address, key="k") == expected


def test_a_later_connection_gets_the_keyed_answer(mesh, ops, capsys):
    with pytest.raises(pausemesh.Refusal, match="STILL_PENDING") as left:
        mesh.ask("Region?", key="release", wait=0)
    assert f"pausemesh inbox {left.value.continuation.id}" in capsys.readouterr().err
    ops.resume(left.value.continuation.id, "eu")
    with pausemesh.connect() as later:
        assert later.ask("Region?", key="release", wait=0) == "eu"


def test_a_blocking_connection_supports_workspaces(mesh, ops, tmp_path):
    repos.repository(tmp_path / "project", {"a.txt": "one\n"})
    id = mesh.pause("Go?", action={"name": "go"}, workspace=tmp_path / "project").id
    ops.resume(id, {"approved": True})
    (tmp_path / "project/a.txt").write_text("two\n", encoding="utf-8")
    assert [each.path for each in mesh.diff(id).changes] == ["a.txt"]
    with pytest.raises(pausemesh.Refusal, match="WORKSPACE_CHANGED"):
        mesh.claim(id)


@pytest.mark.skipif(sys.platform == "win32", reason="the browser is a script")
def test_ask_opens_the_browser(tmp_path, monkeypatch, ops):
    script, opened = recording_browser(tmp_path)
    monkeypatch.setenv("PAUSEMESH_OPEN_BROWSER", "true")
    monkeypatch.setenv("BROWSER", script)
    with pausemesh.connect() as mesh, ThreadPoolExecutor(1) as thread:
        asking = thread.submit(mesh.ask, "Region?", wait=60)
        (link,) = eventually(opened, lambda: "No page was opened.")
        ops.resume(link.rpartition("/")[2], "eu")
        assert asking.result() == "eu"


def test_bad_arguments_say_what_to_do(mesh):
    with pytest.raises(TypeError, match="Use `key`"):
        mesh.ask("Region?", idempotency_key="k")
    with pytest.raises(pausemesh.Refusal, match="`wait`"):
        mesh.ask("Region?", wait="soon")
    with pytest.raises(pausemesh.Refusal, match="not both"):
        pausemesh.connect("memory:", url="https://pause.example.com")
    assert mesh.list().items == []
