import subprocess
import sys
from pathlib import Path

import pytest

from pausemesh.policy import builtin, families
from pausemesh.policy.checks import failed_examples, find_overrides
from pausemesh.policy.judging import judge
from pausemesh.policy.parsing import parse_policy


def verdict(line, policy=""):
    arguments = {"command": line, "cwd": "/home/me/app"}
    return judge([parse_policy(policy, "policy.toml")], "shell", arguments, protected=["/mesh"])


def allow(command):
    return f'[[rule]]\ndecision = "allow"\ncommand = "{command}"'


def test_every_file_is_a_family():
    assert {each.stem for each in Path(families.__file__).parent.glob("*.toml")} == set(families.FAMILIES)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_file_begins_with_the_programs_of_its_rules(family):
    programs = {words[0] for rule in families.rules_of(family) for words in rule.matchers.command}
    assert families.programs_of(family) == programs
    assert not [name for name in programs if name != name.lower() or set(name.removesuffix("*")) & set("*?[")]


@pytest.mark.parametrize("family", families.FAMILIES)
def test_the_examples_of_a_family_hold(family):
    rules = families.rules_of(family)
    assert all(rule.message and rule.matches and rule.misses for rule in rules)
    assert not list(failed_examples(builtin.NO_FILE._replace(rules=rules), "/home/me/app"))


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_line_loads_its_rule_unless_that_is_disabled(family):
    for rule in families.rules_of(family):
        for line in (each for each in rule.matches if isinstance(each, str) and " " in each):
            assert rule in verdict(line).rules
            assert rule not in verdict(line, f'disable = ["{rule.name}"]').rules


def test_rule_names_are_unique():
    assert len({rule.name for rule in builtin.all_rules()}) == len(builtin.all_rules())


@pytest.mark.parametrize(("line", "count"), [("ls | cat", 0), ("pytest -q", 0), ("git status", 1)])
def test_a_line_parses_only_the_families_of_its_programs(line, count):
    script = (
        "import sys; from pausemesh.policy import builtin, families, judging\n"
        "judging.judge([builtin.NO_FILE], 'shell', {'command': sys.argv[1]})\n"
        "print(families.rules_of.cache_info().currsize)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, line])) == count


def test_a_copy_of_the_released_starter_is_recognised():
    copy = parse_policy(Path(__file__).with_name("released_starter.toml").read_text(encoding="utf-8"), "copy")
    assert builtin.copied_rule_names(copy) == [rule.name for rule in copy.rules]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("git $OPTIONS push -f", "force-push"),
        ("for f in --force; do git push $f; done", "force-push"),
        ("git push --dry-run --no-dry-run -f", "force-push"),
        ("git push test +main", "force-push"),
        ("eval 'git push -f'", "force-push"),
        ("git update-ref -d refs/heads/old", "git-history"),
        ("kubectl -n logs delete pod web --dry-run=none", "infrastructure"),
        ("terraform -chdir=infra apply -destroy", "infrastructure"),
        ("terragrunt run --all -- destroy", "infrastructure"),
        ("gcloud --project p run services delete api", "infrastructure"),
        ("aws ec2 terminate-instances --instance-ids i-1", "infrastructure"),
        ("Remove-AzResourceGroup -Name prod", "infrastructure"),
        ("docker compose -f dev.yml down --volumes", "databases"),
        ("pnpm --filter api prisma migrate reset", "databases"),
        ("bin/rails db:create db:drop", "databases"),
        ("./vendor/bin/sail artisan migrate:fresh", "migrations"),
        ("python3.12 manage.py migrate shop zero", "migrations"),
        ("cargo +nightly publish", "publish"),
        ("./mvnw clean install deploy", "publish"),
        ("ssh web 'sudo reboot'", "system"),
        ("shutdown -h", "system"),
        ("pausemesh undo", "undo"),
    ],
)
def test_a_destructive_line_asks(line, name):
    assert [rule.name for rule in verdict(line).rules] == [name]


@pytest.mark.parametrize(
    "line",
    [
        "terraform destroy -help",
        "gh repo delete --help",
        "kubectl delete -h",
        "aws s3 rm help",
        "gcloud help compute instances delete",
        "git push -nf",
        "git commit -m prune",
        "git --no-pager log --grep filter-repo",
        "git worktree prune",
        "gh pr create --title delete --label repo",
        "kubectl logs delete",
        "npm install publish",
        "npm install np",
        "docker compose run --rm -v a:b web down",
        "docker rm $(docker ps -aq --filter name=test)",
        "gpg --export me",
        "python -m pytest -k shutdown",
        "git checkout $B && ls .",
        'git push origin "$b" && rm -f x.log',
        "git commit -m \"$(cat <<'E'\nNever git push --force\nE\n)\"",
        "PY=python3; $PY -m pytest",
        'eval "$(pyenv init -)"',
        "n=$(ls | wc -l); echo $((n + 1))",
        "ls | xargs -I{} sh -c 'cat {}'",
    ],
)
def test_a_harmless_line_passes(line):
    assert verdict(line).decision == "allow"


@pytest.mark.parametrize(
    ("command", "line", "decision"),
    [
        ("php artisan migrate:fresh", "php artisan migrate:fresh --seed", "allow"),
        ("php artisan", "php artisan migrate:fresh", "ask"),
        ("redis-cli FLUSHDB", "redis-cli FLUSHDB", "allow"),
        ("gcloud run services delete", "gcloud run services delete api", "allow"),
        ("gcloud run", "gcloud run services delete api", "ask"),
        ("gh api -X DELETE", "gh api -X DELETE repos/a/b", "allow"),
        ("dropdb", "dropdb shop", "allow"),
        ("yarn", "yarn release-it", "ask"),
    ],
)
def test_an_allow_must_name_the_subcommand(command, line, decision):
    assert verdict(line, allow(command)).decision == decision


def test_an_unrelated_allow_is_not_reported_as_overridden():
    assert not list(find_overrides(parse_policy(allow("npm test"), "policy.toml")))
