"""`policy init`, `check` and `explain`, and the policy on a pause that was asked outright."""

from support.cli import cli, cli_json, cli_refusal

RULE = '[[rule]]\nname = "ship"\ndecision = "deny"\ncommand = "ship"\nmatches = ["{}"]\n'


def test_the_starter_is_written_once_and_passes_its_own_examples(home):
    assert cli_json("policy", "init") == {"path": str(home / "policy.toml")}
    assert "--force" in cli("policy", "init", exits=1).stderr
    assert "none wrong" in cli("policy", "check").stdout
    decisions = [
        cli_json("policy", "explain", "--command", line)["decision"] for line in ("git push -f", "ls")
    ]
    assert decisions == ["ask", "allow"]
    assert cli_json("policy", "explain", "files/move", "{}", "--no-read-only")["decision"] == "ask"


def test_a_wrong_example_and_a_broken_line_are_named(home):
    (home / "policy.toml").write_text(RULE.format("echo ship"), encoding="utf-8")
    assert "echo ship" in cli("policy", "check", exits=1).stdout
    assert '"ship"' in cli("policy", "explain", "--command", "sudo ship it").stdout
    assert cli_refusal(
        "pause", "Ship?", "--action", '{"name": "shell", "arguments": {"command": "ship"}}'
    ) == ("NOT_ALLOWED")
    (home / "policy.toml").write_text(RULE.format('"'), encoding="utf-8")
    assert "line 5" in cli("policy", "check", exits=1).stderr
    assert cli_json("pause", "Which region?")["status"] == "pending"
