import uuid

import pytest

from support.apps import Shop


@pytest.fixture(scope="session")
def shared_shop(tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop")) as shop:
        yield shop.start()


@pytest.fixture
def shop(shared_shop):
    return shared_shop.forget()


@pytest.fixture
def order():
    """A denial applies to the same call for ten minutes, so each test has an order of its own."""
    return uuid.uuid4().hex[:8]
