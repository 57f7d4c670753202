import os
import signal
import sys
from unittest import SkipTest

import pytest
from hypothesis import settings

from pausemesh.core import Caller, Continuations
from pausemesh.core.errors import innermost
from pausemesh.store import open_store
from support.clock import FakeClock
from support.marks import pytest_collection_modifyitems, pytest_configure, pytest_runtest_setup  # noqa: F401
from support.ntfy import ntfy, phone  # noqa: F401
from support.postgres import cluster, postgres_url  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("PAUSEMESH_")]:
    del os.environ[name]
# Without cached bytecode, each process that a test starts would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ["PAUSEMESH_OPEN_BROWSER"] = "false"
# A run in a shell's background ignores SIGINT, and so would every child whose Ctrl-C is tested.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A PauseMesh home of the test's own, which child processes inherit."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PAUSEMESH_HOME", str(path))
    return path


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def where(home):
    """The address of the store that `store` opens: the one that a child process finds by default."""
    return str(home / "pausemesh.db")


@pytest.fixture
async def store(where, clock):
    async with open_store(where, clock=clock) as opened:
        yield opened


@pytest.fixture
def agent(store):
    return Continuations(store)


@pytest.fixture
def person(store):
    return Continuations(store, Caller("ops", "approver"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A task group wraps a skip that passes through it."""
    try:
        return (yield)
    except ExceptionGroup as group:
        if group.split(SkipTest)[1] is None:
            raise innermost(group) from None
        raise
