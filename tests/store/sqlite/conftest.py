import pytest


@pytest.fixture
def where(home):
    return str(home / "pausemesh.db")
