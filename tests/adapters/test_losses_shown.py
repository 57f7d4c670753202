"""Forms, cards and Slack offer Approve only together with everything that would be lost."""

import json
from dataclasses import replace

import pytest

from pausemesh.adapters.mcp.cards import card_for
from pausemesh.adapters.mcp.forms import message_for
from pausemesh.adapters.mcp.hosts import Size
from pausemesh.adapters.slack.blocks import SlackMessage
from pausemesh.core import Caller
from pausemesh.core.display.losses import loss_lines
from support.activity import LOSSES, OVERWRITTEN, WRITE, pause_with


@pytest.mark.parametrize("room", [None, Size(120, 20)])
async def test_a_form_lists_the_losses(agent, room):
    message = message_for(await pause_with(agent, LOSSES + OVERWRITTEN), room)
    assert [line for line in [*loss_lines(LOSSES), "| -rate = 2", "Run it?"] if line not in message] == []


async def test_there_is_no_form_if_the_losses_do_not_fit(agent):
    view, room = await pause_with(agent, LOSSES), Size(120, 4)
    assert message_for(replace(view, losses=LOSSES[:2]), room)
    assert message_for(view, room) is None


async def test_a_cards_receipt_covers_the_losses(agent):
    view, host = await pause_with(agent, LOSSES), Caller("desktop", "host", "mcp-form")
    assert card_for(view, host).digest != card_for(replace(view, losses=LOSSES[:1]), host).digest


def in_slack(view, shows_actions=True):
    return json.dumps(SlackMessage(view, shows_actions, None).blocks())


async def test_slack_shows_the_losses_before_approve(agent):
    text = in_slack(await pause_with(agent, OVERWRITTEN, WRITE))
    assert text.index("app.py (overwritten") < text.index("| -rate = 2") < text.index('"approve"')


async def test_slack_hides_the_losses_when_it_hides_actions(agent):
    text = in_slack(await pause_with(agent, LOSSES, {"name": "clean", "arguments": {}}), shows_actions=False)
    assert "notes.txt" not in text
    assert '"approve"' not in text


@pytest.mark.parametrize("patch", ["-password: hunter2\n", "-a long line of the old file\n" * 400])
async def test_slack_has_no_approve_for_losses_that_it_cannot_show(agent, patch):
    text = in_slack(await pause_with(agent, [OVERWRITTEN[0] | {"patch": patch}], WRITE))
    assert "What would be lost" in text
    assert "hunter2" not in text
    assert '"approve"' not in text


async def test_slack_splits_a_hundred_losses_into_blocks(agent):
    message = SlackMessage(await pause_with(agent, LOSSES * 25), True, None)
    assert message.why_not_here is None
    assert json.dumps(message.blocks()).count("notes.txt (14 KB)") == 25
