"""Marks for the tests that need a program or take long. `pytest -m quick` runs all the others."""

import re

import pytest

MARKS = {
    "hosts": "runs a real Claude Code, Codex or Gemini CLI",
    "browser": "needs Chromium",
    "postgres": "needs PostgreSQL",
    "s3": "needs SeaweedFS",
    "ntfy": "needs an ntfy server",
    "kills": "kills processes at work",
    "slow": "starts many processes, or tries many examples",
}
_BY_FIXTURE = {
    "cluster": "postgres",
    "postgres_url": "postgres",
    "s3_server": "s3",
    "ntfy": "ntfy",
    "browser": "browser",
}
_BY_PARAMETER = {"postgres": "postgres", "bucket": "s3"}
_BY_PROGRAM = {"psql": "postgres", "initdb": "postgres", "weed": "s3", "ntfy": "ntfy", "chromium": "browser"}
_running = []


def pytest_configure(config):
    for name, meaning in (MARKS | {"quick": "has none of the marks above"}).items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = re.split("[- ]", item.callspec.id) if hasattr(item, "callspec") else ()
        found = {*map(_BY_FIXTURE.get, item.fixturenames), *map(_BY_PARAMETER.get, parameters)}
        found.add("hosts" if item.path.parent.name == "hosts" else None)
        for name in filter(None, found):
            item.add_marker(name)
        if not any(map(item.get_closest_marker, MARKS)):
            item.add_marker("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    _running[:] = [item]


def require_for(program):
    """Fail the running test unless it has the mark for this program, so that the marks stay true."""
    if _running and (mark := _BY_PROGRAM.get(program)):
        assert _running[0].get_closest_marker(mark), f"Mark this test with @pytest.mark.{mark}."
