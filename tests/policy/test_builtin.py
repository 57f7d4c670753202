import re
from pathlib import Path

import pytest

from pausemesh.policy.builtin import NO_FILE, all_rules
from pausemesh.policy.checks import failed_examples
from pausemesh.policy.judging import judge
from pausemesh.policy.parsing import parse_policy
from pausemesh.policy.rules import LOSS_RULES, PolicyError


def verdict(line):
    return judge([NO_FILE], "shell", {"command": line, "cwd": "/home/me/app"}, protected=["/mesh"])


def test_everyday_commands_are_rarely_asked_about():
    text = Path(__file__).with_name("everyday_commands.txt").read_text(encoding="utf-8")
    lines = [each.replace("\n  ", "\n") for each in re.split(r"\n(?!  )", text.strip())[1:]]
    assert len(set(lines)) == 200
    stopped = {line: verdict(line).decision for line in lines if verdict(line).decision != "allow"}
    assert len(stopped) <= 2, stopped
    assert "deny" not in stopped.values()


@pytest.mark.parametrize(
    "line",
    [
        "docker run --rm -v uploads:/data alpine sh -c 'rm -rf /data/*'",
        "podman container run -v $PWD/db:/data:Z alpine rm -rf /data/x",
        "docker run --rm --network host -e PGPASSWORD postgres:16 psql -h db -c 'DROP TABLE users'",
        "echo 'drop table users' | docker run -i --rm postgres psql -h db",
        "docker run --entrypoint redis-cli redis -h cache FLUSHALL",
        "docker run -v $(pwd):/w -w /w localhost:5000/hashicorp/terraform:1.9 destroy",
        "docker run amazon/aws-cli s3 rb s3://assets --force",
        "kubectl -n shop run once --rm -it --image postgres -- psql -h db -c 'TRUNCATE orders'",
        "kubectl run once --image=bitnami/kubectl --command -- kubectl delete ns shop",
        "docker run --stop-timeout 5 --sysctl a=1 postgres psql -h db -c 'DROP TABLE users'",
        "docker run $FLAGS --rm postgres psql -h db -c 'DROP TABLE users'",
        "docker run $IMAGE psql -h db -c 'DROP TABLE users'",
        pytest.param(f"docker run {'$A ' * 990}postgres psql -c 'DROP TABLE users'", id="many-variables"),
        "docker compose run --publish 80:80 web rails db:drop",
    ],
)
def test_a_destructive_command_in_a_new_container_asks(line):
    assert verdict(line).decision == "ask"


@pytest.mark.parametrize("line", ["docker run alpine true; $NEXT", "docker run alpine echo $($NEXT)"])
def test_a_container_hides_no_doubt_about_the_rest_of_the_line(line):
    assert verdict(line).decision == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "docker run --rm -v $PWD:/app -v $(pwd)/out:/out $FLAGS node:22 npm test",
        "docker run -it ubuntu bash",
        'docker run --rm app sh -c "cd $DIR && make"',
        'docker run --rm "$IMAGE" "$@"',
        "docker run --rm node sh -c 'rm -rf node_modules && npm ci'",
        "docker run -d --name reboot -p 5432:5432 postgres -c fsync=off",
        "docker run hashicorp/terraform plan",
        "kubectl run probe --image busybox",
        "docker run --help",
    ],
)
def test_everyday_use_of_a_new_container_passes(line):
    assert verdict(line).decision == "allow"


def test_each_rule_is_documented():
    by_words = [rule for rule in all_rules() if rule.name not in LOSS_RULES]
    assert all(rule.message and rule.matches and rule.misses for rule in by_words)


def test_the_examples_of_each_rule_hold():
    assert not list(failed_examples(NO_FILE._replace(rules=all_rules()), "/home/me/app"))


def under(*policies, line=None, tool="shell", **more):
    read = [parse_policy(text, "policy.toml") for text in policies]
    return judge(read, tool, {"command": line, "cwd": "/app"} if line else {}, protected=["/mesh"], **more)


def allow(matcher):
    return f'[[rule]]\nname = "mine"\ndecision = "allow"\n{matcher}\n'


@pytest.mark.parametrize("policy", ["", '[[rule]]\ndecision = "ask"\ncommand = "deploy"'])
def test_builtin_rules_apply_beside_any_policy(policy):
    assert [rule.name for rule in under(policy, line="rm -rf $X").rules] == ["delete"]


@pytest.mark.parametrize(
    ("matcher", "line", "decision"),
    [
        ('command = "git push --force-with-lease"', "git push --force-with-lease origin fix", "allow"),
        ('command = "git push --force-with-lease"', "git push --force-with-lease --mirror", "ask"),
        ('command = "git push --force-with-lease"', "git push --force-with-lease origin :old", "ask"),
        ('command = "git push --force-with-lease"', "git push --force-with-lease; git push -f", "ask"),
        ('command = "git push --force*"', "git push --force", "allow"),
        ('command = "git push"', "git push --force", "ask"),
        ('command = "git push *"', "git push --force", "ask"),
        ('command = "git push -*"', "git push --force", "ask"),
        ('command = "*"', "shred notes", "ask"),
        ('tool = "shell"', "git push --force", "ask"),
        ('command = "npx prisma migrate reset"', "npx prisma migrate reset", "allow"),
        ('command = "git push -f origin scratch"', "git push -f origin scratch main", "ask"),
        ('command = "kubectl delete pod"', "kubectl delete pod web-1", "allow"),
        ('command = "npx"', "npx prisma migrate reset", "ask"),
    ],
)
def test_an_allow_must_name_what_it_lifts(matcher, line, decision):
    assert under(allow(matcher), line=line).decision == decision


@pytest.mark.parametrize(
    ("glob", "decision"), [("billing/refund", "allow"), ("billing/*", "allow"), ("*", "ask"), ("*/*", "ask")]
)
def test_an_allow_must_name_the_guarded_tool_or_server(glob, decision):
    assert under(allow(f'tool = "{glob}"'), tool="billing/refund", read_only=False).decision == decision


def test_a_builtin_rule_never_loosens_the_default():
    assert under('default = "deny"', line="git push --force").decision == "deny"


@pytest.mark.parametrize(
    ("policy", "other"), [('disable = ["force-push"]', "ask"), ("builtin = false", "allow")]
)
def test_disabling_builtin_rules_keeps_protect(policy, other):
    lines = ("git push --force", "npm publish", "pausemesh approve k3v9")
    assert [under(policy, line=line).decision for line in lines] == ["allow", other, "deny"]


@pytest.mark.parametrize("command", ["phone", "watch", "backup x.db", "undo --force"])
def test_no_allow_lifts_protect(command):
    line = f"pausemesh {command}"
    assert under(allow(f'command = "{line}"'), line=line).decision == "deny"


@pytest.mark.parametrize("name", ["force-psuh", "protect"])
def test_a_name_that_cannot_be_disabled_is_refused_with_its_line(name):
    with pytest.raises(PolicyError, match=f"line 2.*{name}"):
        under(f'\ndisable = ["{name}"]')


@pytest.mark.parametrize("lenient", ["builtin = false", allow('command = "git push --force"')])
def test_the_stricter_of_two_policies_wins(lenient):
    pairs = [(lenient, ""), ("", lenient), (lenient, lenient)]
    assert [under(*pair, line="git push --force").decision for pair in pairs] == ["ask", "ask", "allow"]
