import pytest

from pausemesh.adapters.phone.notification import PhoneNotification
from pausemesh.adapters.phone.pairing import new_pairing
from pausemesh.core import Caller
from pausemesh.core.identity import keys

PAIRING = new_pairing("http://127.0.0.1:1")
PERSON = Caller("ann", "approver", "phone", verified=False)


def shell(command):
    return {"name": "shell", "arguments": {"command": command}}


@pytest.fixture
async def shown(agent, store):
    await keys.add(store, "ann", "approver")

    async def show(message="Go on?", **fields):
        asked = await agent.perform("pause", {"message": message, **fields})
        view = await agent.acting_as(PERSON).get(asked.id)
        return PhoneNotification(PAIRING, PERSON, view).to_json()

    return show


def labels(notification):
    return [each["label"] for each in notification["actions"]]


async def test_an_approval_shows_its_action_and_losses_before_its_text(shown):
    gate = {"origin": {"gate": "hook"}, "losses": [{"kind": "file", "name": "notes.txt", "saved": False}]}
    sent = await shown(action=shell("rm notes.txt"), call="c" * 64, gate=gate | {"fingerprint": "f" * 64})
    assert sent["message"] == (
        "Action: shell\ncommand: rm notes.txt\n\n"
        "What would be lost:\nnotes.txt: cannot be brought back\n\nGo on?"
    )
    assert labels(sent) == ["Approve", "Deny"]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"action": shell("echo " + "x" * 500)}, "too long"),
        ({"action": shell("ls" + "\n" * 30 + "rm -rf ~")}, "too long"),
        ({"action": shell("ls"), "message": "𝔵" * 5000}, "too long"),  # noqa: RUF001
        ({"action": shell("TOKEN='rm -rf ~'; eval $TOKEN")}, "credential"),
        ({"action": shell("ls"), "to": ["ann"]}, "needs 1 approval by ann"),
        ({"action": shell("ls"), "approvals": 2}, "needs 2 approvals"),
        ({"action": shell("ls"), "demands": [{"rule": "r", "via": ["inbox"]}]}, "via inbox"),
    ],
)
async def test_what_the_phone_cannot_approve_can_only_be_denied(shown, fields, why):
    sent = await shown(**fields)
    assert labels(sent) == ["Deny"]
    assert why in sent["message"]
    assert len(sent["message"].encode()) < 4096


@pytest.mark.parametrize("padding", ["", " x" * 400])
async def test_a_credential_is_masked(shown, padding):
    sent = await shown(action=shell(f"API_TOKEN=hunter2hunter2 deploy $(whoami){padding}"))
    assert "API_TOKEN=[redacted] deploy $(whoami)" in sent["message"]
    assert "hunter2" not in str(sent)


async def test_an_argument_cannot_pose_as_other_text(shown):
    sent = await shown(action=shell("ls\ncwd: /tmp\u202e"))
    assert "command:\n| ls\n| cwd: /tmp<U+202E>" in sent["message"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"choices": ["eu", "us", "asia"]}, ["eu", "us", "asia"]),
        ({"choices": ["a", "b", "c", "d"]}, []),
        ({"schema": {"type": "boolean"}}, ["Yes", "No"]),
        ({"schema": {"type": "object", "properties": {"region": {"enum": ["eu", "us"]}}}}, ["eu", "us"]),
        ({"schema": {"enum": ["a", "b"], "writeOnly": True}}, []),
        ({"choices": ["eu", "us"], "to": ["ann"]}, []),
        ({}, []),
    ],
)
async def test_up_to_three_choices_get_buttons(shown, fields, expected):
    assert labels(await shown(**fields)) == expected


async def test_long_choices_are_numbered_and_shown_whole(shown):
    sent = await shown(choices=["Delete the staging database", "Delete the staging cache"])
    assert labels(sent) == ["1. Delete the…", "2. Delete the…"]
    assert "1. Delete the staging database\n2. Delete the staging cache" in sent["message"]


async def test_a_button_does_not_give_the_topic_away(shown):
    sent = await shown(action=shell("ls"))
    assert PAIRING.topic.removeprefix("pausemesh-") not in str(sent["actions"])
