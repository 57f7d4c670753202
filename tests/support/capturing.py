"""Fixtures for capture and drift: a real pool, and a home and a temporary folder of their own."""

import tempfile

import pytest

from pausemesh.adapters.workspace.policy import WorkspacePolicy
from pausemesh.adapters.workspace.workspaces import GitWorkspaces
from pausemesh.core import Caller
from pausemesh.store.pool import open_pool
from support.repos import publish, repository

CLI = Caller(via="cli")
MODEL = Caller(via=None)


@pytest.fixture
def user(tmp_path, monkeypatch):
    (path := tmp_path / "user").mkdir()
    for name in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return path


@pytest.fixture
async def spaces(agent, tmp_path, user, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    async with open_pool(tmp_path / "pool", agent) as pool:
        yield GitWorkspaces(pool, WorkspacePolicy())
    assert not list(scratch.iterdir()), "A temporary folder stayed behind."


@pytest.fixture
def work(tmp_path):
    path = repository(tmp_path / "work", {"a.txt": "one\n", "src/b.txt": "two\n", ".gitignore": "*.log\n"})
    publish(path, tmp_path / "remote.git")
    return path


def gaps(snapshot):
    return {gap["path"]: gap["reason"] for gap in snapshot["gaps"]}


def changes(drift):
    return {each.path: each.change for each in drift.changes}
