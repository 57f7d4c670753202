"""On-call approves production deploys, from Slack or a phone, with the team's sign-on."""

import csv
import io
from contextlib import ExitStack
from urllib.parse import urlsplit

import anyio.to_thread
import pytest
from playwright.async_api import expect

from support import oidc
from support.browser import PHONE, chromium
from support.cli import cli, cli_json
from support.hook import event, judged, started, verdict
from support.http import serve_process
from support.replicas import migrated
from support.slack import slack as stand_in
from support.slack import until, words

pytestmark = pytest.mark.browser

POLICY = """
[groups]
oncall = ["ann@example.com", "bob@example.com", "dev@example.com"]

[[rule]]
name = "production"
decision = "ask"
command = "deploy production"
to = ["oncall"]
approvals = 2
self_approval = false
"""


async def test_gated_command_needs_two_distinct_approvers(cluster, tmp_path):
    store = migrated(cluster)
    (policy := tmp_path / "policy.toml").write_text(POLICY, encoding="utf-8")

    def key(name, role, person):
        return cli_json("key", "add", name, "--role", role, "--for", person, "--store", store)["key"]

    async with stand_in() as slack, chromium() as browser:
        with oidc.provider() as provider, ExitStack() as stack:
            settings = (
                provider.settings
                | slack.settings
                | {"slack_show_actions": 1, "store": store, "policy": policy}
            )
            env = {f"PAUSEMESH_{name.upper()}": str(value) for name, value in settings.items()}
            one = stack.enter_context(
                serve_process(tmp_path / "1", "--port", str(urlsplit(provider.ours).port), env=env)
            )
            two = stack.enter_context(serve_process(tmp_path / "2", env=env))
            laptop, ann, intern = (
                {"PAUSEMESH_URL": two.url, "PAUSEMESH_API_KEY": key(*each)}
                for each in (
                    ("laptop", "agent", "dev@example.com"),
                    ("ann-cli", "approver", "Ann@Example.com"),
                    ("intern", "approver", "intern@example.com"),
                )
            )
            await until(lambda: len(slack.sockets) == 2)
            sent = event("claude-code", tmp_path, "Bash", command="./deploy production")
            hook = stack.enter_context(started("claude-code", sent, "100s", laptop))
            message = await slack.message(
                "deploy production", "2 approvals by oncall, not by dev@example.com"
            )
            (id,) = [each["id"] for each in cli_json("list", "--for-me", env=ann)["items"]]
            assert cli_json("list", "--for-me", env=intern)["items"] == []
            assert "do not count" in cli("approve", id, "--yes", env=intern, exits=1).stderr
            await slack.click(message, "Approve", "dev")
            assert "do not count" in await slack.told("dev")

            assert "1 approval by oncall" in cli("approve", id, "--yes", env=ann).stdout
            await slack.click(message, "Approve", "ann")
            assert "counted already" in await slack.told("ann")
            phone = await oidc.new_page(browser, viewport=PHONE)
            await oidc.sign_on(phone, f"{one.url}/inbox/{id}", "ann")
            await expect(phone.get_by_text("Your approval is counted")).to_be_visible()
            await expect(phone.locator("#approve")).to_have_count(0)
            assert hook.poll() is None

            await slack.click(message, "Approve", "bob")
            assert (await anyio.to_thread.run_sync(verdict, hook))[0] == "allow"
            judged("claude-code", sent | {"hook_event_name": "PostToolUse"}, env=laptop)
            assert "bob@example.com" in words(await slack.message(id, "The work is done."))
            assert len(slack.messages) == 1

            written = cli("export", "--audit", "--since", "2026-01-01", env=ann).stdout
            (row,) = csv.DictReader(io.StringIO(written))
            assert (row["rules"], row["acts_for"], row["outcome"]) == (
                "production",
                "dev@example.com",
                "done",
            )
            assert [line.rpartition("vouched for by ")[2] for line in row["approved_by"].splitlines()] == [
                "key ann-cli",
                "slack",
            ]
            assert cli("export", "--audit", "--until", "2020-01-01", env=ann).stdout.count("\n") == 1
            assert "Only an approver" in cli("export", "--audit", env=laptop, exits=1).stderr
            assert await (await phone.request.get(f"{one.url}/inbox/audit?since=&until=")).text() == written
            assert not [
                each
                for each in ("xoxb-test", "s3cret", "deploy production")
                if each in one.logs() + two.logs()
            ]
