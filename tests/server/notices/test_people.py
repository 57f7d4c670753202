import pytest

from pausemesh.core import Continuations
from pausemesh.core.identity import keys
from pausemesh.server.notices import backlog, sending
from pausemesh.server.settings import load_settings
from pausemesh.store import open_store
from support.receivers import until


@pytest.fixture
def mailed(mailbox):
    return load_settings(notify=mailbox.address, public_url="https://p.example.com")


async def test_a_new_pause_is_mailed_as_plain_text_with_its_link(mailed, mailbox, agent):
    async with sending(mailed, agent):
        paused = await agent.pause("<b>Région</b>\u202e?\r\nBcc: other@example.com")
    (mail,) = mailbox.mails
    assert (mail["subject"], mail["bcc"]) == ("PauseMesh: Answer needed", None)
    assert mail.get_content_type() == "text/plain"
    lines = mail.get_content().splitlines()
    assert lines[0] == "Question: <b>Région</b><U+202E>? Bcc: other@example.com"
    assert lines[-1] == f"https://p.example.com/inbox/{paused.id}"
    assert paused.token not in mail.get_content()


async def test_a_question_mentions_nobody_on_slack(receiver, agent, monkeypatch):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", receiver.url)
    settings = load_settings(notify="slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ")
    async with sending(settings, agent, seconds=1):
        await agent.pause("<!channel> @here <https://a.example|your bank> *now*")
        await until(lambda: receiver.posts)
    sent = receiver.posts[0].json()
    text = sent["attachments"][0]["text"]
    assert sent["mrkdwn"] is False
    assert "your bank" in text
    assert not set(text) & set("<>@|")


async def test_waiting_pause_gets_one_reminder_across_restarts(mailed, mailbox, agent, clock, where):
    async with sending(mailed, agent):
        settled = await agent.pause("Settled?", expires_in="8h")
        await agent.pause("Open?", expires_in="8h")
        await agent.pause("Far off?", expires_in="2d")
    await agent.cancel(settled.id)
    clock.advance(hours=6, minutes=59)
    async with sending(mailed, agent):
        pass
    assert len(mailbox.mails) == 3
    clock.advance(minutes=1)
    assert (await backlog(mailed, agent))[0].waiting == 1
    for _ in range(2):
        async with (
            open_store(where, clock=clock) as second,
            sending(mailed, agent),
            sending(mailed, Continuations(second)),
        ):
            pass
    assert mailbox.subjects[3:] == ["PauseMesh: Expires soon"]
    assert "Open?" in mailbox.mails[3].get_content()
    async with sending(mailed, agent):
        clock.advance(hours=40)
        await until(lambda: len(mailbox.mails) == 5)
    assert "Far off?" in mailbox.mails[4].get_content()


async def test_an_escalation_is_mailed_once(mailed, mailbox, agent, clock):
    for name in ("ops", "lead"):
        await keys.add(agent.store, name, "approver")
    await agent.pause("Deploy?", kind="approval", to=["ops"], escalate={"after": "15m", "to": ["lead"]})
    for _ in range(2):
        async with sending(mailed, agent):
            clock.advance(minutes=16)
            await agent.sweep()
    assert mailbox.subjects == ["PauseMesh: Escalated"]


async def test_lost_work_is_mailed_but_not_a_pause_that_was_answered_first(
    mailed, mailbox, agent, person, clock
):
    async with sending(mailed, agent):
        pass
    owed = await agent.pause("Deploy?", action={"name": "deploy", "arguments": {}})
    await person.resume(owed.id, answer={"approved": True})
    await agent.claim(owed.id)
    clock.advance(minutes=11)
    async with sending(mailed, agent):
        await agent.sweep()
    assert mailbox.subjects == ["PauseMesh: Work was lost"]
