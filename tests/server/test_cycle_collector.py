import gc

from pausemesh.server import cycle_collector


def test_a_started_server_collects_as_python_does_and_a_command_never_stops_collecting():
    usual = gc.get_threshold()
    try:
        with cycle_collector.sparingly():
            assert gc.isenabled()
            assert gc.get_threshold()[0] > usual[0]
            cycle_collector.as_usual()
            assert gc.get_threshold() == usual
    finally:
        gc.set_threshold(*usual)
        gc.unfreeze()


def test_a_program_that_embeds_a_server_keeps_its_own_collector():
    frozen = gc.get_freeze_count()
    cycle_collector.as_usual()
    assert gc.get_freeze_count() <= frozen
