import pytest

from support.agent import Agent, shop
from support.hosts import scratch_user


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The test runs inside it, with a home directory of its own."""
    scratch_user(tmp_path, monkeypatch)
    monkeypatch.chdir(where := shop(tmp_path.resolve() / "shop"))
    return where


@pytest.fixture
def coder(project):
    return Agent(project)
