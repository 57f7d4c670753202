import pytest


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def where(request, home):
    """Every store that the contract holds for. Each test gets an empty one."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "memory:" if request.param == "memory" else str(home / "pausemesh.db")


@pytest.fixture
def log(store):
    return store.log


@pytest.fixture
def records(store):
    return store.records
