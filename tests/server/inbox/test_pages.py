"""The inbox's pages over plain HTTP."""

import asyncio
import html
import re

import anyio
import httpx
import pytest

from support.held_calls import held, running
from support.http import serving
from support.inbox import hidden_fields, sign_in

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}

TAGS = {"type": "array", "uniqueItems": True, "items": {"enum": ["a", "b"]}, "default": ["a"]}
ADDRESS = {
    "required": ["country", "zip"],
    "properties": {"country": {"type": "string", "default": "DE"}, "zip": {"type": "string"}},
}


@pytest.fixture
async def server(store):
    async with serving(store, doors=["inbox"], url_hosts=["pay.example.com"]) as started:
        yield started


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(base_url=server.url, follow_redirects=True, trust_env=False) as opened:
        await sign_in(opened, server, "dana")
        yield opened


async def opened(client, view):
    """A function that submits the page as it is now."""
    hidden = hidden_fields((await client.get(f"/inbox/{view.id}")).text)
    return lambda do, **typed: client.post(f"/inbox/{view.id}", data=hidden | {"do": do} | typed)


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def sections(response):
    found = re.findall(r'<section id="(\w+)"(.*?)</section>', response.text, re.DOTALL)
    return {name: re.findall(r'id="to-(\w+)"', body) for name, body in found}


async def approved(agent, person, message="Deploy?"):
    return await person.resume((await agent.pause(message, action=DEPLOY)).id, {"approved": True})


async def test_no_get_or_head_decides_anything(client, agent):
    pause = await agent.pause("Deploy?", action=DEPLOY)
    page = await client.get(f"/inbox/{pause.id}")
    for method in ("GET", "HEAD"):
        await client.request(method, page.url, params=hidden_fields(page.text) | {"do": "approve"})
        for link in re.findall(r'(?:href|action|src)="([^"]+)"', page.text):
            await client.request(method, html.unescape(link))
    assert (await agent.get(pause.id)).version == 1
    assert "Approve" in (await client.get(page.url)).text


async def test_unauthenticated_requests_are_refused(server, client, agent):
    pause = await agent.pause("A secret plan?", action=DEPLOY)
    async with httpx.AsyncClient(base_url=server.url, trust_env=False) as stranger:
        for path in ("/inbox", f"/inbox/{pause.id}"):
            assert "/sign-in" in (await stranger.get(path)).headers["location"]
        assert (await stranger.get("/inbox/changes")).status_code == 401
        assert (await (await opened(stranger, pause))("approve")).status_code == 401
    assert (await (await opened(client, pause))("approve", csrf="wrong")).status_code == 403
    assert (await agent.get(pause.id)).status == "pending"


@pytest.mark.parametrize(
    ("path", "status"),
    [("", 200), ("/nosuchid", 404), ("?show=x", 400), ("?show=work&before=-1", 400), ("?thread=%00", 400)],
)
async def test_every_page_is_html_under_the_content_policy(client, path, status):
    response = await client.get("/inbox" + path)
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert response.headers["referrer-policy"] == "same-origin"


async def test_stale_page_shows_the_earlier_answer(client, agent, person):
    pause = await agent.pause("Deploy?", action=DEPLOY)
    press = await opened(client, pause)
    stands = await person.resume(pause.id, {"approved": False, "comment": "Not on a Friday"})
    for response in (
        await press("approve"),
        await press("approve-edited", arguments="{"),
        await press("cancel"),
    ):
        assert response.status_code == 409
        assert re.search("Nothing was changed.*Denied by ops.*Not on a Friday", words(response))
        assert 'value="approve"' not in response.text
    assert (await agent.get(pause.id)).version == stands.version


async def test_a_page_submitted_after_its_deadline_says_that_it_expired(client, agent, clock):
    press = await opened(client, await agent.pause("Deploy?", action=DEPLOY, expires_in="1m"))
    clock.advance(minutes=2)
    assert "Nothing was changed. It had expired." in words(await press("approve"))


@pytest.mark.parametrize(("do", "replicas"), [("approve", 2), ("approve-edited", 2), ("approve-edited", 5)])
async def test_double_click_is_one_answer(client, agent, do, replicas):
    pause = await agent.pause("Deploy?", action=DEPLOY)
    press = await opened(client, pause)
    for _ in range(2):
        assert (await press(do, arguments=f'{{"replicas": {replicas}}}')).status_code == 200
    view = await agent.get(pause.id)
    assert (view.version, view.answered_by) == (2, {"name": "dana", "via": "inbox"})
    assert view.action["arguments"] == {"replicas": replicas}


async def test_one_person_who_clicks_twice_counts_once(server, client, agent):
    pause = await agent.pause("Pay?", action=DEPLOY, approvals=2)
    one_tab, another = await opened(client, pause), await opened(client, pause)
    for press in (one_tab, one_tab, another):
        assert "1 of 2 approvals: dana. One denial" in words(await press("approve"))
    assert "1 of 2 approvals: dana" in words(await client.get("/inbox"))
    client.cookies.clear()
    await sign_in(client, server, "lee")
    assert "Approved by dana, lee" in words(await (await opened(client, pause))("approve"))


@pytest.mark.parametrize(
    ("do", "typed", "error"),
    [
        ("approve-edited", '{"replicas": ', "not valid JSON"),
        ("approve-edited", "[1]", "must be a JSON object"),
        ("approve", '{"replicas": 9}', "You edited this"),
    ],
)
async def test_invalid_edit_returns_the_form(client, agent, do, typed, error):
    pause = await agent.pause("Deploy?", action=DEPLOY)
    response = await (await opened(client, pause))(do, arguments=typed, comment="Careful")
    assert response.status_code == 422
    assert re.search(f"Careful.*{error}.*{re.escape(typed.strip())}", words(response))
    assert (await agent.get(pause.id)).status == "pending"


async def test_cancel_records_its_reason(client, agent):
    pause = await agent.pause("Which region?")
    assert "It was cancelled" in words(await (await opened(client, pause))("cancel", reason="Asked twice"))
    approval = await agent.pause("Deploy?", action=DEPLOY)
    await (await opened(client, approval))("cancel", comment="Shipped already")
    assert [(await agent.get(each.id)).reason for each in (pause, approval)] == [
        "Asked twice",
        "Shipped already",
    ]


async def test_steer_and_stop_reach_the_worker(client, agent, person):
    held = await agent.claim((await approved(agent, person)).id)
    press = await opened(client, held)
    assert (await press("steer", text=" ")).status_code == 422
    await press("steer", text="Slowly")
    await press("steer", text="Slowly")
    assert "It was told to stop" in words(await press("stop"))
    report = await agent.report(held.id, claim=held.claim, outcome="progress")
    assert ([each["text"] for each in report.steers], report.instruction) == (["Slowly"], "stop")


async def test_steer_or_stop_never_reaches_a_later_attempt(client, agent, person, clock):
    view = await approved(agent, person)
    before_any = await opened(client, view)
    await agent.claim(view.id)
    at_first = await opened(client, view)
    clock.advance(hours=1)
    second = await agent.claim(view.id, takeover=True)
    for response in (await at_first("stop"), await at_first("steer", text="Left"), await before_any("stop")):
        assert "Nothing was changed. Another attempt began" in words(response)
    assert (await at_first("stop", attempt="")).status_code == 400
    assert (await agent.get(view.id)).version == second.version


async def test_list_groups_rows_by_status(client, agent, person, clock):
    lost, closed = [await agent.claim((await approved(agent, person)).id) for _ in range(2)]
    owed, expired = await approved(agent, person), await agent.pause("Quick?", expires_in="1m")
    waiting, other = await agent.pause("Region?", thread="a & b"), await agent.pause("Size?")
    clock.advance(hours=1)
    await (await opened(client, closed))("stop")
    assert sections(await client.get("/inbox")) == {
        "pending": [waiting.id, other.id],
        "lost": [lost.id],
        "missed": [expired.id],
        "work": [owed.id],
        "settled": [closed.id],
    }
    assert sections(await client.get("/inbox", params={"thread": "a & b"})) == {"pending": [waiting.id]}


async def test_older_rows_follow_with_no_gap(client, agent):
    ids = [(await agent.pause("Which?", thread="t", expires_in=900 - n)).id for n in range(80)]
    await agent.pause("Another thread")
    first = await client.get("/inbox?thread=t")
    second = await client.get(html.unescape(re.search(r'id="older-pending" href="([^"]+)"', first.text)[1]))
    assert sections(first)["pending"] + sections(second)["pending"] == ids[::-1]
    assert "Waiting for you 80" in words(first)
    for id in ids[:5]:
        await agent.cancel(id)
    assert "There are no more" in words(await client.get(second.url))


async def test_search_covers_question_action_and_thread(client, agent):
    action = {"name": "sql", "arguments": {"query": 'DROP TABLE "Kunden_München"'}}
    drop = await agent.pause("Clean up?", action=action, thread="release-42", note="unrelated")
    await agent.cancel((old := await agent.pause("Clean the cache?")).id)
    for query, found in {
        "CLEAN": {"pending": [drop.id], "settled": [old.id]},
        'drop "kunden_münchen"': {"pending": [drop.id]},
        "ease-4": {"pending": [drop.id]},
        "unrelated": {"pending": []},
        "version": {"pending": []},
    }.items():
        assert sections(await client.get("/inbox", params={"q": query})) == found
    assert "release-42 1" in words(await client.get("/inbox"))
    assert "named exactly “release”. Search for it" in words(await client.get("/inbox?thread=release"))
    assert (await client.get("/")).url.path == "/inbox"


async def test_after_a_decision_the_next_in_the_filter_opens(client, agent):
    first, _, skipped, third = [await agent.pause("Go?", action=DEPLOY, thread=each) for each in "tutt"]

    async def decide(view, do):
        page = await client.get(f"/inbox/{view.id}?thread=t")
        return await client.post(page.url, data=hidden_fields(page.text) | {"do": do})

    opened_next = await decide(skipped, "deny")
    assert (opened_next.url.path, opened_next.url.params["thread"]) == (f"/inbox/{third.id}", "t")
    assert "Denied: replicas: 2" in words(opened_next)
    assert (await decide(third, "approve")).url.path == f"/inbox/{first.id}"
    assert "Nothing else in this filter is waiting" in words(await decide(first, "cancel"))


async def test_bulk_actions_never_approve(client, agent, person):
    one, two, late = [await agent.pause("Go?", action=DEPLOY) for _ in range(3)]
    question = await agent.pause("Which?")
    form = hidden_fields((await client.get("/inbox")).text) | {"id": [one.id, two.id, late.id, question.id]}
    await person.resume(late.id, {"approved": True})
    assert (await client.post("/inbox", data=form | {"do": "approve"})).status_code == 400
    said = words(await client.post("/inbox", data=form | {"do": "deny", "comment": "No"}))
    assert re.search("2 denied. 1 left waiting.* 1 left unchanged", said)
    assert (await agent.get(two.id)).answer == {"approved": False, "comment": "No"}
    await client.post("/inbox", data=form | {"do": "cancel"})
    assert [(await agent.get(each.id)).status for each in (late, question)] == ["resumed", "cancelled"]


@pytest.mark.parametrize(("do", "said"), [("deny", "11 denied."), ("cancel", "11 cancelled.")])
async def test_a_double_click_on_ticked_rows_reports_them_all(client, agent, do, said):
    ids = [(await agent.pause("Go?", action=DEPLOY)).id for _ in range(11)]
    form = hidden_fields((await client.get("/inbox")).text) | {"id": ids, "do": do}
    for response in await asyncio.gather(*(client.post("/inbox", data=form) for _ in range(2))):
        assert (said in words(response), "left unchanged" in words(response)) == (True, False)


async def test_a_link_cannot_claim_that_rows_were_denied(client, agent):
    form = hidden_fields((await client.get("/inbox")).text) | {"do": "deny"}
    real = await client.post("/inbox", data=form | {"id": (await agent.pause("Go?", action=DEPLOY)).id})
    for link in (
        "/inbox?denied=11",
        "/inbox?denied=11&proof=é",
        str(real.url).replace("denied=1", "denied=11"),
    ):
        assert "11 denied" not in words(await client.get(link))


async def test_an_urgent_pause_that_arrives_meanwhile_opens_next(client, agent):
    _, current, _ = [await agent.pause("Go?", action=DEPLOY) for _ in range(3)]
    press = await opened(client, current)
    urgent = await agent.pause("Now?", action=DEPLOY, expires_in="5m")
    assert (await press("approve")).url.path == f"/inbox/{urgent.id}"


@pytest.mark.parametrize("folder", ["services/billing/", "My Documents/old work/"])
async def test_a_long_path_keeps_both_of_its_ends(client, agent, folder):
    await agent.pause("Write?", action={"name": "write", "arguments": {"path": f"/srv/{folder * 20}tax.py"}})
    assert re.search(r"write /srv/.*….*/tax\.py", words(await client.get("/inbox")))


async def test_pause_for_other_approvers_is_set_apart(server, client, agent):
    await server.key("lee", "approver")
    theirs, ours = [await agent.pause("Go?", action=DEPLOY, to=[name]) for name in ("lee", "dana")]
    assert sections(await client.get("/inbox")) == {"pending": [ours.id], "others": [theirs.id]}
    page = await client.get(f"/inbox/{theirs.id}")
    assert ("Still needed: 1 approval by lee" in words(page), 'value="approve"' in page.text) == (True, False)


async def test_late_form_shows_the_typed_text(client, agent, person):
    pause = await agent.pause("Reply?", schema={"properties": {"body": {"type": "string"}}})
    press, typed = await opened(client, pause), {"f.0": "Dear Ann"}
    assert "Dear Ann" in words(await press("answer", csrf="old", **typed))
    await person.resume(pause.id, {})
    assert "It was not recorded. bodyDear Ann" in words(await press("answer", **typed))
    client.cookies.clear()
    assert re.search(
        "sign-in had ended, so nothing was recorded.*Dear Ann", words(await press("answer", **typed))
    )


async def test_an_edit_in_fields_changes_only_what_was_edited(client, agent):
    edits = [{"oldText": "a\r\nb", "newText": "a\r\nc"}]
    action = {
        "name": "edit",
        "arguments": {"edits": edits, "amount": 5, "odd": "\u202e", "dry": True, "n": 2.0},
    }
    pause = await agent.pause(
        "Edit?", action=action, arguments_schema={"properties": {"amount": {"maximum": 99}}}
    )
    press, same = await opened(client, pause), {"a.0": "a\r\nb", "a.3": '"\\u202e"', "a.5": "2.0"}
    for amount, error in (("1.000", "two ways"), ("100", "It must be at most 99.")):
        assert error in words(await press("approve-edited", **same, **{"a.2": amount}))
    await press("approve-edited", **same, **{"a.1": 'a\r\n"d"', "a.2": "7,5", "a.4": "false"})
    edited = {"edits": [{"oldText": "a\r\nb", "newText": 'a\r\n"d"'}], "amount": 7.5, "dry": False}
    assert (await agent.get(pause.id)).action["arguments"] == action["arguments"] | edited


async def test_page_describes_a_run_accurately(client, agent, person, clock):
    pause = await agent.pause("Run?", action={"name": "run", "arguments": {"argv": ["./deploy"], "cwd": "/"}})
    held = await agent.claim((await person.resume(pause.id, {"approved": True})).id)
    for step in ("built", "tested", "shipped"):
        await agent.report(held.id, claim=held.claim, outcome="progress", result=step)
    assert re.search(
        "The command gets nothing.*shipped.*built.*tested", words(await client.get(f"/inbox/{held.id}"))
    )
    press = await opened(client, held)
    clock.advance(minutes=30)
    assert re.search(
        "Nothing was changed. Its worker has stopped reporting.*still be running", words(await press("stop"))
    )
    await agent.report(held.id, claim=held.claim, outcome="progress")
    await press("stop")
    await agent.report(held.id, claim=held.claim, outcome="stopped", result={"exit_code": 0})
    assert "It was told to stop, and finished." in words(await client.get(f"/inbox/{held.id}"))


async def test_authorization_page_offers_only_a_listed_link(client, agent):
    listed = await agent.pause("Pay", url="https://pay.example.com/1")
    assert 'href="https://pay.example.com/1"' in (await client.get(f"/inbox/{listed.id}")).text
    unlisted = await agent.pause("Pay", url="https://other.example.org/1")
    assert "https://other.example.org" not in (await client.get(f"/inbox/{unlisted.id}")).text
    assert (await (await opened(client, listed))("answer-json", json="{}")).status_code == 400


@pytest.mark.parametrize(
    ("schema", "typed", "answer"),
    [
        ({"type": "string"}, {"f": "one\r\ntwo"}, "one\ntwo"),
        ({"type": "string"}, {"f": "12"}, "12"),
        ({"type": "boolean"}, {"f": "1"}, False),
        ({"type": "number"}, {"f": "1234,50"}, 1234.5),
        ({"type": "number", "default": 1.234}, {"f": "1.234"}, 1.234),
        ({"type": "string", "format": "time"}, {"f": "09:30", "f.zone": "+02:00"}, "09:30:00+02:00"),
        (
            {
                "properties": {
                    "tags": TAGS,
                    "until": {"type": ["integer", "null"], "default": 3},
                    "to": ADDRESS,
                }
            },
            {"f.1": "", "f.2.0": "DE", "f.2.1": ""},
            {"tags": [], "until": None},
        ),
        (
            {"properties": {"to": ADDRESS}},
            {"f.0.0": "DE", "f.0.1": "1\r\n"},
            {"to": {"country": "DE", "zip": "1"}},
        ),
        ({"type": ["number", "null"]}, {"f": ""}, None),
        ({"enum": [1, "1", None]}, {"f": "1"}, "1"),
        ({"oneOf": [{"const": "a", "title": "A"}, {"const": "b"}]}, {"f": "1"}, "b"),
        ({"type": "array", "uniqueItems": True, "items": {"enum": [*"abc"]}}, {"f": ["0", "2"]}, ["a", "c"]),
        ({"type": "array", "items": {"type": "integer"}}, {"f": "0 3 4", "f.0": "1", "f.4": "2"}, [1, 2]),
        ({"anyOf": [{"type": "integer"}, {"type": "array"}]}, {"f": "[true]"}, [True]),
        (
            {"properties": {"n": {"type": "number"}, "next": {"$ref": "#"}}},
            {"f.1": '{"n": 1}'},
            {"next": {"n": 1}},
        ),
        (
            {
                "$defs": {"n": {"type": "number"}},
                "properties": {"a/b": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]}, "c": True},
            },
            {"f.0": ".5"},
            {"a/b": 0.5},
        ),
    ],
)
async def test_a_form_gives_the_answer_that_its_schema_asks_for(client, agent, schema, typed, answer):
    pause = await agent.pause("Which?", schema=schema)
    assert (await (await opened(client, pause))("answer", **typed)).status_code == 200
    view = await agent.get(pause.id)
    assert (view.status, view.answer, type(view.answer)) == ("resumed", answer, type(answer))


async def test_the_stream_ends_when_the_visitor_signs_out(client, agent):
    with anyio.fail_after(20):
        async with client.stream("GET", "/inbox/changes") as stream:
            lines = stream.aiter_lines()
            assert await anext(lines) == "retry: 1000"
            await client.post("/inbox/sign-out", data=hidden_fields((await client.get("/inbox")).text))
            await agent.pause("A secret plan?")
            assert "secret" not in "".join([line async for line in lines])


async def test_oversized_arguments_can_still_be_approved(client, agent):
    pause = await agent.pause("Write it?", action={"name": "write", "arguments": {"text": "é" * 200_000}})
    page = await client.get(f"/inbox/{pause.id}")
    assert "é" * 200_000 in page.text
    assert 'name="arguments"' not in page.text
    assert "Approved by dana" in words(await (await opened(client, pause))("approve"))


async def test_a_held_calls_row_is_titled_by_its_command(client, agent):
    view = await held(agent, "rm <b>")
    page = await client.get("/inbox")
    assert re.search(rf'id="to-{view.id}"[^>]*><code><bdi>rm &lt;b&gt;<', page.text)
    assert "conversation aaaa1111" in words(page)
    assert "Agent waits 30 minutes" in words(page)


async def test_a_hooks_running_call_offers_no_stop(client, agent, person):
    page = await client.get(f"/inbox/{(await running(agent, person)).id}")
    assert "interrupt Claude Code" in words(page)
    assert 'name="do"' not in page.text


async def test_lost_work_says_when_it_was_last_heard_from(client, agent, person, clock):
    view = await running(agent, person)
    clock.advance(minutes=5)
    for path in ("/inbox", f"/inbox/{view.id}"):
        assert "last heard from 5 minutes ago" in words(await client.get(path))
