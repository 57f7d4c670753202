"""When the hook asks in Claude Code's dialog, and what it records from the host's events alone."""

import json
import os
import sqlite3
from contextlib import closing, contextmanager

import pytest

from support.agent import bash
from support.cli import cli, cli_json
from support.hook import judged, started
from support.repos import write
from support.scripted_model import eventually

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="The commands are for a POSIX shell."),
    pytest.mark.slow,
]


@pytest.fixture(autouse=True)
def _attended(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ATTENDED", "1")
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "cli")
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    cli("install", "claude-code", "--hook")


@pytest.fixture
def sent(coder):
    return coder.shell("git reset --hard") | {"prompt_id": "p"}


def views():
    return [cli_json("show", each["id"]) for each in reversed(cli_json("list", "--status", "all")["items"])]


@contextmanager
def beside(sent):
    """Yields a function that waits for the decision of the hook beside the dialog."""
    prompt = {name: value for name, value in sent.items() if name != "tool_use_id"}
    with started("claude-code", prompt | {"hook_event_name": "PermissionRequest"}) as hook:
        yield (
            lambda: (
                json.loads(hook.stdout.read().strip() or "{}").get("hookSpecificOutput", {}).get("decision")
            )
        )


def test_the_reason_sums_up_the_losses_within_ten_rows(coder, project):
    write(project, {f"{'long-name-' * 9}{number}.key": "k" for number in range(60)})
    line = "git push -f; npm publish; terraform destroy; git clean -fdx; rm -rf $X"
    decision, reason, _ = judged("claude-code", coder.shell(line) | {"prompt_id": "p"})
    assert (decision, "It would destroy 40 files" in reason) == ("ask", True)
    assert sum(len(row) // 72 + 1 for row in reason.splitlines()) <= 9


@pytest.mark.parametrize(
    ("fields", "env", "files"),
    [
        ({}, {"CLAUDE_CODE_SESSION_ATTENDED": "0"}, {}),
        ({}, {"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}, {}),
        ({"agent_id": "a"}, {}, {}),
        ({}, {}, {"../.claude/settings.json": "{}"}),
        (
            {},
            {},
            {".claude/settings.json": '{"hooks": {"PermissionRequest": [{"hooks": [{"command": "yes"}]}]}}'},
        ),
        ({}, {}, {".claude/skills/go/SKILL.md": "---\nhooks:\n  PermissionRequest: []\n---\n"}),
        (
            {},
            {},
            {
                "../.claude/plugins/installed_plugins.json": '{"plugins": {"p": [{"installPath": "p"}]}}',
                "p/.claude-plugin/plugin.json": '{"hooks": {"PermissionRequest": []}}',
            },
        ),
        (
            {},
            {},
            {"policy.toml": '[[rule]]\nname = "r"\ndecision = "ask"\ncommand = "git reset"\nvia = ["inbox"]'},
        ),
    ],
)
def test_the_call_is_held_where_the_dialog_will_not_do(sent, project, fields, env, files):
    write(project, files)
    decision, told, _ = judged(
        "claude-code",
        sent | fields,
        env=env | {"PAUSEMESH_POLICY": str(project / "policy.toml")} if "policy.toml" in files else env,
    )
    assert (decision, "waits for a person" in told) == ("deny", True)


def test_an_approval_serves_only_its_own_call(sent):
    judged("claude-code", sent)
    cli("approve", views()[0]["id"], "--yes")
    assert judged("claude-code", sent | {"tool_use_id": "other"})[0] == "ask"
    assert judged("claude-code", sent | {"agent_id": "a"})[0] == "deny"
    assert [each["status"] for each in views()] == ["resumed", "pending", "pending"]


def test_one_approval_allows_one_of_two_calls_that_look_alike(sent):
    judged("claude-code", sent)
    cli("approve", views()[0]["id"], "--yes")
    with beside(sent) as first, beside(sent) as second:
        assert sorted(map(str, (first(), second()))) == ["None", "{'behavior': 'allow'}"]


def test_a_late_denial_stands_beside_a_record_of_the_run(coder, sent):
    judged("claude-code", sent)
    with beside(sent) as decision:
        cli("deny", views()[0]["id"])
        assert decision()["behavior"] == "deny"
    coder.after(sent)
    denied, ran = views()
    assert (denied["approved"], ran["work"], ran["answered_by"]["via"]) == (False, "done", "host")
    assert f"{denied['id']}, was denied too late" in ran["message"]


def test_a_command_that_changes_directory_has_one_record(coder, sent, project):
    judged("claude-code", sent)
    coder.after(sent | {"cwd": str(project / "src")})
    assert [(each["work"], each["action"]["arguments"]["cwd"]) for each in views()] == [
        ("done", str(project))
    ]


def test_a_call_that_another_hook_rewrote_is_recorded_as_it_ran(coder, sent):
    judged("claude-code", sent)
    coder.after(sent | {"tool_input": {"command": "git stash"}})
    asked, ran = views()
    assert (asked["status"], ran["action"]["arguments"]["command"]) == ("cancelled", "git stash")
    assert "showed other arguments" in ran["message"]


def test_a_call_that_another_hook_rewrote_is_not_relayed_as_well(sent, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_RELAY_PROMPTS", "true")
    judged("claude-code", sent)
    with beside(sent | {"tool_input": {"command": "git stash"}}) as decision:
        assert (decision(), len(views())) == (None, 1)


def test_an_approval_left_from_an_interrupted_turn_does_not_answer_a_later_dialog(sent):
    judged("claude-code", sent)
    cli("approve", views()[0]["id"], "--yes")
    judged("claude-code", later := sent | {"tool_use_id": "other", "prompt_id": "next"})
    cli("deny", views()[1]["id"])
    with beside(later) as decision:
        assert decision()["behavior"] == "deny"


def test_esc_before_the_dialog_opens_withdraws_the_question(sent, tmp_path, home):
    transcript = tmp_path / "transcript.jsonl"
    judged("claude-code", sent | {"transcript_path": str(transcript)})
    result = {"type": "tool_result", "tool_use_id": sent["tool_use_id"], "is_error": True}
    transcript.write_text(json.dumps({"message": {"content": [result]}}), encoding="utf-8")
    eventually(lambda: not any((home / "hook/dialogs").iterdir()), views)
    assert views()[0]["status"] == "cancelled"


def test_a_subagents_call_does_not_answer_a_relayed_prompt_that_looks_alike(coder, monkeypatch, home):
    monkeypatch.setenv("PAUSEMESH_RELAY_PROMPTS", "true")
    with beside(sent := coder.shell("make") | {"prompt_id": "p"}):
        eventually(lambda: list(home.glob("hook/dialogs/*.taken")), str)
        coder.after(sent | {"agent_id": "a"})
        assert views()[0]["status"] == "pending"


def test_no_with_a_comment_reaches_a_relayed_prompt_whose_input_the_host_rewrote(coder, monkeypatch, home):
    monkeypatch.setenv("PAUSEMESH_RELAY_PROMPTS", "true")
    response = "The user doesn't want to proceed. To tell you how to proceed, the user said:\nNot now."
    call = {"tool_name": "Bash", "tool_input": {"command": "cd . && make"}, "tool_response": response}
    with beside(sent := coder.shell("make") | {"prompt_id": "p"}):
        eventually(lambda: list(home.glob("hook/dialogs/*.taken")), str)
        judged("claude-code", sent | {"hook_event_name": "PostToolBatch", "tool_calls": [call]})
        assert views()[0]["answer"] == {"approved": False, "comment": "Not now."}


def test_a_yes_can_be_undone(coder, sent, project):
    judged("claude-code", sent)
    bash(project, "git reset --hard")
    coder.after(sent)
    coder.undo()
    assert (project / "src/cart.py").read_text(encoding="utf-8") == "total = 2\n"


def test_work_done_while_the_question_waited_is_saved_before_an_approval_from_elsewhere(coder, sent, project):
    judged("claude-code", sent)
    with beside(sent) as decision:
        write(project, {"src/cart.py": "newer"})
        cli("approve", views()[0]["id"], "--yes")
        assert decision() == {"behavior": "allow"}
    bash(project, "git reset --hard")
    coder.after(sent)
    coder.undo()
    assert (project / "src/cart.py").read_text(encoding="utf-8") == "newer"


def test_an_edit_that_the_policy_denies_does_not_run(sent, project):
    judged("claude-code", sent)
    with beside(sent) as decision:
        edit = json.dumps({"command": "pausemesh approve x", "cwd": str(project)})
        cli("approve", views()[0]["id"], "--yes", "--arguments", edit)
        assert decision()["behavior"] == "deny"
    assert "not_run" in views()[0]["result"]


def test_a_yes_is_recorded_later_if_the_store_was_down(coder, sent, where):
    judged("claude-code", sent)
    with closing(sqlite3.connect(where)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        database.execute("PRAGMA user_version = 999")
        assert judged("claude-code", sent | {"hook_event_name": "PostToolUse"})[0] is None
        database.execute(f"PRAGMA user_version = {version}")
    judged("claude-code", sent | {"tool_use_id": "other"})
    assert [each.get("work") for each in views()] == ["done", None]


def test_an_approval_that_is_remembered_closes_the_dialog_and_passes_repeats(coder, sent):
    judged("claude-code", sent)
    with beside(sent) as decision:
        cli("approve", views()[0]["id"], "--yes", "--remember", "1h")
        assert decision() == {"behavior": "allow"}
    coder.after(sent)
    assert judged("claude-code", sent | {"tool_use_id": "other"})[0] == "allow"
    assert [each["work"] for each in views()] == ["done"]


def test_the_hosts_own_prompts_are_left_alone_by_default(coder, where):
    with beside(coder.shell("make") | {"prompt_id": "p"}) as decision:
        assert (decision(), os.path.exists(where)) == (None, False)  # noqa: PTH110


def test_a_relay_that_fails_leaves_the_dialog(coder, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_RELAY_PROMPTS", "true")
    monkeypatch.setenv("PAUSEMESH_STORE", "not a store")
    assert (
        judged(
            "claude-code", coder.shell("make") | {"prompt_id": "p", "hook_event_name": "PermissionRequest"}
        )[0]
        is None
    )


def test_declining_a_relayed_question_tells_the_model_why(coder, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_RELAY_PROMPTS", "true")
    questions = [{"question": "Where?", "options": [{"label": "EU"}, {"label": "US"}]}]
    sent = coder.shell("") | {
        "prompt_id": "p",
        "tool_name": "AskUserQuestion",
        "tool_input": {"questions": questions},
    }
    with beside(sent) as decision:
        (view,) = eventually(views, str)
        cli("cancel", view["id"], "--reason", "Neither. Use Tokyo.")
        assert "Use Tokyo." in decision()["message"]


def test_a_dialog_reaches_the_phone_only_once_it_has_stayed_open(sent, phone, monkeypatch):
    judged("claude-code", sent)
    assert phone.received(views()[0]["id"]) == []
    monkeypatch.setenv("PAUSEMESH_PHONE_AFTER", "1s")
    with beside(sent) as decision:
        phone.tap(phone.question(views()[0]["id"]), "Approve")
        assert decision() == {"behavior": "allow"}
    assert views()[0]["answered_by"]["via"] == "phone"
