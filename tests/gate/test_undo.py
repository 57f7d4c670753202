"""`pausemesh undo`, after real commands that went through the real hook."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest

from support.agent import Agent, bash
from support.cli import cli, cli_json
from support.hook import event
from support.repos import commit, contents, git, repository, state, write

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="The commands are for a POSIX shell."),
    pytest.mark.slow,
]


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "line",
    [
        "git checkout src/cart.py",
        "git restore src/",
        "rm journal.md",
        "rm -rf scans",
        "rm data/shop.db",
        "for f in journal.md scans/*; do mv $f all; done",
        "python3 -c \"import shutil; shutil.rmtree('scans'); open('src/tax.py', 'w')\"",
        "chmod +x journal.md; ln -sf journal.md src/cart.py",
        "rm -rf src && echo a > src",
        "git add -A && git rm -qf journal.md",
    ],
)
def test_what_a_command_destroyed_comes_back(coder, project, line):
    before = state(project)
    id = coder.run(line)
    assert state(project) != before
    coder.undo(id)
    assert state(project) == before


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini"])
def test_the_person_is_told_of_a_loss_in_one_line_with_its_id(project, host):
    coder = Agent(project, host)
    id = coder.run("python3 -c \"import os; os.remove('journal.md')\"")
    assert coder.told == [
        f"PauseMesh: This call removed uncommitted work: journal.md. To get it back: pausemesh undo {id}"
    ]
    assert coder.log()[0]["changed"] == [{"path": "journal.md", "change": "deleted"}]


@pytest.mark.parametrize(
    "line", ["mv journal.md diary.md", "echo more >> journal.md", "git stash -u", "rm README.md"]
)
def test_nothing_is_said_when_no_work_was_lost(coder, line):
    assert coder.run(line)
    assert coder.told == []


def test_without_an_id_it_takes_the_last_loss_that_was_not_undone(coder, project):
    coder.run("rm journal.md")
    coder.write("src/cart.py", "something else\n")
    coder.run("touch new.txt")
    coder.undo()
    assert (read(project / "src/cart.py"), (project / "journal.md").exists()) == ("total = 2\n", False)
    coder.undo()
    assert (read(project / "journal.md"), (project / "new.txt").exists()) == ("Monday\n", True)
    assert "No call in this project" in coder.undo(exits=1)


def test_an_undo_can_be_undone(coder, project):
    coder.run("echo Tuesday > journal.md; echo new > new.txt")
    after = state(project)
    coder.undo()
    assert coder.log()[0]["tool"] == "undo"
    coder.undo(coder.log()[0]["id"])
    assert state(project) == after


def test_it_shows_the_change_and_asks_first(coder, project):
    coder.run("rm journal.md")
    assert "--yes" in cli("undo", exits=2).output
    shown = cli("undo", input="n\n", at_terminal=True, exits=1).output
    assert ("restore  journal.md" in shown, "someone else's work" in shown) == (True, True)
    assert not (project / "journal.md").exists()
    cli("undo", input="y\n", at_terminal=True)
    assert (project / "journal.md").exists()


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_files_that_were_ignored_are_not_taken_for_new(coder, project, force):
    before = contents(project, with_git=False)
    coder.undo(coder.run(": > .gitignore"), *force)
    assert contents(project, with_git=False) == before


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_a_renamed_file_that_is_too_large_to_save_is_never_removed(coder, project, force):
    write(project, {"film.mov": (film := os.urandom(20 * 2**20))})
    assert "Left alone: cut.mov" in coder.undo(coder.run("mv film.mov cut.mov"), *force, exits=1)
    assert (project / "cut.mov").read_bytes() == film


def test_a_file_that_was_moved_out_of_an_ignored_place_is_left_alone(coder, project):
    id = coder.run("python3 -c \"import os; os.rename('data/shop.db', 'shop.db')\"")
    assert "Left alone: shop.db" in coder.undo(id, exits=1)
    assert read(project / "shop.db") == "rows"


def test_a_file_that_changed_again_needs_force_and_is_saved_first(coder, project):
    id = coder.run("git checkout src/cart.py; rm journal.md")
    write(project, {"src/cart.py": "newer\n"})
    assert "Left alone: src/cart.py, because it has changed again" in coder.undo(id, exits=1)
    assert (read(project / "src/cart.py"), read(project / "journal.md")) == ("newer\n", "Monday\n")
    coder.undo(id, "--force")
    assert read(project / "src/cart.py") == "total = 2\n"
    coder.undo(coder.log()[0]["id"])
    assert read(project / "src/cart.py") == "newer\n"


def test_after_head_has_moved_the_files_only_go_into_a_folder(coder, project, tmp_path):
    id = coder.run("rm journal.md; git commit -qam more")
    after = state(project)
    assert "--into" in coder.undo(id, "--force", exits=1)
    coder.undo(id, "--into", str(tmp_path / "saved"))
    assert (state(project), read(tmp_path / "saved/journal.md")) == (after, "Monday\n")


def test_during_a_merge_nothing_is_put_back(coder, project):
    id = coder.run("rm journal.md")
    write(project, {".git/MERGE_HEAD": git(project, "rev-parse", "HEAD")})
    assert "merge" in coder.undo(id, exits=1)
    assert not (project / "journal.md").exists()


def test_an_edit_owns_only_the_file_that_it_names(coder, project):
    sent = event("claude-code", project, "Write", file_path=str(project / "journal.md"), content="gone")
    assert coder.before(sent)
    write(project, {"journal.md": "gone", "src/cart.py": "the person's work"})
    coder.after(sent)
    coder.undo()
    assert (read(project / "journal.md"), read(project / "src/cart.py")) == ("Monday\n", "the person's work")


def test_a_command_does_not_own_what_an_overlapping_edit_names(coder, project):
    sent = coder.shell("make clean")
    assert coder.before(sent)
    id = coder.log()[0]["id"]
    coder.write("src/cart.py", "another agent's work")
    write(project, {"journal.md": None})
    coder.after(sent)
    assert "another call changed it" in coder.undo(id, "--force", exits=1)
    assert (read(project / "journal.md"), read(project / "src/cart.py")) == (
        "Monday\n",
        "another agent's work",
    )


def test_a_call_that_never_ended_is_uncertain_and_needs_its_id(coder, project):
    assert coder.before(coder.shell("make clean"))
    write(project, {"journal.md": None, "later.txt": "the person's work"})
    (call,) = coder.log()
    assert call["uncertain"]
    coder.undo(exits=1)
    assert "never said that this call ended" in coder.undo(call["id"], exits=1)
    assert (read(project / "journal.md"), read(project / "later.txt")) == ("Monday\n", "the person's work")


def test_a_command_in_the_background_stays_uncertain(coder, project):
    sent = event("claude-code", project, "Bash", command="./slow", run_in_background=True)
    assert coder.before(sent)
    coder.after(sent)
    write(project, {"journal.md": None})
    coder.undo(coder.log()[0]["id"])
    assert read(project / "journal.md") == "Monday\n"


def test_line_endings_come_back_exactly_with_autocrlf(project, tmp_path, monkeypatch):
    where = repository(tmp_path / "windows")
    git(where, "config", "core.autocrlf", "true")
    commit(where, {"crlf.txt": "a\r\nb\r\n", "lf.txt": "a\nb\n", "mixed.txt": "a\r\nb\n"})
    before, coder = contents(where, with_git=False), Agent(where)
    coder.undo(coder.run("python3 -c \"import glob, os; [os.remove(f) for f in glob.glob('*.txt')]\""))
    assert contents(where, with_git=False) == before


def test_a_branch_and_a_stash_come_back_even_after_git_has_pruned_them(coder, project):
    bash(
        project,
        "git stash -q; git checkout -qb fix; git commit -qm unmerged --allow-empty; git checkout -q main",
    )
    tips = git(project, "rev-parse", "fix", "stash")
    id = coder.run("git branch -D fix; git stash drop")
    bash(project, "git reflog expire --expire=now --all; git gc -q --prune=now")
    coder.undo(id)
    assert git(project, "rev-parse", "fix", "stash") == tips
    git(project, "fsck", "--full")


def test_staged_content_comes_back_even_after_git_has_pruned_it(coder, project):
    git(project, "add", "src/cart.py")
    write(project, {"src/cart.py": "total = 3\n"})
    before, id = state(project), coder.run("git checkout HEAD -- src/cart.py")
    git(project, "gc", "-q", "--prune=now")
    coder.undo(id)
    assert (state(project), git(project, "show", ":src/cart.py")) == (before, "total = 2")


def test_a_database_comes_back_with_its_write_ahead_log(coder, project):
    write(project, {"data/shop.db-wal": b"recent rows"})
    coder.run("rm data/shop.db*")
    coder.undo()
    assert (project / "data/shop.db-wal").read_bytes() == b"recent rows"


def test_a_named_file_outside_the_project_comes_back(coder):
    write(home := os.environ["HOME"], {"Documents/tax.txt": "2026"})
    coder.run("rm -f ~/Documents/*")
    coder.undo()
    assert contents(f"{home}/Documents") == {"tax.txt": ("file", b"2026")}


def test_another_repository_that_the_line_enters_is_covered(coder, project):
    write(other := repository(project.parent / "other", {"a": "a"}), {"notes": "mine"})
    coder.undo(coder.run("cd ../other && python3 -c \"import os; os.remove('notes')\""))
    assert read(other / "notes") == "mine"


def test_in_a_linked_work_tree_a_committed_file_comes_back_from_git(project):
    git(project, "worktree", "add", "-q", str(linked := project.parent / "fix"))
    coder = Agent(linked)
    coder.undo(coder.run("python3 -c \"import os; os.remove('README.md')\""))
    assert read(linked / "README.md") == "# Shop\n"


def test_in_a_linked_work_tree_a_committed_file_is_no_lost_work(project):
    git(project, "worktree", "add", "-q", str(linked := project.parent / "fix"))
    coder = Agent(linked)
    assert coder.run("rm README.md")
    assert coder.told == []


def test_work_that_was_committed_on_another_branch_is_not_reported_as_lost(coder):
    assert coder.run("git checkout -qb fix && git add -A && git commit -qm fix && git checkout -q main")
    assert coder.told == []


@pytest.fixture
def submodule(project):
    source = repository(project.parent / "library", {"a.py": "old\n"})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source), "sub")
    commit(project)
    write(project, {"sub/a.py": "mine\n"})
    return project / "sub"


@pytest.mark.parametrize("line", ["git submodule update --force", "git submodule deinit -f sub"])
def test_work_in_a_submodule_is_saved(coder, submodule, line, tmp_path):
    id = coder.run(line)
    assert "sub/a.py" in coder.told[0]
    coder.undo(id, "--into", str(tmp_path / "saved"))
    assert read(tmp_path / "saved/sub/a.py") == "mine\n"


@pytest.mark.parametrize(
    "line", ["git submodule foreach 'git reset --hard'", "git reset --hard --recurse-submodules"]
)
def test_discarding_all_work_in_a_submodule_asks(coder, submodule, line):
    assert coder.run(line) is None


def test_an_ignored_file_that_a_script_deletes_is_reported(coder):
    coder.run("python3 -c \"import os; os.remove('.env')\"")
    assert coder.log()[0]["not_saved"] == [".env"]
    assert "deleted .env, which no checkpoint has" in coder.told[0]


@pytest.mark.parametrize(
    "damage", ["UPDATE contents SET data = x'789c030000000001'", "UPDATE calls SET record = x'00'"]
)
def test_a_damaged_checkpoint_changes_nothing(coder, project, home, damage):
    coder.run("rm journal.md; echo new > new.txt")
    after = state(project)
    with closing(sqlite3.connect(home / "checkpoints/checkpoints.db")) as database, database:
        database.execute(damage)
    assert "damaged" in coder.undo("--force", exits=1)
    assert state(project) == after


def test_a_checkpoint_is_private_and_leaves_no_trace_in_the_repository(coder, project, home):
    write(project, {"deploy.key": "hunter2hunter2"})
    before = contents(project)
    coder.run("python3 -c pass # API_TOKEN=hunter2hunter2")
    assert contents(project) == before
    with closing(sqlite3.connect(home / "checkpoints/checkpoints.db")) as database:
        assert database.execute("SELECT count(*) FROM contents").fetchone() == (4,)
    assert not any(b"hunter2" in content for _, content in contents(home).values())
    assert {stat.S_IMODE(each.stat().st_mode) for each in home.iterdir()} == {0o700}


def test_the_person_is_told_of_a_gap_once(coder, project):
    write(project, {"deploy.key": "secret"})
    coder.run("make")
    coder.run("make")
    assert coder.told == ["PauseMesh: Undo does not cover deploy.key, because it looks like a credential."]


def test_an_agents_own_undo_needs_approval(coder):
    assert coder.run("pausemesh undo --yes") is None
    assert len(cli_json("list", "--status", "pending")["items"]) == 1


def test_emptying_a_file_counts_as_a_loss(coder, project):
    coder.run(": > journal.md")
    coder.undo()
    assert read(project / "journal.md") == "Monday\n"


def test_a_call_that_moved_head_is_passed_over_once_its_files_were_rescued(coder, project, tmp_path):
    coder.run("rm -r scans")
    coder.run("rm journal.md; git commit -qm more --allow-empty")
    assert coder.told[-1].endswith("--into FOLDER")
    coder.undo("--into", str(tmp_path / "saved"))
    coder.undo()
    assert (project / "scans/a.png").exists()
