"""The built-in rules judge by what would be lost, and a question says what that is."""

import os
import shutil
from pathlib import Path

import pytest

from pausemesh.gate.policies import Policies
from pausemesh.server.home import SettingsError
from support.agent import bash
from support.cli import cli, cli_json
from support.hook import event, started, verdict
from support.repos import clone, commit, git, publish, repository, write
from support.scripted_model import eventually

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="The commands are for a POSIX shell."),
    pytest.mark.slow,
]


def judged(line):
    return Policies().judge({"name": "shell", "arguments": {"command": line, "cwd": str(Path.cwd())}})


def questions():
    return [cli_json("show", each["id"]) for each in cli_json("list", "--status", "pending")["items"]]


@pytest.fixture
def surroundings(project):
    write(project.parent, {"Documents/build/thesis.txt": "mine", "Documents/tax.txt": "2026"})
    write(project, {"try.sh": "echo $1\ngit clean -xdff\n", "vague.sh": 'rm -rf "$1"\n$CMD\ngit push $F\n'})
    (project / "build").symlink_to(project.parent)
    repository(project / "lib/nested", {"a": "never pushed"})
    with (project / "film.mov").open("wb") as film:
        film.truncate(20 * 2**20)


@pytest.mark.parametrize(
    "line",
    [
        "rm .env",
        "echo A=1 > .env",
        "cp README.md .env",
        "mv .env old && rm old",
        "rm film.mov",
        "git ls-files -oi --exclude-standard | xargs rm",
        "vercel env pull .env",
        "awk -i inplace 'NR > 1' .env",
        "rm -rf .git",
        "rm -rf lib",
        "rm -rf ~/Documents/build",
        "cd ~ && rm -rf Documents",
        "find ~/Documents -delete",
        "rm -rf build/",
        "rm -rf .",
        "rm -rf ./*",
        'rm -rf "$TARGET"',
        "rm -rf out $(cat list)",
        "cat list | xargs rm -rf",
        "for f in .env journal.md; do rm $f; done",
        "find . -name '.e*' -exec rm {} +",
        "rsync -a --delete src/ ~/Documents/",
        "git reset --hard",
        "git checkout -f",
        "git checkout .",
        "git clean -fd",
        "bash try.sh",
        "ssh web rm -rf /srv/app",
        "docker compose run --rm web rm -rf /data",
        "dotenv -- npx prisma migrate reset",
        "ids=$(docker ps -aq); docker rm -f $ids",
        "cat < ~/.ssh/id_rsa",
        "Remove-Item src -Recurse -Force",
    ],
)
def test_a_loss_that_undo_could_not_repair_is_asked_about(surroundings, line):
    assert judged(line).decision == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf out node_modules",
        "rm -rf src scans",
        "rm build",
        "echo A=1 >> .env",
        "mv .env .env.local",
        "cd /tmp && rm -rf x",
        'd=$(mktemp -d); rm -rf "$d"',
        "rm -rf /private/tmp/x",
        "rm -rf ~/nothing-here",
        "rsync -a --delete --dry-run src/ ~/Documents/",
        "git clean -fdn",
        "find . -name __pycache__ | xargs rm -rf",
        "bash vague.sh",
        "git checkout $B && ls .",
        'git push origin "$b" && rm -f x.log',
        "git commit -m \"$(cat <<'E'\nNever push --force\nE\n)\"",
        "PY=python3; $PY -m pytest",
        'eval "$(pyenv init -)"',
        "n=$(ls | wc -l); echo $((n + 1))",
        "xargs -I{} sh -c 'cat {}'",
        '$PY -c "import pausemesh"',
        "rm -rf fixtures/.claude",
    ],
)
def test_what_is_no_loss_or_can_be_undone_passes(surroundings, line):
    assert judged(line).decision == "allow"


@pytest.fixture
def more_ignored(project):
    ignored = ".env*\ndata/\nout/\nuploads/\n"
    commit(project, {".gitignore": ignored, "public/index.html": "x", "lib/a.py": "x", "config/a": "x"})
    write(project, {"lib/.env": "A=1", "config/.env.test": "A=1", "data/public/deploy.key": "k"})
    write(project, {"public/uploads/film.mov": "", ".git/COMMIT_EDITMSG": "x", "old.bak": "x"})
    os.truncate(project / "public/uploads/film.mov", 20 * 2**20)


@pytest.mark.parametrize("folder", ["lib", "config", "public", "public/uploads", "data/public"])
def test_ignored_data_is_not_taken_for_build_output_by_a_name_near_it(more_ignored, folder):
    assert judged(f"rm -rf {folder}").decision == "ask"


@pytest.mark.parametrize(
    "line",
    [
        'rm -f "$APP/.env"',
        'cp README.md "$(git rev-parse --show-toplevel)/.env"',
        'cp "$OTHER/.env" .',
        "scp -P 22 web:app/.env .",
        "rm -f $(ls -A)",
        "ls -A | xargs rm -f",
        "for f in $(find . -name '*.mov'); do rm $f; done",
        "find . -name '*.mov' | while read -r f; do rm \"$f\"; done",
        "find . -name '*.mov' -exec sh -c 'rm \"$1\"' _ {} \\;",
        "find . -name uploads -prune -exec rm -rf {} +",
        "find . -path './public/*' -delete",
        "find public -type f ! -name '*.html' -delete",
        "mv data old && rm -rf old/public",
        "cd src && [ -f ../.env ] || cp README.md ../.env; make && [ -f .env ] || cp README.md .env",
        "make && [ -f .env ] || cp README.md .env",
        "[ -f .env ] && cp README.md .env",
        "[ -f .env.local ] || cp README.md .env",
        'cd "$APP" && cp README.md .env',
        'echo A=1 > "$APP/.env"',
        "git stash -a && git stash drop",
        "git stash push --all -m old -- lib; git stash clear",
        "rm **/*.mov",
        "rm -f ./**/deploy.key",
        "tar czf public/uploads/film.mov src",
        "tar -C src --create --file=.env .",
        "pg_dump -Fc -f public/uploads/film.mov shop",
    ],
)
def test_a_loss_is_seen_when_the_line_names_it_indirectly(more_ignored, line):
    assert judged(line).decision == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "[ -f .env ] || cp README.md .env",
        "npm ci; test -f .env || cp README.md .env",
        "if [ ! -f .env ]; then cp README.md .env; fi",
        "cp --update=none README.md .env",
        'cd "$(git rev-parse --show-toplevel)" && rm -rf out',
        "find . -name node_modules -type d -prune -exec rm -rf {} +",
        "find . -name out -prune -exec rm -rf {} +",
        "find . -name .git -prune -o -name '*.bak' -print | xargs rm",
        "find . -path './out/*' -delete",
        "find public -type f -not -path 'public/uploads/*' -delete",
        "rm -rf $(find . -name __pycache__)",
        "echo Fix > .git/COMMIT_EDITMSG",
        'cd "$APP"; [ -f .env ] || cp README.md .env',
        'cp -n README.md "$APP/.env"',
        'echo A=1 >> "$APP/.env"',
        'echo x > "$APP/notes.md"',
        "git stash -a && make && git stash apply && git stash drop",
        "git stash drop; git stash -a",
        "git stash && git stash drop",
        "git stash -a -- src && git stash drop",
        "rm **/*.bak",
        "rm '**/film.mov'",
        "tar czf new.tgz src",
        "tar tzf public/uploads/film.mov",
    ],
)
def test_everyday_tidying_passes(more_ignored, line):
    assert judged(line).decision == "allow"


@pytest.mark.parametrize(
    ("line", "decision"),
    [
        ("rm data/*", "ask"),
        ("find data -type f | xargs rm", "ask"),
        ("find . -type f -exec rm {} +", "ask"),
        ("rm out/*", "allow"),
        ("find out -type f -delete", "allow"),
    ],
)
def test_too_many_matches_are_judged_as_their_folder(project, line, decision):
    write(project, {f"{folder}/{number}": "x" for folder in ("data", "out") for number in range(2001)})
    write(project, {"data/z.key": "secret"})
    assert judged(line).decision == decision


def test_removing_a_clean_work_tree_asks_only_for_its_ignored_credential(project):
    git(project, "worktree", "add", "-q", "../fix")
    assert judged("git worktree remove ../fix").decision == "allow"
    write(project.parent, {"fix/.env": "A=1"})
    assert judged("git worktree remove ../fix").decision == "ask"


@pytest.mark.parametrize(
    "line", ["rm \ud800", "echo > \ud800", "rm ~a\0b", "rm " + "*/" * 1200], ids=range(4)
)
def test_a_word_that_can_name_no_file_does_not_break_the_hook(project, line):
    assert judged(line).decision in ("allow", "ask")


@pytest.mark.parametrize(
    "line",
    [
        "cat > .env.local <<E\nMAILER=opensesame\nE",
        "cat <<E | tee .env.local\nMAILER=opensesame\nE",
        "echo MAILER=opensesame >> .env",
        "printf '%s' 'db:5432:shop:me:opensesame' > .pgpass",
        "sed -i 's/^MAILER.*/MAILER opensesame/' .env",
    ],
)
def test_what_a_line_writes_into_a_credential_stays_out_of_the_log(coder, line):
    coder.run(line)
    assert "opensesame" not in str(list(Policies().activity.log.read()))
    assert cli_json("policy", "check", "--replay")["replay"]["different"] == []


def test_a_diff_masks_the_credentials_in_an_ordinary_file(project):
    write(project, {"settings.py": 'DEBUG = 1\nAPI_KEY = "opensesame"\n'})
    (loss,) = cli_json("policy", "explain", "--command", "echo x > settings.py")["losses"]
    assert ("-DEBUG = 1" in loss["patch"], "opensesame" in loss["patch"]) == (True, False)


def test_discarding_everything_passes_when_there_is_nothing_to_lose(project):
    commit(project)
    assert judged("git reset --hard && git clean -fd && git checkout .").decision == "allow"


def test_a_committed_script_is_not_read(surroundings, project):
    git(project, "add", "try.sh")
    git(project, "commit", "-qm", "script")
    assert judged("bash try.sh").decision == "allow"


@pytest.mark.parametrize(
    ("matcher", "line", "decision"),
    [
        ('command = "rm .env"', "rm .env", "allow"),
        ('command = "rm"', "rm .env", "ask"),
        ('command = "rm -rf lib"', "rm -rf lib", "allow"),
        ('command = "rm -rf lib"', "rm -rf lib ~", "ask"),
        ('command = "rm -rf"\noperands = ["lib"]', "rm -rf lib", "allow"),
        ('command = "rm -rf"\noperands = ["lib"]', "rm -rf lib .git", "ask"),
        ('command = "git reset --hard"', "git reset --hard", "allow"),
        ('command = "git reset"', "git reset --hard", "ask"),
        ('path = "**/.env"', "echo A=1 > .env", "allow"),
        ('path = "**"', "echo A=1 > .env", "ask"),
    ],
)
def test_an_allow_must_name_the_loss_that_it_lifts(surroundings, home, matcher, line, decision):
    write(home, {"policy.toml": f'[[rule]]\nname = "mine"\ndecision = "allow"\n{matcher}\n'})
    assert judged(line).decision == decision


@pytest.mark.parametrize(
    ("input", "runs"),
    [
        ({"file_path": ".env", "content": "A=1"}, False),
        ({"file_path": ".env", "old_string": "TOKEN=hunter2", "new_string": ""}, False),
        ({"file_path": ".env", "old_string": "TOKEN", "new_string": "A=1\nTOKEN"}, True),
        ({"file_path": ".env.test", "content": "A=1"}, True),
    ],
)
def test_an_edit_asks_before_it_removes_part_of_a_credential(coder, project, input, runs):
    assert (
        coder.before(event("claude-code", project, "Write" if "content" in input else "Edit", **input))
        == runs
    )


def test_a_question_lists_the_files_and_shows_an_overwrite_without_the_secret(coder):
    coder.run("echo TOKEN=new > .env; git reset --hard")
    (view,) = questions()
    env, cart = view["losses"]
    assert (env["name"], env["saved"], env["bytes"]) == (".env", False, 21)
    assert ("-TOKEN=[hidden]" in env["patch"], "hunter2" in str(view)) == (True, False)
    assert cart == {"kind": "file", "name": "src/cart.py", "saved": True, "bytes": 10}
    assert ".env" not in view["message"]
    assert coder.log()[0]["pause"] == view["id"]


def test_explain_shows_the_losses(project):
    assert "cannot be brought back" in cli("policy", "explain", "--command", "rm .env").output
    assert cli_json("policy", "explain", "--command", "rm journal.md")["losses"][0]["saved"]


def test_an_approved_force_push_is_not_spent_on_other_commits(coder, project, tmp_path):
    other = clone(publish(project, tmp_path / "remote"), tmp_path / "other")

    def colleague_pushes(message):
        theirs = commit(other, message=message)
        git(other, "push", "-q")
        git(project, "fetch", "-q")
        return theirs

    first = colleague_pushes("Fix tax")
    coder.run("git push --force")
    (view,) = questions()
    assert [(each["name"], each["commit"]) for each in view["losses"]] == [("Fix tax", first)]
    cli("approve", view["id"], "--yes")
    colleague_pushes("Fix cart")
    assert coder.run("git push --force") is None
    assert [len(each["losses"]) for each in questions()] == [2]


@pytest.mark.parametrize(("name", "decision"), [("scans/c.png", "allow"), ("scans/deploy.key", "deny")])
def test_the_checkpoint_is_taken_after_the_approval(coder, project, name, decision):
    sent = coder.shell("git clean -fd")
    with started("claude-code", sent) as hook:
        (view,) = eventually(questions, lambda: "Nobody was asked.")
        write(project, {name: "made while it waited"})
        cli("approve", view["id"], "--yes")
        decided, told, _ = verdict(hook)
    assert (decided, "also destroy" in told) == (decision, decision == "deny")
    if decided == "allow":
        bash(project, "git clean -fd")
        coder.after(sent)
        coder.undo()
    assert (project / name).exists()


def switch_off(project, home, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_CHECKPOINTS", "false")


def block_the_folder(project, home, monkeypatch):
    write(home, {"checkpoints": "a file"})


@pytest.mark.parametrize("trouble", [switch_off, block_the_folder])
def test_without_a_checkpoint_harmless_calls_pass_and_losses_ask(coder, project, home, monkeypatch, trouble):
    trouble(project, home, monkeypatch)
    assert coder.run("make; rm -rf out README.md")
    assert coder.run("rm journal.md") is None
    (view,) = questions()
    assert [(each["name"], each["saved"]) for each in view["losses"]] == [("journal.md", False)]
    cli("approve", view["id"], "--yes")
    assert coder.run("rm journal.md")


def test_a_damaged_file_of_checkpoints_is_set_aside(coder, project, home):
    write(home, {"checkpoints/checkpoints.db": "no database" * 100})
    assert coder.run("rm journal.md") is None
    assert coder.run("rm -r scans")
    coder.undo()
    assert (project / "scans/a.png").exists()


def break_the_index(project, monkeypatch):
    write(project, {".git/index": "nonsense"})


def break_head(project, monkeypatch):
    write(project, {".git/HEAD": "nonsense"})


def remove_git(project, monkeypatch):
    (project.parent / "bin").mkdir()
    for name in ("bash", "rm"):
        (project.parent / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(project.parent / "bin"))


def hang_git(project, monkeypatch):
    sleep = shutil.which("sleep")
    remove_git(project, monkeypatch)
    write(project.parent, {"bin/git": f"#!/bin/sh\nexec {sleep} 600\n"})
    (project.parent / "bin/git").chmod(0o755)


@pytest.mark.parametrize("trouble", [break_the_index, break_head, remove_git, hang_git])
def test_when_git_cannot_tell_a_discard_asks_and_named_files_are_still_saved(
    coder, project, monkeypatch, trouble
):
    with monkeypatch.context() as meanwhile:
        trouble(project, meanwhile)
        assert coder.run("make")
        assert coder.run("git checkout src") is None
        assert coder.run("rm journal.md")
    coder.undo()
    assert (project / "journal.md").exists()


def test_a_hostile_tree_holds_no_harmless_call_and_is_not_deleted_unasked(coder, project):
    write(project, {f"crawl/{number}": "x" for number in range(6000)})
    os.mkfifo(project / "pipe")
    (project / "loop").symlink_to("loop")
    (project / "scans/up").symlink_to("..")
    git(project, "config", "core.fsmonitor", "touch ran; false")
    git(project, "config", "filter.x.clean", "touch ran")
    write(project, {".gitattributes": "* filter=x"})
    assert coder.run("make; rm journal.md pipe loop")
    assert "crawl" in coder.told[0]
    assert coder.run("rm -rf crawl") is None
    assert not (project / "ran").exists()


@pytest.mark.parametrize("name", ["CHECKPOINTS", "ACTIVITY_RETENTION", "MAX_POOL_BYTES"])
def test_a_wrong_setting_is_named(monkeypatch, name):
    monkeypatch.setenv(f"PAUSEMESH_{name}", "lots")
    with pytest.raises(SettingsError, match=name.lower()):
        Policies()


def test_checkpoints_stay_within_their_room_without_a_manual_clean_up(coder, project, home, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_MAX_POOL_BYTES", "1000000")
    for _ in range(6):
        write(project, {"blob": (last := os.urandom(400_000))})
        coder.run("rm blob")
    assert (home / "checkpoints/checkpoints.db").stat().st_size <= 1_000_000
    coder.undo()
    assert (project / "blob").read_bytes() == last


def test_replay_shows_what_the_present_policy_decides_differently(coder, project, home):
    for line in ("make test", "rm .env", "git reset --hard", "ls"):
        coder.run(line)
    commit(project)
    assert cli_json("policy", "check", "--replay")["replay"] == {"calls": 4, "different": [], "skipped": 0}
    rules = (
        '[[rule]]\ndecision = "deny"\ncommand = "make"\n[[rule]]\ndecision = "allow"\ncommand = "rm .env"\n'
    )
    write(home, {"policy.toml": rules})
    different = cli_json("policy", "check", "--replay")["replay"]["different"]
    assert [(each["summary"], each["was"], each["now"]) for each in different] == [
        ("rm .env", "ask", "allow"),
        ("make test", "allow", "deny"),
    ]
    assert "2 would be decided differently" in cli("policy", "check", "--replay").output


def test_explain_knows_a_private_key_under_any_name(project):
    write(project, {"k.txt": "-----BEGIN PRIVATE KEY-----\n" + "A" * 64})
    assert judged("rm k.txt").decision == "ask"


def test_a_repository_that_cannot_be_read_leaves_no_copies_of_its_index(coder, project, home, monkeypatch):
    break_the_index(project, monkeypatch)
    coder.run("make")
    assert list((home / "checkpoints/git").iterdir()) == []
