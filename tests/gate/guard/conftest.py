import pytest

import pausemesh
from pausemesh.core import Caller
from support.guard import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def ops(where):
    with pausemesh.connect(where, caller=Caller("ops", "approver")) as mesh:
        yield mesh
