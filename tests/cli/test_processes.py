import os
import signal
import subprocess
import sys

import pytest

from support.cli import COMMAND, cli, cli_json, cli_process

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")


def test_list_json_imports_no_heavy_package():
    log = cli_process("list", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"mcp", "mcp_types", "rich", "jsonschema_rs", "starlette"}


def test_output_survives_a_console_that_is_not_utf_8():
    cli("pause", "Déployer 東京?")
    assert rb"D\xe9ployer \u6771\u4eac?" in cli_process("list", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_mcp_keeps_a_store_fault_off_stdout(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Not a database. " * 99, encoding="utf-8")
    done = cli_process("mcp", "--json", "--store", str(path), exits=1)
    assert (done.stdout, len(done.stderr.splitlines())) == (b"", 1)


@posix
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        assert cli_process("list", stdout=pipe, exits=141).stderr == b""


@posix
def test_ctrl_c_at_the_prompt_approves_nothing():
    id = cli_json("pause", "Deploy?", "--kind", "approval")["id"]
    keyboard, terminal = os.openpty()
    with subprocess.Popen(
        [*COMMAND, "approve", id],
        stdin=terminal,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        shown = b""
        while b"[y/N]" not in shown:
            shown += (more := process.stderr.read1())
            assert more, shown
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == b""
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 130
    assert cli_json("show", id)["status"] == "pending"
