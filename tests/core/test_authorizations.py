import pytest

from pausemesh.core import Caller, Refusal, credentials
from support.refusals import refused

URL = "https://login.example.com/start"
LONGEST = URL.ljust(8192, "a")


@pytest.mark.parametrize(
    "url",
    [
        f"{URL}?state=X1&client_id=2",
        "http://localhost:8000/",
        "http://127.0.0.1/",
        "http://[::1]/",
        pytest.param(LONGEST, id="longest"),
    ],
)
async def test_a_safe_url_makes_an_authorization(agent, url):
    paused = await agent.pause("Sign in", url=url)
    assert (paused.kind, paused.url) == ("authorization", url)


@pytest.mark.parametrize(
    "url",
    [
        None,
        "http://example.com/",
        "http://192.0.2.1/",
        "ftp://localhost/",
        "javascript:alert(1)",
        "https:///start",
        "https://exa%6dple.com/",
        "https://example.com:port/",
        "https://user@example.com/",
        f"{URL}#top",
        f"{URL}\\next",
        f"{URL} next",
        f"{URL}é",
        f"{URL}?Access-Token=1",
        f"{URL}?state=1;code=2",
        f"{URL}?sig=",
        pytest.param(LONGEST + "a", id="too long"),
    ],
)
async def test_an_unsafe_url_is_refused(agent, url):
    await refused("INVALID_REQUEST", agent.pause("Sign in", kind="authorization", url=url))


@pytest.mark.parametrize("answer", [{"API_KEY": 1}, {"a": {"pass-word": 1}}, {"a": [1, {"code": 1}]}, "done"])
async def test_an_answer_is_an_object_without_a_credential(agent, answer):
    paused = await agent.pause("Sign in", url=URL)
    await refused("INVALID_ANSWER", agent.resume(paused.id, answer, token=paused.token))
    harmless = {"account": "ops", "postcode": ["token"]}
    assert (await agent.resume(paused.id, harmless, token=paused.token)).answer == harmless


async def test_only_a_callback_gets_the_token_or_answers(agent):
    model = agent.acting_as(Caller(via=None))
    assert (await model.pause("Sign in", url=URL)).token is None
    paused = await agent.pause("Sign in", url=URL)
    await refused("NOT_ALLOWED", model.resume(paused.id, token=paused.token))
    await refused("NOT_ALLOWED", agent.acting_as(Caller("ops", "approver", "inbox")).resume(paused.id))
    assert (await agent.resume(paused.id, token=paused.token)).answer == {}


@pytest.mark.parametrize(
    ("url", "host", "shown"),
    [
        (URL, "Login.Example.com", True),
        (URL, "*.example.com", True),
        (URL, "example.com", False),
        ("http://[::1]/", "[::1]", True),
        ("https://example.com/", "*.example.com", False),
        ("https://notexample.com/", "*.example.com", False),
        (f"{URL}?token=1", "login.example.com", False),
    ],
)
def test_a_link_is_shown_only_for_a_listed_host(url, host, shown):
    assert credentials.may_show(url, ["other.test", host]) is shown


async def test_a_credential_sent_as_json_text_is_named_and_not_repeated(agent):
    pause = await agent.pause("Sign in", url="https://example.com/login")
    with pytest.raises(Refusal, match="looks like a credential") as raised:
        await agent.resume(pause.id, '{"access_token": "hunter2"}', token=pause.token)
    assert "hunter2" not in raised.value.message
