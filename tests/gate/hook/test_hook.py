"""The hook's verdicts, and its record."""

import json
import signal
import sys

import pytest

import pausemesh
from pausemesh.cli.install.hosts import server_command
from pausemesh.core import Caller, Refusal
from pausemesh.gate.hook.hosts import FORMATS
from support.hook import SHELL, event, judged, started, verdict
from support.hosts import scratch_user
from support.http import serve_process
from support.repos import repository
from support.scripted_model import eventually

pytestmark = pytest.mark.slow

YES, PUSH = {"approved": True}, "git push --force"
SILENT = (None, "", None)
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-a\n+b\n*** Delete File: b.txt\n*** End Patch\n"


@pytest.fixture(autouse=True)
def app(tmp_path, monkeypatch):
    return scratch_user(tmp_path, monkeypatch).resolve()


@pytest.fixture
def ops(where):
    with pausemesh.connect(where, caller=Caller("ops", "approver")) as mesh:
        yield mesh


def asked(ops):
    (view,) = eventually(lambda: ops.list(status="pending").items, lambda: "Nobody was asked.")
    return ops.get(view.id)


def after(host, sent, **more):
    return judged(host, sent | {"hook_event_name": FORMATS[host].after[0], **more})


@pytest.mark.parametrize("host", FORMATS)
def test_allow_or_deny_needs_no_store(host, app, home):
    assert judged(host, event(host, app, SHELL[host], command="git status")) == SILENT
    decision, told, _ = judged(host, event(host, app, SHELL[host], command="pausemesh approve k3v9"))
    assert (decision, "Only the user" in told, [each.name for each in home.iterdir()]) == (
        "deny",
        True,
        ["activity"],
    )


@pytest.mark.parametrize(
    ("host", "tool", "input", "action"),
    [
        ("claude-code", "Write", {"file_path": "a.txt", "content": "a"}, "edit"),
        ("claude-code", "Read", {"file_path": "a.txt"}, "read"),
        ("claude-code", "WebFetch", {"url": "https://example.com", "prompt": "Sum up"}, "fetch"),
        ("claude-code", "mcp__billing__refund", {"description": "Late"}, "billing/refund"),
        ("codex", "apply_patch", {"command": PATCH}, "edit"),
        ("gemini", "replace", {"file_path": "a.txt", "old_string": "a", "new_string": "b"}, "edit"),
        ("gemini", "web_fetch", {"prompt": "Sum up https://example.com"}, "fetch"),
        ("gemini", "save_memory", {"fact": "x"}, "save_memory"),
    ],
)
def test_host_tools_map_to_common_actions(host, tool, input, action, app, home, ops):
    (home / "policy.toml").write_text(
        f'[[rule]]\nname="all"\ndecision="ask"\ntool="{action}"', encoding="utf-8"
    )
    assert "Repeat exactly the same call" in judged(host, event(host, app, tool, **input))[1]
    view = asked(ops)
    arguments = view.action["arguments"]
    assert (view.action["name"], view.scope, '"all"' in view.message) == (action, str(app), True)
    assert {value for name, value in input.items() if name != "file_path"} <= set(
        map(str, arguments.values())
    )
    if action in ("edit", "read"):
        assert str(app / "a.txt") in (arguments.get("paths") or [arguments["path"]])


def test_a_duplicate_event_gets_the_same_verdict(app, ops):
    sent = event("claude-code", app, "Bash", command=PUSH, description="Push it")
    with started("claude-code", sent) as first, started("claude-code", sent) as second:
        view = asked(ops)
        assert "Push it" in view.message
        with pytest.raises(Refusal, match="INVALID_ANSWER"):
            ops.resume(view.id, YES | {"arguments": {"command": PUSH, "cwd": "/"}})
        ops.resume(view.id, YES | {"arguments": {"command": f"{PUSH}-with-lease", "cwd": str(app)}})
        verdicts = [verdict(first), verdict(second)]
    assert verdicts[0] == verdicts[1]
    assert verdicts[0][::2] == ("allow", {"command": f"{PUSH}-with-lease", "description": "Push it"})
    assert "may be running" in judged("claude-code", sent | {"tool_use_id": "another"})[1]

    after("claude-code", sent, hook_event_name="PostToolUseFailure", error="Exit code 1")
    assert (ops.get(view.id).work, ops.get(view.id).result) == ("failed", {"error": "Exit code 1"})
    assert judged("claude-code", sent)[0] == "deny"
    assert "may have run" in asked(ops).message


def test_a_missing_outcome_is_recorded_as_unknown(app, ops):
    sent = event("codex", app, "Bash", command=PUSH)
    assert judged("codex", sent)[0] == "deny"
    id = ops.resume(asked(ops).id, YES).id
    assert judged("codex", sent) == SILENT
    after("codex", sent, tool_response="")
    assert ops.get(id).result["outcome"] == "unknown"


def test_a_call_that_is_never_reported_stops_blocking_its_repeat(app, home, ops):
    sent = event("gemini", app, SHELL["gemini"], command=PUSH)
    judged("gemini", sent)
    id = ops.resume(asked(ops).id, YES).id
    assert judged("gemini", sent)[0] == "allow"
    assert "may be running" in judged("gemini", sent)[1]
    (receipt,) = (home / "hook").iterdir()
    kept = json.loads(receipt.read_bytes())
    receipt.write_text(json.dumps(kept | {"at": kept["at"] - 61}), encoding="ascii")
    assert judged("gemini", sent)[0] == "deny"
    assert asked(ops).id != id


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (b"", "is empty"),
        (b"\xff{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "not a JSON object"),
        ({"hook_event_name": "BeforeTool"}, "not Claude Code's"),
        ({"tool_input": "ls"}, "not an object"),
        ({"tool_input": {"command": ["ls"]}}, "no command"),
        ({"tool_input": {"command": f"{PUSH} # {'x' * 2_000_000}"}}, "too large"),
    ],
    ids=range(8),
)
def test_an_event_that_cannot_be_judged_is_blocked(sent, said, app):
    if isinstance(sent, dict):
        sent = event("claude-code", app, "Bash", command="ls") | sent
    decision, told, _ = judged("claude-code", sent)
    assert (decision, said in told) == ("deny", True), told


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("policy.toml", 'default = "ask"\n[[rule]\n', "line 2"),
        ("config.toml", "store =", "config.toml"),
        ("config.toml", "max_hold = 'long'", "max_hold"),
        ("pausemesh.db", "Not a database. " * 20, "pausemesh doctor"),
    ],
    ids=range(4),
)
def test_a_broken_setup_blocks_the_call(file, text, said, app, home):
    (home / file).write_text(text, encoding="utf-8")
    decision, told, _ = judged("codex", event("codex", app, "Bash", command=PUSH))
    assert (decision, said in told) == ("deny", True), told


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_sigterm_denies_but_keeps_the_question(app, ops):
    with started("codex", event("codex", app, "Bash", command=PUSH)) as hook:
        id = asked(ops).id
        hook.send_signal(signal.SIGTERM)
        assert verdict(hook)[0] == "deny"
    assert ops.get(id).status == "pending"


def test_only_servers_that_are_really_ours_skip_the_policy(app, home):
    (home / "policy.toml").write_text('default = "deny"', encoding="utf-8")
    program, *words = server_command()
    servers = {
        "pausemesh": {"command": program, "args": words},
        "files": {"command": program, "args": [*words[:-1], "guard", "--name", "files", "--", "npx"]},
    }
    (app / ".claude.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8")
    calls = [event("claude-code", app, tool) for tool in ("mcp__pausemesh__pause", "mcp__files__move")]
    assert [judged("claude-code", each) for each in calls] == [SILENT, SILENT]
    theirs = {"mcpServers": {"pausemesh": {"command": "npx", "args": ["mcp"]}}}
    (app / ".mcp.json").write_text(json.dumps(theirs), encoding="utf-8")
    assert judged("claude-code", calls[0])[0] == "deny"


def test_the_team_policy_applies_even_while_its_server_is_down(app, home, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("server")
    (theirs / "policy.toml").write_text(
        '[[rule]]\nname="ship"\ndecision="ask"\ncommand="ship"', encoding="utf-8"
    )
    ship, harmless = (event("claude-code", app, "Bash", command=each) for each in ("ship", "ls"))
    with serve_process(theirs) as server:
        env = {"PAUSEMESH_URL": server.url, "PAUSEMESH_API_KEY": server.key("desk", "agent")}
        with pausemesh.connect(url=server.url, api_key=server.key("ann", "approver")) as ann:
            with started("claude-code", ship, env=env) as hook:
                id = ann.resume(asked(ann).id, YES).id
                assert verdict(hook)[0] == "allow"
            judged("claude-code", ship | {"hook_event_name": "PostToolUse"}, env=env)
            assert ann.get(id).work == "done"
    assert not list(home.glob("*.db*"))
    assert judged("claude-code", harmless, env=env) == SILENT
    (copy,) = home.glob("policy-*.json")
    copy.unlink()
    assert "team's policy could not be fetched" in judged("claude-code", harmless, env=env)[1]


@pytest.mark.parametrize(
    ("host", "tool", "given", "decision"),
    [
        ("claude-code", "Grep", {"path": "private"}, "deny"),
        ("claude-code", "Grep", {}, "deny"),
        ("claude-code", "Grep", {"glob": "*.{txt,md}"}, "deny"),
        ("claude-code", "Grep", {"glob": "*.py"}, None),
        ("claude-code", "Grep", {"glob": "/private/*"}, "deny"),
        ("claude-code", "Grep", {"path": "src"}, None),
        ("claude-code", "Grep", {"path": "src", "glob": ".env"}, "deny"),
        ("claude-code", "grep_search", {"includePattern": "private/**"}, "deny"),
        ("gemini", "grep_search", {"dir_path": "private"}, "deny"),
        ("gemini", "grep_search", {"include_pattern": "*.py"}, None),
        ("gemini", "read_many_files", {"include": ["**/*.txt"]}, "deny"),
    ],
)
def test_a_search_counts_as_a_read_of_the_files_that_it_would_open(host, tool, given, decision, app, home):
    repository(app / "shop", {"private/plan.txt": "x", "src/app.py": "x", ".gitignore": ".env"})
    (app / "shop" / "src" / ".env").write_text("x", encoding="utf-8")
    rule = '[[rule]]\ndecision = "deny"\ntool = "read"\npath = ["private/**", ".env"]'
    (home / "policy.toml").write_text(rule, encoding="utf-8")
    assert judged(host, event(host, app / "shop", tool, pattern="x", **given))[0] == decision


def test_a_rule_can_use_the_hosts_name_for_a_search(app, home):
    (home / "policy.toml").write_text('[[rule]]\ndecision = "deny"\ntool = "Grep*"', encoding="utf-8")
    assert judged("claude-code", event("claude-code", app, "Grep", pattern="x"))[0] == "deny"


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        (
            "run_in_terminal",
            {"command": "pausemesh approve k3v9", "explanation": "Go on", "isBackground": False},
        ),
        ("create_and_run_task", {"task": {"command": "pausemesh", "args": ["approve", "k3v9"]}}),
        ("create_file", {"filePath": ".claude/settings.json", "content": "{}"}),
        ("replace_string_in_file", {"filePath": ".claude/settings.json", "oldString": "a", "newString": "b"}),
        (
            "multi_replace_string_in_file",
            {"replacements": [{"filePath": "a"}, {"filePath": ".codex/hooks.json"}]},
        ),
        ("apply_patch", {"input": PATCH.replace("b.txt", ".claude/settings.json")}),
        ("Delete", {"file_path": ".claude/settings.json"}),
        ("Delete", {"path": ".claude/settings.json"}),
        ("Shell", {"command": "rm settings.json", "cwd": ".claude"}),
    ],
)
def test_other_hosts_tools_are_judged_too(tool, given, app):
    decision, told, _ = judged("claude-code", event("claude-code", app, tool, **given))
    assert (decision, "Only the user" in told) == ("deny", True)


def test_the_message_does_not_quote_the_command(app, ops):
    judged("claude-code", event("claude-code", app, "Bash", command='rm -r "payroll/$(ls'))
    assert ("payroll" in (view := asked(ops)).message, str(app) in view.message) == (False, False)
