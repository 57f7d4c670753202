"""Real processes on a disk with no room: they are not ready, and what is stored can still be read."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from pausemesh.core import Continuations
from pausemesh.store import open_store
from support.cli import COMMAND, cli_json, cli_process
from support.http import serve_process

from .test_processes import call, started, together

if sys.platform != "linux":
    pytest.skip("Only Linux can limit another process", allow_module_level=True)

import resource

NO_ROOM, ROOM = (0, resource.RLIM_INFINITY), (resource.RLIM_INFINITY,) * 2


@pytest.fixture
def overdue(where):
    """Its deadline has passed, so whoever looks tries to commit."""

    async def ask():
        async with open_store(where, clock=lambda: datetime.now(UTC) - timedelta(hours=2)) as store:
            return (await Continuations(store).pause("Which?", expires_in="1h")).id

    return asyncio.run(ask())


def no_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, NO_ROOM)


def test_the_command_line_reads_what_is_committed_and_refuses_to_write(overdue):
    def printed(*args, **options):
        return cli_process(*args, preexec_fn=no_room, **options).stdout

    (item,) = json.loads(printed("--json", "list", "--status", "all"))["items"]
    assert (item["id"], item["status"]) == (overdue, "pending")
    _, line, end = map(json.loads, printed("export").splitlines())
    assert (line["events"][0]["id"], end["continuations"]) == (overdue, 1)
    assert json.loads(printed("--json", "cancel", overdue, exits=1))["error"]["code"] == "STORE_UNAVAILABLE"
    assert cli_json("show", overdue)["status"] == "expired"


def test_a_blocking_connection_reads_and_writes_again_once_there_is_room(overdue):
    program = f"""
import resource, pausemesh
with pausemesh.connect() as mesh:
    print(mesh.get("{overdue}").status, len(mesh.history("{overdue}")))
    resource.setrlimit(resource.RLIMIT_FSIZE, {ROOM})
    print(mesh.get("{overdue}").status, mesh.pause("More?").status)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], preexec_fn=no_room)
    assert printed.split() == [b"pending", b"1", b"expired", b"pending"]


def test_a_process_that_opened_it_with_no_room_keeps_nobody_out_and_recovers(overdue, where):
    reading = [{"calls": [["get", {"id": overdue}]]}]
    with started() as worker, started() as other:
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, NO_ROOM)
        assert call(worker, where, "get", id=overdue)["status"] == "pending"
        assert call(other, where, "get", id=overdue)["status"] == "expired"
        assert together([worker], reading)[0]["status"] == "expired"
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, ROOM)
        assert together([worker], [{"calls": [["pause", {"message": "More?"}]]}])[0]["first"]


def test_a_server_is_not_ready_until_there_is_room_and_lists_meanwhile(home):
    with serve_process(home, "--no-auth") as server, httpx.Client(base_url=server.url) as http:
        id = http.post("/v1/continuations", json={"message": "Which?"}).json()["id"]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, NO_ROOM)
        assert http.get("/readyz").status_code == 503
        assert [item["id"] for item in http.get("/v1/continuations").json()["items"]] == [id]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, ROOM)
        assert http.get("/readyz").status_code == 200


def test_on_a_file_system_that_is_really_full_export_works_and_doctor_says_so(overdue, where, tmp_path):
    """The small file system exists only for this one shell."""
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *own_mounts, "true"], capture_output=True).returncode:
        pytest.skip("This system allows no private mounts")
    script = """
        mount -t tmpfs -o size=1m tmpfs "$0" && cp "$1" "$0" || exit
        export PAUSEMESH_HOME="$0"; shift
        cat /dev/zero > "$0/filler"
        "$@" export && "$@" doctor
    """
    (small := tmp_path / "small").mkdir()
    done = subprocess.run([*own_mounts, "sh", "-c", script, small, where, *COMMAND], capture_output=True)
    assert b'"continuations":1}' in done.stdout, done.stderr
    assert (done.returncode, b"for space" in done.stdout) == (1, True), done.stdout
