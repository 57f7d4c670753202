import json
import sys
from types import SimpleNamespace

import psutil
import pytest

from pausemesh.server.notices import backlog, sending
from pausemesh.server.settings import load_settings
from support.http import serving
from support.receivers import SECRET, until

RECORD = """
import json, os, sys
with open(sys.argv[1] + ".part", "w") as file:
    json.dump({"view": json.load(sys.stdin.buffer), "env": dict(os.environ), "args": sys.argv[2:]}, file)
os.replace(sys.argv[1] + ".part", sys.argv[1])
"""


async def test_on_settled_catches_up_after_downtime(agent, tmp_path, monkeypatch):
    for name in ("PAUSEMESH_WEBHOOK_SECRET", "PAUSEMESH_KEY", "PGPASSWORD", "A_COPY"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("THEIRS", "kept")
    out = tmp_path / "out"
    command = [sys.executable, "-c", RECORD, str(out), "$HOME; echo *"]
    async with sending(load_settings(on_settled=command), agent):
        paused = await agent.pause("Region?")
        await agent.resume(paused.id, answer="eu", token=paused.token)
    assert (await backlog(load_settings(on_settled=command), agent))[0].waiting == 1
    async with serving(agent, doors=[], on_settled=command):
        await until(out.exists)
    text = out.read_text(encoding="utf-8")
    seen = json.loads(text)
    assert (seen["view"]["id"], seen["view"]["answer"]) == (paused.id, "eu")
    assert (seen["args"], seen["env"]["THEIRS"]) == (["$HOME; echo *"], "kept")
    assert SECRET not in text
    assert (await backlog(load_settings(on_settled=command), agent))[0].waiting == 0


@pytest.mark.skipif(sys.platform == "win32", reason="the batch file is a shell script")
async def test_on_windows_its_program_is_found_by_pathext(agent, tmp_path, monkeypatch):
    (program := tmp_path / "tell.cmd").write_text('#!/bin/sh\n: > "$1"\n', encoding="utf-8")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("pausemesh.adapters.notify.command.sys", SimpleNamespace(platform="win32"))
    async with sending(load_settings(on_settled=["tell", str(tmp_path / "told")]), agent, commands=True):
        await agent.cancel((await agent.pause("Region?")).id)
        await until((tmp_path / "told").exists)


async def test_timed_out_command_is_killed_but_stays_due(agent, caplog):
    command = [sys.executable, "-c", "import time; time.sleep(99)"]
    settings = load_settings(on_settled=command, on_settled_timeout="0.2s")
    async with sending(settings, agent, commands=True):
        await agent.cancel((await agent.pause("Region?")).id)
        await until(lambda: "not delivered" in caplog.text)
    (found,) = await backlog(settings, agent)
    assert (found.waiting, found.last_error) == (1, "the command ran for over 0.2s")
    assert command not in [child.cmdline() for child in psutil.Process().children()]
