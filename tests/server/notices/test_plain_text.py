"""What Apprise would send to each service. The requests are captured, and none leaves the process."""

import json
from urllib.parse import unquote_plus

import pytest
import requests

from pausemesh.adapters.notify.notice import Notice
from pausemesh.adapters.notify.people import People, inert

TEXT = (
    '<at user_id="all">x</at> <@all> @bob #tag [bank](https://evil.example/a) www.evil.example **bold** '
    "_it_ `code` ~~s~~ &lt;b&gt; /start (met)all(met) :tada: 10.1.2.3 END"
)
LIVE = (
    "<at",
    "<@",
    "@all",
    "@bob",
    "#tag",
    "[bank",
    "evil.example",
    "*bold",
    "_it_",
    "`",
    "~s",
    "&lt",
    "/start",
)
KEY = "abcd1234-abcd-1234-abcd-1234abcd1234"
SERVICES = [
    f"lark://{KEY}",
    f"lark://{KEY}?format=markdown",
    f"feishu://{KEY}",
    f"wecombot://{KEY}",
    "dingtalk://abcdefgh12345678",
    "tgram://123456789:abcdefg_hijklmnop/100",
    "tgram://123456789:abcdefg_hijklmnop/100?format=markdown",
    "mastodon://token@127.0.0.1",
    "misskey://token@127.0.0.1",
    f"discord://{'1' * 24}/{'t' * 64}",
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "gchat://workspace/key/token",
    "mmost://127.0.0.1/3ccdd113474722377935511fc85d3dd4",
    f"wxteams://{'a' * 80}",
    f"zulip://bot@org/{'a' * 32}/general",
    "ntfy://127.0.0.1/topic?mode=private",
]


@pytest.mark.parametrize("address", SERVICES, ids=lambda address: address.partition(":")[0])
async def test_a_callers_text_makes_no_mention_link_or_markup(address, agent, monkeypatch):
    bodies = []

    def capture(session, request, **_):
        bodies.append(request.body if isinstance(request.body, str) else request.body.decode())
        reply = requests.Response()
        reply.status_code, reply._content = 200, b"ok" if "slack" in address else b'{"ok": true, "id": "1"}'
        return reply

    monkeypatch.setattr(requests.Session, "send", capture)
    view = await agent.pause(TEXT, scope="@bob", action={"name": "@all", "arguments": {}})
    await People(address, None).deliver(Notice("paused", view.created_at, view))
    sent = str(json.loads(bodies[-1])) if bodies[-1].startswith("{") else unquote_plus(bodies[-1])
    assert "END" in sent
    assert [each for each in (*LIVE, "(met)", ":tada:", "10.1.2.3") if each in sent] == []


def test_ordinary_words_are_left_alone():
    text = "Run delete_user at 10:30 for R&D (v1.2, $4.50) in /srv/app? Yes: 好。好的"
    assert inert(text) == text
