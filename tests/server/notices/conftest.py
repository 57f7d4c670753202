import pytest

from pausemesh.server.settings import load_settings
from support.receivers import SECRET, http_receiver, smtp_receiver


@pytest.fixture
def receiver():
    with http_receiver() as server:
        yield server


@pytest.fixture
def mailbox():
    with smtp_receiver() as box:
        yield box


@pytest.fixture
def hooked(receiver):
    return load_settings(webhook_url=receiver.url, webhook_secret=SECRET, public_url="https://p.example.com")
