"""Random destructive lines in random projects: each is asked about, or is undone byte for byte.

The lines really run. The hook's two halves are called in this process, since hundreds of calls are made.
"""

import json
import os
import random
import shlex
import subprocess
import sys

import pytest

from pausemesh.gate.hook import recording
from pausemesh.gate.hook.events import judge_event, read_event
from pausemesh.gate.hook.hosts import FORMATS
from pausemesh.gate.policies import Policies
from pausemesh.gate.undo import Undo
from support.agent import bash
from support.hook import event
from support.hosts import scratch_user
from support.repos import commit, contents, git, repository, state, write

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="The commands are for a POSIX shell."),
    pytest.mark.slow,
]

NAMES = [
    "a.txt",
    "b c.md",
    "ünï.py",
    "-dash",
    "it's",
    "star*",
    "new\nline",
    "x.db",
    ".hidden",
    ".env",
    "run.sh",
]
FOLDERS = ["", "", "src/", "src/deep/", "my docs/", "data/"]
LINES = [
    "rm -f {file} {other}",
    "rm -rf {folder}",
    "rm -rf {folder}/*",
    "cd {folder} && rm -f ./*.*",
    "mv -f {file} {other}",
    "mv {file} moved; mv {other} moved",
    "mv {folder} renamed",
    "cp {file} {other}",
    "echo new > {file}",
    "echo more >> {file}",
    "truncate -s 1 {file}",
    "perl -pi -e s/line/LINE/ {file}",
    "ln -sfn elsewhere {file}",
    "rm -f {file} && mkdir {file} && echo inner > {file}/inner",
    "rm -rf {folder} && echo flat > {folder}",
    "find {folder} -name '*.txt' -delete",
    "find {folder} -type f -print0 | xargs -0 rm",
    'for f in {file} {other}; do : > "$f"; done',
    "git checkout -- {file}",
    "git checkout HEAD -- {folder}",
    "git restore --staged --worktree {file}",
    "git rm -rqf {folder}",
    "git reset -q",
    "git reset -q --hard",
    "git clean -qfdx {folder}",
    "git add -A",
    "git branch -D side",
    "git stash drop",
    "git stash -qu && git stash drop",
    "git stash push -qa -- {folder} && git stash drop",
    "tar cf {file} .gitignore",
    "shopt -s globstar; rm -f ./**/*.db",
    ": > .gitignore",
    "python3 -c 'import os, sys; os.remove(sys.argv[1])' {covered}",
    'python3 -c \'import sys; open(sys.argv[1], "w").write("x")\' {covered}',
    "chmod +x {covered}",
]


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    scratch_user(tmp_path, monkeypatch)
    monkeypatch.setenv("PAUSEMESH_MAX_FILE_BYTES", "5000")


def random_project(where, dice):
    """Return the paths of its files, and those of them that a checkpoint covers without being told."""

    def content():
        ending = dice.choice([b"\n", b"\n", b"\r\n"])
        text = b"".join(b"line %d%s" % (dice.getrandbits(40), ending) for _ in range(dice.randint(1, 4)))
        return dice.choices([text, b"\0" + dice.randbytes(40), dice.randbytes(6000)], [12, 3, 1])[0]

    repository(where)
    git(where, "config", "core.autocrlf", dice.choice(["false", "true", "input"]))
    paths = sorted({dice.choice(FOLDERS) + dice.choice(NAMES) for _ in range(14)})
    tracked = dice.sample(paths, len(paths) // 2)
    commit(where, {".gitignore": "data/\n.env\n", **{path: content() for path in tracked}})
    bash(where, "git checkout -qb side; git commit -qm side --allow-empty; git checkout -q main")
    bash(where, "echo stashed >> .gitignore; git stash -q")
    for path in (each for each in paths if each not in tracked or dice.random() < 0.6):
        write(where, {path: content()})
        if dice.random() < 0.3:
            git(where, "add", "--", f":(literal){path}", check=False)
            write(where, {path: content()} if dice.random() < 0.5 else {})
        if dice.random() < 0.2:
            (where / path).chmod(0o755)
    for name, target in (("link", dice.choice(paths)), ("folder-link", "src"), ("broken", "nowhere")):
        (where / name).symlink_to(target)
    covered = [
        p for p in paths if "data/" not in p and ".env" not in p and (where / p).stat().st_size <= 5000
    ]
    return [*paths, "link", "broken"], covered or [".gitignore"]


def random_line(dice, paths, covered):
    words = {"file": dice.choice(paths), "other": dice.choice(paths), "covered": dice.choice(covered)}
    words["folder"] = dice.choice(["src", "src/deep", "my docs", "data", "folder-link"])
    return dice.choice(LINES).format(**{name: shlex.quote(f"./{word}") for name, word in words.items()})


def run_unless_asked(where, line):
    """Return the call's id in the log, or None if it needs a question."""
    sent = read_event(FORMATS["codex"], json.dumps(event("codex", where, "Bash", command=line)).encode())
    record = recording.CallRecord(policies := Policies())
    record.log(sent, verdict := record.save(*judge_event(policies, sent)))
    if verdict.decision != "allow":
        record.will_not_run()
        return None
    record.will_run(verdict)
    bash(where, line)
    recording.finish(sent)
    return next(policies.activity.log.read())["id"]


def everything(where):
    """With `autocrlf`, `git status` lists an unchanged file that git last checked out at another size."""
    refs = {"refs": git(where, "for-each-ref"), "stashes": git(where, "stash", "list", "--format=%H")}
    return state(where) | refs | {"status": None}


def only_copies(where):
    return {
        content for kind, content in contents(where, with_git=False).values() if kind != "link" and content
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", 24))))
def test_each_line_is_asked_about_or_undone_exactly(tmp_path, seed):
    dice, where = random.Random(seed), tmp_path.resolve() / "project"
    paths, covered = random_project(where, dice)
    before, copies = everything(where), only_copies(where)
    for line in (random_line(dice, paths, covered) for _ in range(8)):
        if (id := run_unless_asked(where, line)) is None or everything(where) == before:
            continue
        undo = Undo(Policies().activity, id, str(where))
        left = undo.carry_out(undo.plan(force=False)).left
        if left:  # It moved, copied or added to a file that is never saved. That loses nothing.
            assert all("saved" in why for why in left.values()), (line, left)
            undo.write_into(tmp_path / "saved")
            kept = only_copies(where) | only_copies(tmp_path / "saved")
            assert [each for each in copies if not any(now.startswith(each) for now in kept)] == [], line
            return
        now = everything(where)
        assert [name for name in now if now[name] != before[name]] == [], line


KILLED_UNDO = """
import os, sys
from pausemesh.adapters.workspace.checkpoints import undoing
from pausemesh.cli.group import main
left, carry_out = int(sys.argv.pop()), undoing.carry_out
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "subprocess.Popen"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
undoing.carry_out = lambda *given: (sys.addaudithook(count), carry_out(*given))[1]
main()
"""


@pytest.mark.parametrize("seed", range(4))
def test_an_undo_that_is_killed_loses_nothing_and_can_be_repeated(tmp_path, seed):
    dice, where = random.Random(seed), tmp_path.resolve() / "project"
    repository(where, {"src/a": "a", "src/b": "b", "c": "c"})
    write(where, {"src/a": "changed", "notes/one": "1", "notes/two": "2", "flat": "file", "c": "staged"})
    git(where, "add", "c")
    before = everything(where)
    id = run_unless_asked(
        where, "rm -rf src notes flat; mkdir flat; echo x > flat/x; ln -s c notes; git rm -qf c"
    )
    after, command = only_copies(where), [sys.executable, "-c", KILLED_UNDO, "undo", id, "--yes"]
    kills = 0
    while (
        subprocess.run([*command, str(dice.randint(1, 3) + 2 * kills)], capture_output=True).returncode == -9
    ):
        kills += 1
    assert (kills > 1, everything(where)) == (True, before)
    for undo_id in [each["id"] for each in Policies().activity.log.read() if each["tool"] == "undo"]:
        Undo(Policies().activity, undo_id, str(where)).write_into(tmp_path / "saved" / undo_id)
    assert after <= only_copies(tmp_path / "saved")
