"""A remembered approval, through the real hook."""

import os

import pytest

import pausemesh
from pausemesh.core import Caller, Continuations
from pausemesh.core.remembering import offer
from support.agent import Agent, bash
from support.hook import started
from support.repos import clone, commit, git, publish, repository, write

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="The commands are for a POSIX shell."),
    pytest.mark.slow,
]


@pytest.fixture
def ops(where):
    with pausemesh.connect(where, caller=Caller("ops", "approver")) as mesh:
        yield mesh


def remember(coder, ops, line, lasts="8h"):
    assert coder.run(line) is None
    (view,) = ops.list(status="pending").items
    return ops.resume(view.id, {"approved": True}, remember=lasts)


def test_it_passes_five_repeats_and_each_is_logged_with_its_id(coder, ops, project):
    view = remember(coder, ops, "git checkout .")
    for agent in [
        Agent(project, host) for host in ("codex", "claude-code", "gemini", "codex", "claude-code")
    ]:
        write(project, {"src/cart.py": "again"})
        assert agent.run("git checkout .")
    assert {(each["decision"], each["pause"]) for each in coder.log()[:5]} == {("allow", view.id)}
    assert [(each.work, each.attempt) for each in ops.list().items] == [("done", 1)]
    coder.undo()
    assert (project / "src/cart.py").read_text(encoding="utf-8") == "again"


def test_it_passes_no_other_command_directory_or_loss(coder, ops, project):
    remember(coder, ops, "git checkout .")
    assert coder.run("git reset --hard") is None
    assert Agent(project / "src").run("git checkout .") is None
    write(project, {"src/tax.py": "more work"})
    assert coder.run("git checkout .") is None


def test_it_is_not_offered_for_a_folder_whose_content_is_not_listed(coder, ops, project):
    repository(project / "vendored", {"a.py": "never pushed"})
    assert coder.run("rm -rf vendored") is None
    view = ops.get(ops.list(status="pending").items[0].id)
    assert ([each["kind"] for each in view.losses], offer(view)) == (["folder"], None)


def test_it_answers_codexs_own_prompt_only_for_the_call_that_was_approved(ops, project):
    codex, answers = Agent(project, "codex"), []
    remember(codex, ops, "npm publish")
    for _ in range(2):
        sent = codex.shell("npm publish")
        assert codex.before(sent)
        with started("codex", sent | {"hook_event_name": "PermissionRequest"}) as hook:
            answers.append(b"allow" in hook.stdout.read())
        codex.after(sent)
    assert answers == [True, False]


def test_it_never_lifts_a_deny(coder, ops, home):
    remember(coder, ops, "git checkout .")
    write(home, {"policy.toml": '[[rule]]\ndecision = "deny"\ncommand = "git checkout"'})
    assert coder.run("git checkout .") is None


def test_it_ends_on_time(coder, ops, project):
    view = remember(coder, ops, "npm publish", "1ms")
    sent = coder.shell("npm publish")
    assert coder.before(sent)
    coder.after(sent)
    assert (coder.before(coder.shell("npm publish")), ops.get(view.id).work) == (False, "done")


async def test_it_ends_when_it_is_forgotten(coder, ops, store, project):
    view = remember(coder, ops, "git checkout .")
    assert coder.run("git checkout .")
    await Continuations(store, Caller("ops", "approver")).forget(view.id)
    write(project, {"src/cart.py": "again"})
    assert coder.run("git checkout .") is None


def test_a_force_push_passes_only_while_it_removes_nobody_elses_commits(coder, ops, project, tmp_path):
    git(project, "config", "user.email", "test@example.com")
    other = clone(publish(project, tmp_path / "remote"), tmp_path / "other")
    line = "git commit -q --amend -m again$RANDOM && git push -qf"
    assert "nobody else's commits" in offer(remember(coder, ops, line))
    assert coder.run(line)
    assert coder.run(line)
    bash(other, "git fetch -q; git reset -q --hard origin/main")
    commit(other)
    bash(other, "git commit -q --amend --allow-empty --no-edit --author 'B <b@example.com>'; git push -q")
    git(project, "fetch", "-q")
    assert coder.run(line) is None
    assert offer(ops.get(ops.list(status="pending").items[0].id)) is None
