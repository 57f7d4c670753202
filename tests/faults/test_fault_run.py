import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.kills


@pytest.mark.skipif(sys.platform == "win32", reason="It needs fork, SIGKILL and RLIMIT_FSIZE.")
@pytest.mark.timeout(300)
def test_every_promise_holds_through_kills_a_full_disk_a_clock_that_steps_back_and_a_replaced_file(tmp_path):
    # A process of its own, since forking one that has pytest's threads is not safe.
    command = [sys.executable, "-m", "faults", "--kills", "80", "--keep", str(tmp_path / "run")]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, encoding="utf-8")
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert result["violations"] == {}, done.stderr
    assert [fault for fault, times in result["met"].items() if not times] == []
    assert result["met"]["kills"] >= 80
    assert done.returncode == 0
