"""`policy init`, `check` and `explain`, and the policy on a pause that was asked outright."""

import re

from support.cli import cli, cli_json, cli_refusal

RULE = '[[rule]]\nname = "ship"\ndecision = "deny"\ncommand = "ship"\nmatches = ["{}"]\n'


def test_init_writes_the_example_only_once(home):
    assert cli_json("policy", "init") == {"path": str(home / "policy.toml")}
    assert "--force" in cli("policy", "init", exits=1).stderr


def test_the_example_policy_passes_check():
    cli("policy", "init")
    assert "none wrong" in cli("policy", "check").stdout


def test_explain_gives_the_decision():
    cli("policy", "init")
    decisions = [
        cli_json("policy", "explain", "--command", line)["decision"] for line in ("git push -f", "ls")
    ]
    assert decisions == ["ask", "allow"]
    assert cli_json("policy", "explain", "files/move", "{}", "--no-read-only")["decision"] == "ask"


def test_check_names_a_wrong_example(home):
    (home / "policy.toml").write_text(RULE.format("echo ship"), encoding="utf-8")
    assert "echo ship" in cli("policy", "check", exits=1).stdout


def test_a_deny_rule_refuses_a_pause(home):
    (home / "policy.toml").write_text(RULE.format("echo ship"), encoding="utf-8")
    assert '"ship"' in cli("policy", "explain", "--command", "sudo ship it").stdout
    assert cli_refusal(
        "pause", "Ship?", "--action", '{"name": "shell", "arguments": {"command": "ship"}}'
    ) == ("NOT_ALLOWED")


def test_check_names_a_broken_line(home):
    (home / "policy.toml").write_text(RULE.format('"'), encoding="utf-8")
    assert "line 5" in cli("policy", "check", exits=1).stderr


def test_a_broken_policy_does_not_block_a_plain_question(home):
    (home / "policy.toml").write_text(RULE.format('"'), encoding="utf-8")
    assert cli_json("pause", "Which region?")["status"] == "pending"


PUSHES = '[[rule]]\nname = "pushes"\ndecision = "allow"\ncommand = "git push"\n'


def test_an_overridden_allow_is_reported(home):
    (home / "policy.toml").write_text(PUSHES, encoding="utf-8")
    assert [each["by"] for each in cli_json("policy", "check")["overridden"]] == [
        "force-push",
        "delete-remote",
    ]
    said = cli("policy", "explain", "--command", "git push -f").stdout
    assert 'Rule "pushes" does not lift the built-in rule "force-push"' in said

    (home / "policy.toml").write_text(
        PUSHES.replace('push"', 'push --force"') + RULE.format("ship"), encoding="utf-8"
    )
    assert cli_json("policy", "check")["overridden"] == []


def test_show_prints_every_rule_in_force_with_its_source(home):
    (home / "policy.toml").write_text(f'disable = ["publish"]\n{PUSHES}', encoding="utf-8")
    sources = {rule["name"]: rule["sources"] for rule in cli_json("policy", "show")["rules"]}
    assert (sources["pushes"], sources["force-push"]) == ([str(home / "policy.toml")], ["the built-in rules"])
    assert ("publish" in sources, "protect" in sources) == (False, True)
    assert 'command = "git push"' in cli("policy", "show").stdout


def test_the_examples_rules_hold_once_they_are_uncommented(home):
    cli("policy", "init")
    text = (home / "policy.toml").read_text(encoding="utf-8")
    (home / "policy.toml").write_text(re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", text), encoding="utf-8")
    checked = cli_json("policy", "check")
    assert (checked["rules"], checked["wrong"], checked["overridden"]) == (3, [], [])
