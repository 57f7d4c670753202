import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pausemesh


@pytest.fixture
def mesh():
    with pausemesh.connect() as mesh:
        yield mesh


@pytest.fixture
def gated(mesh):
    return lambda message="Go?", **options: pausemesh.requires_approval(
        message, **{"mesh": mesh, "wait": 0} | options
    )


@pytest.fixture
def ops():
    with pausemesh.connect(caller=pausemesh.Caller("ops", "approver")) as ops:
        yield ops


@pytest.fixture
def answering(ops):
    """Answers whatever is asked with the given answer, from another thread."""
    over = threading.Event()

    def loop(answer):
        while not over.wait(0.01):
            for view in ops.list(status="pending").items:
                ops.resume(view.id, answer)

    with ThreadPoolExecutor(1) as thread:
        started = []
        yield lambda answer: started.append(thread.submit(loop, answer))
        over.set()
        for each in started:
            each.result()
