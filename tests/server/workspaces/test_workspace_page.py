"""The workspace on a continuation's page."""

import html
import re
import shutil
import sys

import httpx
import pytest

from pausemesh.core import Refusal
from support import repos
from support.browser import PHONE, chromium, serious_findings
from support.http import serving
from support.inbox import hidden_fields, sign_in


@pytest.fixture
async def server(agent):
    async with serving(agent, doors=["inbox"]) as running:
        yield running


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(base_url=server.url, follow_redirects=True, trust_env=False) as opened:
        await sign_in(opened, server, "dana")
        yield opened


async def test_page_shows_the_workspace_at_each_stage(client, agent, approved, repo):
    async def page():
        return re.sub("</?mark>", "", (await client.get(f"/inbox/{approved}")).text)

    text = await page()
    assert all(part in text for part in ("-replicas = 1", "+replicas = 2", ".env"))
    assert not [part for part in ("hunter2", "no longer as it was", "cannot be shown") if part in text]
    repos.write(repo, {"app.py": "<script>\u202e\n"})
    text = await page()
    assert all(part in text for part in ("no longer as it was", "+&lt;script&gt;"))
    assert "\u202e" not in text
    with pytest.raises(Refusal, match="WORKSPACE_CHANGED"):
        await agent.claim(approved)
    assert "not allowed to start, because files had changed" in await page()
    held = await agent.claim(approved, accept_drift=True)
    repos.write(repo, {"built.txt": "v2\n"})
    (repo / "built.txt").chmod(0o755)
    await agent.report(approved, claim=held.claim, outcome="done")
    text = await page()
    assert all(part in text for part in ("Accepted drift", "What the work changed", "+v2"))
    assert sys.platform == "win32" or "mode 100755" in text
    await agent.evict(approved)
    assert "Its snapshots were removed" in await page()


async def test_a_pause_from_outside_the_roots_still_shows_what_it_is_about(client, agent, root):
    repo = repos.repository(root.parent / "outside", {"a": "1\n"})
    repos.write(repo, {"a": "2\n"})
    text = (await client.get(f"/inbox/{(await agent.pause('Ship?', workspace=repo)).id}")).text
    assert "+2" in text
    assert "no longer as it was" not in text


async def test_huge_diff_is_truncated(client, agent, repo):
    repos.write(repo, {f"gen/{n}": f"{'x' * 700}\n" * 40 for n in range(120)})
    text = (await client.get(f"/inbox/{(await agent.pause('Ship?', workspace=repo)).id}")).text
    assert len(text) < 200_000
    assert all(part in text for part in ("And 22 more", "shown in part", "To see it all"))


async def test_every_file_can_be_read_whole_or_says_why_not(client, agent, repo):
    repos.write(repo, {"a.txt": "".join(f"line {n} {'x' * 60}\n" for n in range(2000)), "b.bin": "\0"})
    text = (await client.get(f"/inbox/{(await agent.pause('Ship?', workspace=repo)).id}")).text
    assert ("line 1999" in text, "It is binary." in text) == (False, True)
    link = re.search(r'href="([^"]+)">Show all of it', text)[1]
    assert "line 1999" in (await client.get(html.unescape(link))).text


@pytest.mark.parametrize("remote", [True, False])
async def test_a_commit_that_is_not_pushed_is_shown_with_its_diff(client, agent, root, remote):
    repo = repos.repository(root / "shop", {"a": "one\n"})
    if remote:
        repos.publish(repo, root / "remote")
    repos.commit(repo, {"a": "two\n"}, "Raise the limit")
    id = (await agent.pause("Push?", kind="approval", workspace=repo)).id
    assert re.search(r"(?s)Raise the limit.*-one.*\+two", (await client.get(f"/inbox/{id}")).text)
    if not remote:
        repo.rename(root / "moved")
        assert "+two" in (await client.get(f"/inbox/{id}")).text


async def test_unpushed_commits_after_a_merge_are_those_that_git_lists(agent, root):
    repo = repos.repository(root / "shop", {"a": "one\n"})
    repos.publish(repo, root / "remote")
    start = repos.commit(repo, {"mine": "1\n"}, "Mine")
    repos.git(repo, "checkout", "-b", "theirs", "HEAD~")
    repos.commit(repo, {"theirs": "1\n"}, "A colleague's")
    repos.git(repo, "update-ref", "refs/remotes/origin/theirs", "HEAD")
    repos.git(repo, "checkout", "-b", "side", start)
    repos.commit(repo, {"side": "1\n", "dump.sql": "rows\n"}, "On a side branch")
    repos.git(repo, "rm", "dump.sql")
    repos.git(repo, "commit", "-m", "Remove the dump")
    repos.git(repo, "checkout", "-b", "work", start)
    for branch in ("theirs", "side"):
        repos.git(repo, "merge", "--no-ff", "-m", f"Merge {branch}", branch)
    view = await agent.pause("Push?", kind="approval", workspace=repo)
    shown = await agent.workspaces.unpushed(view.snapshot)
    listed = repos.git(repo, "log", "--abbrev=10", "--format=%h %s", "HEAD", "--not", "--remotes")
    assert (shown.notes, len(shown.notes)) == (listed.splitlines(), 5)
    changes = {each.path: each.change for each in shown.changes}
    assert changes == {"dump.sql": "deleted", "mine": "added", "side": "added"}


async def test_approve_rechecks_changed_files(client, agent, repo):
    id = (await agent.pause("Ship?", kind="approval", workspace=repo)).id
    page = await client.get(f"/inbox/{id}")
    repos.write(repo, {"app.py": "replicas = 9\n"})
    for status, said in (("pending", "changed while the page was open"), ("resumed", "Approved by")):
        page = await client.post(f"/inbox/{id}", data=hidden_fields(page.text) | {"do": "approve"})
        assert ((await agent.get(id)).status, said in page.text) == (status, True)


async def test_a_broken_pool_does_not_take_the_page_away(client, agent, repo, home):
    id = (await agent.pause("Ship?", kind="approval", workspace=repo)).id
    shutil.rmtree(home / "snapshots")
    page = await client.get(f"/inbox/{id}")
    assert (page.status_code, "This cannot be shown" in page.text) == (200, True)
    await client.post(f"/inbox/{id}", data=hidden_fields(page.text) | {"do": "deny"})
    assert (await agent.get(id)).approved is False


@pytest.mark.browser
async def test_workspace_section_is_usable_on_a_phone(server, agent, person, repo):
    id = (await agent.pause("Ship?", kind="approval", workspace=repo)).id
    repos.write(repo, {"app.py": "replicas = " + "3" * 200 + "\n"})
    async with chromium() as browser:
        page = await browser.new_page(viewport=PHONE)
        await sign_in(page, server, "dana")
        await page.goto(f"{server.url}/inbox/{id}")
        await page.locator("#drift summary").click()
        await person.pin(id)
        await page.get_by_text("It is kept however old it gets.").wait_for()
        assert await page.locator("#drift .plus").is_visible()
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert await serious_findings(page) == []
