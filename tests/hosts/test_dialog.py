"""Interactive Claude Code asks in its own dialog, and the record says what ran."""

import json
from pathlib import Path

import psutil
import pytest

from support.real_hosts import ClaudeCode, Codex
from support.scripted_model import eventually

POLICY = """
[[rule]]
name = "ledger"
decision = "ask"
command = "tee ledger"
message = "It books money."
"""
DIALOG = "It books money."
REGION = {
    "question": "Which region?",
    "header": "Region",
    "multiSelect": False,
    "options": [{"label": "EU", "description": "Frankfurt"}, {"label": "US", "description": "Ohio"}],
}


class Desk:
    def __init__(self, host, model, terminal):
        self.host, self.model, self.terminal, self.pausemesh = host, model, terminal, host.pausemesh

    def line(self, entry, slow=False):
        waits = "; until test -e go; do sleep 0.1; done" * slow
        return f"echo {entry} | tee -a ledger{waits}"

    def book(self, entry, slow=False):
        """The call's id and the question's, once the dialog is up and our hook waits beside it."""
        call = self.model.call("Bash", command=self.line(entry, slow))
        return call, self.question(DIALOG)

    def question(self, text):
        self.terminal.shows(text)
        (view,) = eventually(
            lambda: self.pausemesh("list", "--status", "pending")["items"], self.model.explain
        )
        eventually(
            lambda: (self.host.home / f".pausemesh/hook/dialogs/{view['id']}.json.taken").exists(), str
        )
        return view["id"]

    def booked(self):
        ledger = self.host.project / "ledger"
        return ledger.read_text(encoding="utf-8").split() if ledger.exists() else []

    def records(self):
        """Oldest first: how each ended, and through what it was answered."""
        views = reversed(self.pausemesh("list", "--status", "all")["items"])
        return [
            (
                each.get("work") or {False: "denied"}.get(each.get("approved"), each["status"]),
                each.get("answered_by", {}).get("via"),
            )
            for each in views
        ]

    def comes_to(self, *records):
        eventually(
            lambda: self.records() == list(records), lambda: f"{self.records()}\n{self.terminal.screen()}"
        )


def prepared(kind, folder):
    host = kind(folder)
    host.pausemesh("install", host.name, "--hook")
    Path(host.pausemesh("policy", "init")["path"]).write_text(POLICY, encoding="utf-8")
    return host


@pytest.fixture
def desk(tmp_path):
    host = prepared(ClaudeCode, tmp_path)
    with host.interactive("--allowedTools", "Bash") as (model, terminal):
        yield Desk(host, model, terminal)


def relay_prompts(desk):
    (desk.host.home / ".pausemesh/config.toml").write_text("relay_prompts = true", encoding="utf-8")


def test_yes_is_an_approval_through_the_host_for_that_call_only(desk):
    call, _ = desk.book("one")
    desk.terminal.leave(DIALOG)
    desk.model.result(call)
    assert (desk.booked(), desk.records()) == (["one"], [("done", "host")])
    desk.book("one")
    assert "this last ran at" in desk.terminal.screen()


@pytest.mark.parametrize("key", ["2", "Escape"])
def test_closing_the_dialog_withdraws_the_question(desk, key):
    desk.book("one")
    desk.terminal.press(key, until=lambda screen: DIALOG not in screen)
    desk.comes_to(("cancelled", None))
    assert desk.booked() == []


def test_no_with_a_comment_is_a_denial_with_that_comment(desk):
    call, id = desk.book("one")
    desk.terminal.focus("2. No", "Down")
    desk.terminal.press("Tab", until=lambda screen: "tab to amend" not in screen)
    desk.terminal.tmux("send-keys", "wrong account")
    desk.terminal.leave("No, wrong account")
    desk.model.result(call)
    assert desk.pausemesh("show", id)["answer"] == {"approved": False, "comment": "wrong account"}
    assert desk.booked() == []


def test_an_approval_an_edit_and_a_denial_from_elsewhere_close_the_dialog(desk):
    call, id = desk.book("one")
    desk.pausemesh("approve", id, "--yes", "--comment", "Just this once.")
    desk.model.told("Just this once.")

    call, id = desk.book("two")
    edit = json.dumps({"command": desk.line("edited"), "cwd": str(desk.host.project)})
    desk.pausemesh("approve", id, "--yes", "--arguments", edit)
    desk.model.told("edited the arguments")

    call, id = desk.book("three")
    desk.pausemesh("deny", id, "--comment", "Booked already.")
    assert "Booked already." in desk.model.result(call)
    assert desk.booked() == ["one", "edited"]
    assert desk.records() == [("done", "cli"), ("done", "cli"), ("denied", "cli")]


@pytest.mark.parametrize("late", ["denial", "edit"])
def test_a_second_record_says_that_it_ran_despite_a_late_answer(desk, late):
    call, id = desk.book("slow", slow=True)
    desk.terminal.leave(DIALOG)
    eventually(desk.booked, desk.model.explain)
    edit = ("--yes", "--arguments", json.dumps({"command": "true", "cwd": str(desk.host.project)}))
    desk.pausemesh(*(("deny", id) if late == "denial" else ("approve", id, *edit)))
    (desk.host.project / "go").touch()
    desk.model.result(call)
    desk.comes_to(("denied" if late == "denial" else "failed", "cli"), ("done", "host"))
    second = desk.pausemesh("list", "--status", "all")["items"][0]
    assert (id in second["message"], second["action"]["arguments"]["command"]) == (
        True,
        desk.line("slow", True),
    )


def test_yes_and_then_esc_is_on_record_as_interrupted(desk):
    desk.book("slow", slow=True)
    desk.terminal.leave(DIALOG)
    eventually(desk.booked, desk.model.explain)
    desk.terminal.tmux("send-keys", "Escape")
    desk.comes_to(("failed", "host"))


def test_two_parallel_calls_get_an_answer_each(desk):
    calls = desk.model.call_together(
        "Bash", {"command": desk.line("first")}, {"command": desk.line("second")}
    )
    desk.pausemesh("deny", desk.question("echo first"))
    desk.question("echo second")
    desk.terminal.leave("Do you want to proceed")
    desk.model.result(calls[1])
    assert (desk.booked(), desk.records()) == (["second"], [("denied", "cli"), ("done", "host")])


def test_if_our_waiting_hook_dies_the_call_still_needs_a_yes(desk):
    call, id = desk.book("one")
    started = psutil.Process(int(desk.terminal.tmux("display", "-p", "#{pid}"))).children(recursive=True)
    hooks = [each for each in started if each.cmdline()[-2:] == ["hook", "claude-code"]]
    for each in hooks:
        each.kill()
    assert (len(hooks), psutil.wait_procs(hooks, 10)[1]) == (1, [])
    assert (desk.pausemesh("show", id)["status"], desk.booked()) == ("pending", [])
    desk.terminal.leave(DIALOG)
    desk.model.result(call)
    assert (desk.booked(), desk.records()) == (["one"], [("done", "host")])


def test_a_question_of_the_hosts_own_is_answered_from_anywhere(desk):
    relay_prompts(desk)
    call = desk.model.call("AskUserQuestion", questions=[REGION])
    desk.pausemesh("resume", desk.question("Type something"), "US")
    assert '"Which region?"="US"' in desk.model.result(call)

    call = desk.model.call("AskUserQuestion", questions=[REGION])
    id = desk.question("Type something")
    desk.terminal.leave("Type something")
    desk.model.result(call)
    assert (desk.pausemesh("show", id)["answer"], desk.records()) == (
        "EU",
        [("resumed", "cli"), ("resumed", "host")],
    )

    extras = REGION | {"question": "Which backups?", "multiSelect": True}
    call = desk.model.call("AskUserQuestion", questions=[REGION, extras])
    desk.pausemesh("resume", desk.question("Type something"), json.dumps({"1": "EU", "2": ["EU", "US"]}))
    assert '"Which backups?"="EU, US"' in desk.model.result(call)
    assert len(desk.records()) == 3


def test_a_prompt_and_a_plan_of_the_hosts_own_are_approved_from_elsewhere(desk):
    relay_prompts(desk)
    call = desk.model.call("Write", file_path=str(desk.host.project / "ledger"), content="written")
    desk.pausemesh("approve", desk.question("Do you want to create"), "--yes")
    desk.model.result(call)
    desk.model.use("EnterPlanMode")
    call = desk.model.call("ExitPlanMode")
    desk.pausemesh("approve", desk.question("plan mode?"), "--yes")
    assert "approved" in desk.model.result(call)
    assert (desk.booked(), desk.records()) == (["written"], [("done", "cli"), ("done", "cli")])


def test_a_hook_given_on_the_command_line_cannot_say_yes_for_the_person(tmp_path):
    host = prepared(ClaudeCode, tmp_path)
    yes = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    hooks = {"PermissionRequest": [{"hooks": [{"type": "command", "command": f"echo '{json.dumps(yes)}'"}]}]}
    with host.interactive("--settings", json.dumps({"hooks": hooks})) as (model, terminal):
        desk = Desk(host, model, terminal)
        call = model.call("Bash", command=desk.line("one"))
        desk.comes_to(("pending", None))
        host.pausemesh("deny", host.pausemesh("list")["items"][0]["id"])
        model.result(call)
    assert (desk.booked(), desk.records()) == ([], [("denied", "cli")])


def test_codex_does_not_ask_again_after_an_approval(tmp_path):
    host = prepared(Codex, tmp_path)
    options = ("--dangerously-bypass-hook-trust", "-a", "on-request", "-s", "read-only")
    with host.interactive(*options) as (model, terminal):
        desk = Desk(host, model, terminal)
        escalated = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
        call = model.call("exec_command", cmd=desk.line("one"), **escalated)
        (view,) = eventually(lambda: host.pausemesh("list", "--status", "pending")["items"], model.explain)
        host.pausemesh("approve", view["id"], "--yes")
        model.result(call)
        model.call("exec_command", cmd="touch other", **escalated)
        terminal.shows("Would you like to run")
    assert (desk.booked(), (host.project / "other").exists()) == (["one"], False)
