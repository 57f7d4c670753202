import gc
import weakref

import anyio

from pausemesh.server import cycle_collector


class Cycle:
    def __init__(self):
        self.itself = self


async def test_server_collects_only_between_requests(monkeypatch):
    monkeypatch.setattr(cycle_collector, "_EVERY_SECONDS", 0.01)
    usual = gc.get_threshold()
    try:
        with cycle_collector.sparingly():
            assert gc.isenabled()
            cycle_collector.between_requests()
            garbage = [weakref.ref(Cycle()) for _ in range(10_000)]
            assert all(each() for each in garbage)
            with anyio.fail_after(10):
                while garbage[0]():
                    await anyio.sleep(0.01)
    finally:
        gc.set_threshold(*usual)
        gc.unfreeze()


def test_a_program_that_embeds_a_server_keeps_its_own_collector():
    frozen = gc.get_freeze_count()
    cycle_collector.between_requests()
    assert gc.get_freeze_count() <= frozen
