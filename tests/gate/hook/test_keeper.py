"""A held command counts as running for as long as its process runs. This test process is the host."""

import subprocess
import sys

import pytest

import pausemesh
from pausemesh.core import Caller
from support.scripted_model import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def approved(coder, where, monkeypatch):
    """The connection, the question's id and the host's event, just after the hook has allowed the call."""
    monkeypatch.setenv("PAUSEMESH_DEFAULT_LEASE", "3s")
    sent = coder.shell("npm publish")
    with pausemesh.connect(where, caller=Caller("ops", "approver")) as ops:
        coder.before(sent)
        id = ops.resume(ops.list().items[0].id, {"approved": True}).id
        assert coder.before(sent)
        yield ops, id, sent


def test_a_call_that_the_host_never_started_becomes_lost(approved, coder):
    ops, id, sent = approved
    assert ops.wait(id, 30, until="ended").work == "lost"
    assert not coder.before(sent | {"tool_use_id": "retry"})
    assert "may have run" in ops.list(status="pending").items[0].message


def test_a_long_command_keeps_its_lease_until_its_process_ends(approved):
    ops, id, _ = approved
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as command:
        eventually(lambda: [each.type for each in ops.history(id)].count("progressed") >= 2, str)
        command.kill()
    assert ops.wait(id, 30, until="ended").work == "lost"
