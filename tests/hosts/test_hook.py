"""Behind the hook, with the host's own prompts off, a gated command runs only once it is approved."""

import json
import shlex
from pathlib import Path

import psutil
import pytest

from pausemesh.cli.doctor.gates import codex_digests
from pausemesh.cli.install import config_file
from pausemesh.cli.install.hosts import server_command
from support.real_hosts import ClaudeCode, Codex, Gemini
from support.scripted_model import DEADLINE, eventually

POLICY = '[[rule]]\nname = "ledger"\ndecision = "ask"\ncommand = "tee ledger"\n'


@pytest.fixture(params=[ClaudeCode, Codex, Gemini], ids=lambda kind: kind.name)
def host(request, tmp_path):
    host = request.param(tmp_path)
    host.installed = host.pausemesh("install", host.name, "--hook")
    Path(host.pausemesh("policy", "init")["path"]).write_text(POLICY, encoding="utf-8")
    return host


def book(host, model, entry):
    tool, argument = host.shell
    return model.call(tool, **{argument: f"echo {entry} | tee -a ledger"})


def booked(host):
    ledger = host.project / "ledger"
    return ledger.read_text(encoding="utf-8").split() if ledger.exists() else []


def asked(host, model):
    (view,) = eventually(lambda: host.pausemesh("list", "--status", "pending")["items"], model.explain)
    return view


def test_a_command_runs_once_after_an_approval_also_one_given_while_the_host_was_dead(host):
    with host.headless(*host.unprompted) as (model, process):
        call = book(host, model, "denied")
        view = asked(host, model)
        assert view["action"]["arguments"] == {
            "command": "echo denied | tee -a ledger",
            "cwd": str(host.project),
        }
        host.pausemesh("deny", view["id"], "--comment", "Booked already.")
        assert "Booked already." in model.result(call)

        book(host, model, "once")
        view = asked(host, model)
    host.pausemesh("approve", view["id"], "--yes")
    assert (booked(host), host.pausemesh("show", view["id"])["work"]) == ([], "unclaimed")

    with host.headless(*host.unprompted) as (model, process):
        book(host, model, "once")
        other = asked(host, model)
        assert other["origin"]["conversation"] != view["origin"]["conversation"]
    host.pausemesh("cancel", other["id"])

    with host.headless(*host.unprompted, resuming=view["origin"]["conversation"]) as (model, process):
        assert "once" in model.result(book(host, model, "once"))
        assert (booked(host), host.pausemesh("show", view["id"])["work"]) == (["once"], "done")

        call = book(host, model, "once")
        again = asked(host, model)
        assert "this last ran at" in host.pausemesh("show", again["id"])["message"]
        edit = json.dumps({"command": "echo edited | tee -a ledger", "cwd": str(host.project)})
        host.pausemesh("approve", again["id"], "--yes", "--arguments", edit)
        model.result(call)
        model.told("edited the arguments")
        model.say("Booked.")
        assert process.wait(DEADLINE) == 0
    assert booked(host) == ["once", "edited"]


def test_a_command_does_not_run_when_the_hook_is_killed_or_missing(host):
    with host.headless(*host.unprompted) as (model, process):
        call = book(host, model, "killed")
        asked(host, model)
        started = psutil.Process(process.pid).children(recursive=True)
        (hook,) = [each for each in started if each.cmdline()[-2:] == ["hook", host.name]]
        hook.kill()
        assert "pausemesh doctor" in model.result(call)

    settings = Path(host.installed["hook"]["path"])
    program = shlex.quote(server_command()[0])
    text = settings.read_text(encoding="utf-8")
    assert program in text
    settings.write_text(text.replace(program, "/gone/pausemesh"), encoding="utf-8")
    with host.headless(*host.unprompted) as (model, process):
        assert "pausemesh doctor" in model.result(book(host, model, "missing"))
    assert booked(host) == []


def test_codex_runs_a_hook_that_doctor_takes_for_trusted(tmp_path):
    host = Codex(tmp_path)
    file = config_file.load(
        Path(host.pausemesh("install", "codex", "--hook")["hook"]["path"]), config_file.JSON
    )
    place, digest = next(codex_digests(file))
    with (host.home / ".codex/config.toml").open("a", encoding="utf-8") as config:
        config.write(f'[hooks.state."{place}"]\ntrusted_hash = "{digest}"\n')
    assert "Codex's hook blocked a trial call" in str(host.pausemesh("doctor"))
    with host.headless("--dangerously-bypass-approvals-and-sandbox") as (model, _):
        assert "Only the user" in model.result(model.call("exec_command", cmd="pausemesh approve k3v9"))
