import pytest

from pausemesh.policy.judging import judge
from pausemesh.policy.parsing import parse_policy


def rule(decision, body):
    return f'[[rule]]\ndecision = "{decision}"\n{body}\n'


def verdict(text, tool, arguments, **more):
    return judge([parse_policy(f"builtin = false\n{text}", "policy.toml")], tool, arguments, **more)


def shell(text, line, cwd="/app", **more):
    return verdict(text, "shell", {"command": line, "cwd": str(cwd)}, **more).decision


@pytest.mark.parametrize(
    ("words", "line", "matches"),
    [
        ("rm -r", "/bin/rm -fr x", True),
        ("rm -rf", "rm x -f -r", True),
        ("rm -r", "rm x", False),
        ("rm -r", 'echo "rm -r /"', False),
        ("git push --force", "git -C app push origin --forc", True),
        ("git push --force", "git push --force-with-lease", False),
        ("git push --force", "F=--force; git push $F", True),
        ("git push --force", "git push origin $BRANCH", False),
        ("git push --force", 'git commit -m "push --force"', False),
        ("git push +*", "git push origin +main", True),
        ("kubectl --namespace=prod", "kubectl get pods --namespace prod", True),
        ("kubectl --namespace prod", "kubectl get pods --namespace=prod", True),
        ("find -delete", "find . -depth -type d -ls", False),
        ("./deploy.sh", "scripts/deploy.sh now", True),
    ],
)
def test_ask_matches_words_in_any_position(words, line, matches):
    assert shell(rule("ask", f'command = "{words}"'), line) == ("ask" if matches else "allow")


@pytest.mark.parametrize(
    ("line", "decision"),
    [
        ("git status -s", "allow"),
        ("git status && git status", "allow"),
        ("git -c alias.status=x status", "ask"),
        ("/tmp/git status", "ask"),
        ("git status; make", "ask"),
        ("git status $(make)", "ask"),
        ("git $WHAT", "ask"),
    ],
)
def test_allow_matches_only_a_command_that_begins_with_its_words(line, decision):
    assert shell('default = "ask"\n' + rule("allow", 'command = "git status"'), line) == decision


def test_the_strictest_wins_in_any_order():
    rules = [
        rule("allow", 'command = "git"'),
        rule("deny", 'command = "git push"'),
        rule("ask", 'tool = "*"'),
    ]
    for text in ("".join(rules), "".join(reversed(rules))):
        assert shell(text, "git log && git push") == "deny"
        assert shell(text, "git log") == "ask"


def test_unless_excuses_only_the_command_that_it_fits():
    text = rule("ask", 'command = "kubectl delete"\nunless = { command = "kubectl delete --dry-run=client" }')
    assert shell(text, "kubectl delete --dry-run=client pod/a") == "allow"
    assert shell(text, "kubectl delete --dry-run=client pod/a; kubectl delete pod/a") == "ask"


def test_an_uncertain_line_is_matched_by_its_text():
    text = rule("deny", 'command = "git push --force"')
    assert shell(text, 'eval "$SOMETHING"') == "ask"
    assert shell(text, "G=git; $G push --force") == "deny"
    assert shell(text, "printf 'ls\\ngit push --force' | sh") == "deny"
    assert (
        shell("default = 'deny'\ntrusted_lines = ['eval \"$(ssh-agent)\"']", 'eval "$(ssh-agent)"') == "allow"
    )


def test_a_path_is_judged_where_its_links_lead(tmp_path):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "innocent").symlink_to(tmp_path / "secrets")
    ask = rule("ask", f"path = '{tmp_path / 'secrets'}'")
    assert shell(ask, "echo x > innocent/key", tmp_path / "work") == "ask"
    assert shell(ask, "cd secrets && echo x >> key", tmp_path) == "ask"
    assert shell(ask, "echo x > key", tmp_path / "work") == "allow"
    allow = 'default = "ask"\n' + rule("allow", f"path = '{tmp_path / 'work'}/**'")
    for names, decision in ((["a"], "allow"), (["innocent/a"], "ask"), (["a", "../b"], "ask")):
        paths = [str(tmp_path / "work" / name) for name in names]
        assert verdict(allow, "edit", {"paths": paths}).decision == decision


def test_a_relative_glob_matches_at_any_depth():
    text = rule("deny", 'tool = "read"\npath = [".env", "*.{pem,key}"]')
    for path, decision in (("/a/b/.env", "deny"), ("/a/.x/b.pem", "deny"), ("/a/env", "allow")):
        assert verdict(text, "read", {"path": path}).decision == decision


@pytest.mark.parametrize(
    ("schema", "arguments", "asks", "allows"),
    [
        ("{ minimum = 500 }", {"x": 600}, True, True),
        ("{ minimum = 500 }", {"x": 5}, False, False),
        ("{ minimum = 500 }", {"x": "600"}, True, False),
        ("{ minimum = 500 }", {}, True, False),
        ('{ type = "number", minimum = 500 }', {"x": None}, True, False),
        ('{ const = "prod" }', {"x": ["prod"]}, True, False),
        ('{ const = "prod" }', {"x": "dev"}, False, False),
        ('{ not = { enum = ["dev"] } }', {"x": 1}, True, False),
        ('{ items = { pattern = "^/etc" } }', {"x": [7]}, True, False),
        ("{ properties = { y = { const = true } } }", {"x": {}}, True, False),
    ],
)
def test_a_missing_or_mistyped_argument_fails_safe(schema, arguments, asks, allows):
    when = f'when = {{ properties = {{ x = {schema} }}, required = ["x"] }}'
    assert (verdict(rule("ask", when), "a/b", arguments).decision == "ask") == asks
    assert (
        verdict('default = "ask"\n' + rule("allow", when), "a/b", arguments).decision == "allow"
    ) == allows


def test_only_the_guard_knows_whether_a_tool_is_read_only():
    text = rule("ask", "read_only = false")
    decisions = [verdict(text, "fs/write", {}, read_only=hint).decision for hint in (False, True, None)]
    assert decisions == ["ask", "allow", "allow"]


@pytest.mark.parametrize(
    ("line", "decision"),
    [
        ("pausemesh approve abc", "deny"),
        ("/opt/bin/pausemesh --json key add me --role approver", "deny"),
        ("P=pausemesh; $P uninstall codex", "deny"),
        ("pip3 uninstall -y pausemesh", "deny"),
        ("echo 'protect = false' > /mesh/policy.toml", "deny"),
        ("cd /mesh && sed -i s/ask/allow/ policy.toml", "deny"),
        ("F=/mesh/policy.toml; echo > $F", "deny"),
        ("rm -rf ~/.claude", "deny"),
        ("cp mine.json .claude/settings.local.json", "deny"),
        ("tee $HOME/.codex/hooks.json", "deny"),
        ("pausemesh pause 'Ship?' --choice approve", "allow"),
        ("pausemesh list", "allow"),
        ("cat /mesh/policy.toml .claude/settings.json", "allow"),
        ("git add .claude/settings.json", "allow"),
        ("touch .claude/commands/review.md", "allow"),
    ],
)
def test_protect_denies_tampering_from_the_shell(line, decision):
    assert shell("", line, protected=["/mesh"]) == decision
    assert shell("protect = false", line, protected=["/mesh"]) != "deny"


def test_protect_denies_tampering_by_other_tools():
    for tool, arguments in (
        ("edit", {"paths": ["/app/a.py", "/app/.gemini/settings.json"]}),
        ("fs/write_file", {"path": "/mesh/policy.toml", "content": ""}),
    ):
        assert verdict("", tool, arguments, protected=["/mesh"]).decision == "deny"
    assert verdict("", "read", {"path": "/mesh/policy.toml"}, protected=["/mesh"]).decision == "allow"


@pytest.mark.parametrize("tool", ["db/Write", "db/WRITE", "db/write "])
def test_another_spelling_of_a_tool_fails_safe(tool):
    assert verdict(rule("deny", 'tool = "db/write"'), tool, {}).decision == "deny"
    assert verdict('default = "ask"\n' + rule("allow", 'tool = "db/write"'), tool, {}).decision == "ask"


@pytest.mark.parametrize(
    ("arguments", "is_large"),
    [
        ({"amount": 1, "Amount": 900}, True),
        ({"AMOUNT": 900, "amount": 1}, True),
        ({"amount": 1, "Amount": 2}, False),
    ],
)
def test_argument_names_in_another_case_fail_safe(arguments, is_large):
    large = rule("deny", "when = { properties = { amount = { minimum = 500 } } }")
    small = 'default = "deny"\n' + rule("allow", "when = { properties = { amount = { maximum = 499 } } }")
    assert {verdict(each, "pay", arguments).decision for each in (large, small)} == {
        "deny" if is_large else "allow"
    }


def test_a_nested_argument_in_another_case_is_judged_too():
    policy = rule("deny", 'when = { properties = { rows = { items = { required = ["force"] } } } }')
    assert verdict(policy, "run/sql", {"rows": [{"Force": True}]}).decision == "deny"
