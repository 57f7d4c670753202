import os

import pytest


@pytest.fixture(autouse=True)
def no_collector_of_the_developer(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
