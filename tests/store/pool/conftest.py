import os
import secrets
from contextlib import AsyncExitStack

import pytest

from pausemesh.store import open_store
from support.pools import keeping
from support.seaweedfs import BUCKET, seaweedfs


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as variables:
        yield variables


@pytest.fixture
def bucket(s3_server, no_real_account, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/team/{secrets.token_hex(4)}"


@pytest.fixture
def where(home):
    return str(home / "pausemesh.db")


@pytest.fixture
def folder(home):
    return home / "snapshots"


@pytest.fixture(params=["folder", "bucket"])
def address(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def connect(where, clock, tmp_path):
    """Each call has a connection and a pool of its own, as another process would."""
    async with AsyncExitStack() as stack:

        async def connect(address, *, store=where, **options):
            opened = await stack.enter_async_context(open_store(store, clock=clock))
            return await stack.enter_async_context(keeping(opened, address, tmp_path, **options))

        yield connect


@pytest.fixture
async def keeper(connect, address):
    return await connect(address)
