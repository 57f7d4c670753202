"""The inbox's pages in Chromium."""

import re

import pytest
from playwright.async_api import expect

from pausemesh.server.inbox.pages import static_file
from support import weekend
from support.browser import DESKTOP, PHONE, chromium, serious_findings
from support.held_calls import held
from support.http import serving
from support.inbox import sign_in

pytestmark = pytest.mark.browser

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
HOSTILE = "<script>document.title='x'</script><img src=x> \x1b[2J \u202egnp.exe =SUM(A1) " + "w" * 150
ORDER = {
    "type": "object",
    "required": ["name", "size", "address", "lines"],
    "properties": {
        "name": {"type": "string"},
        "size": {"enum": ["small", "large"]},
        "address": {
            "type": "object",
            "required": ["zip"],
            "properties": {"zip": {"type": "string", "pattern": "^[0-9]{5}$"}},
        },
        "lines": {
            "type": "array",
            "items": {"title": "Line", "properties": {"count": {"type": "integer", "minimum": 1}}},
        },
        "extra": {"description": "Anything else."},
    },
}


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def server(store):
    async with serving(store, doors=["inbox"], url_hosts=["pay.example.com"]) as running:
        yield running


@pytest.fixture
async def visit(browser, server):
    contexts, complaints = [], []

    async def visit(view=None, **options):
        contexts.append(await browser.new_context(**options))
        page = await contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: "Content Security" in said.text and complaints.append(said.text))
        await sign_in(page, server, "dana")
        if view is not None:
            await page.goto(f"{server.url}/inbox/{view.id}")
        return page

    yield visit
    for context in contexts:
        await context.close()
    assert complaints == []


async def press(page, name):
    async with page.expect_navigation():
        await page.get_by_role("button", name=name, exact=True).click()


async def test_from_a_notice_to_an_approval_is_two_clicks(visit, server, agent):
    page, pause = await visit(viewport=PHONE), await agent.pause("Deploy?", action=DEPLOY)
    # Another site, as a mail reader is: the cookie has to come along from there.
    notice = f'<a href="{server.url}/inbox/{pause.id}">Deploy?</a>'
    await page.route("http://mail.test/", lambda route: route.fulfill(body=notice, content_type="text/html"))
    await page.goto("http://mail.test/")
    await page.get_by_role("link").click()
    await expect(page.get_by_role("button", name="Approve", exact=True)).to_be_in_viewport()
    await press(page, "Approve")
    assert (await agent.get(pause.id)).approved is True
    await expect(page.locator("#stands")).to_contain_text("Approved by dana")


async def test_nested_form_works_without_javascript(visit, agent):
    pause = await agent.pause("Your order?", schema=ORDER)
    page = await visit(pause, java_script_enabled=False)
    await page.get_by_label("name").fill('"Ann" <b>\u200d')
    await page.get_by_label("large").check()
    await page.get_by_label("zip").fill("12")
    await press(page, "Add to lines")
    await press(page, "Add to lines")
    await page.get_by_label("count").nth(1).fill("7")
    await page.get_by_label("count").nth(2).fill("many")
    await press(page, "Remove Line 2")
    await press(page, "Send answer")
    await expect(page.get_by_label("zip")).to_have_accessible_description(re.compile("not in the format"))
    await expect(page.get_by_label("zip")).to_have_value("12")
    await expect(page.get_by_label("count").nth(1)).to_have_value("many")
    await expect(page.get_by_label("count").nth(1)).to_have_attribute("aria-invalid", "true")
    await page.get_by_label("count").nth(1).fill("3")
    await page.get_by_label("extra").fill("[null]")
    await page.get_by_label("zip").fill("12345")
    await page.keyboard.press("Enter")
    await press(page, "Send answer")
    assert (await agent.get(pause.id)).answer == {
        "name": '"Ann" <b>\u200d',
        "size": "large",
        "address": {"zip": "12345"},
        "lines": [{"count": 3}],
        "extra": [None],
    }


async def test_edited_arguments_replace_the_action(visit, agent):
    pause = await agent.pause("Deploy?", action=DEPLOY)
    page = await visit(pause)
    await page.get_by_text("Edit the arguments").click()
    await page.get_by_label("replicas", exact=True).fill("5")
    await expect(page.locator("#approve")).to_have_text("Approve with edits")
    await page.locator("#approve").click()
    await expect(page.locator("#stands")).to_contain_text("with edited arguments")
    assert (await agent.claim(pause.id)).action["arguments"] == {"replicas": 5}
    await expect(page.locator(".timeline .arguments :is(dt, .minus, .plus)")).to_have_text(
        ["replicas", "-2", "+5"]
    )
    await expect(page.locator(".timeline")).to_contain_text("Started by local")
    await expect(page.get_by_label("Note for attempt 1")).to_be_visible()


async def test_the_list_follows_the_store_without_a_reload(visit, agent):
    page = await visit()
    await page.get_by_label("Search").fill("half typed")
    await agent.pause("Ticked?")
    await page.get_by_label("Ticked?").check()
    pause = await agent.pause("Which region?")
    await expect(page.locator("#pending")).to_contain_text("Which region?")
    await agent.cancel(pause.id)
    await expect(page.locator("#settled")).to_contain_text("Which region?")
    await expect(page.get_by_label("Search")).to_have_value("half typed")
    await expect(page.get_by_label("Ticked?")).to_be_checked()


async def test_sixty_pauses_are_cleared_in_eighty_clicks(visit, server, agent):
    ids, urgent = await weekend.leave(agent)
    page, decided = await visit(viewport=DESKTOP), []
    # The wait that keeps a double click off the next pause would only slow this down.
    quick = static_file("inbox.css").replace(b"unready .6s", b"none")
    await page.route("**/inbox.css*", lambda route: route.fulfill(body=quick, content_type="text/css"))
    await expect(page.locator(".urgent")).to_have_count(3)
    assert len(set(await page.locator("#pending .about").all_inner_texts())) == 60
    await page.locator(".question").first.click()
    clicks = 1
    for _ in range(60):
        decided.append(id := await page.locator("#live").get_attribute("data-id"))
        await expect(page.locator("#queue [aria-current]")).to_be_visible()
        if id == ids["form"]:
            await page.get_by_label("Starts").fill("2027-01-31T09:00")
            await page.get_by_label("Replicas").fill("2")
            clicks += 2
        await press(page, {ids["form"]: "Send answer", ids["choice"]: "eu-west"}.get(id, "Approve"))
        clicks += 1
    assert (decided[:3], clicks <= 80, (await agent.list(status="pending")).items) == (urgent, True, [])


async def test_a_double_click_decides_only_the_pause_that_was_read(visit, agent):
    first, second = [await agent.pause("Deploy?", action=DEPLOY) for _ in range(2)]
    page = await visit(first)
    await press(page, "Approve")
    taken = """button => {
        button.getAnimations()[0]?.cancel();
        button.style.animation = "none"; button.offsetTop; button.style.animation = "";
        return getComputedStyle(button).pointerEvents;
    }"""
    assert (await page.locator("#approve").evaluate(taken), second.id in page.url) == ("none", True)


async def test_only_deliberate_shortcuts_decide(visit, agent):
    first, second, third = [await agent.pause("Deploy?", action=DEPLOY) for _ in range(3)]
    page = await visit()

    async def keys(*names):
        async with page.expect_navigation():
            for name in names:
                await page.keyboard.press(name)

    await keys("j", "j", "Enter")
    for stray in (["Enter"], ["a", "Space", "Enter"], [*"idea", "Enter"]):
        for name in stray:
            await page.keyboard.press(name)
    await page.reload()
    assert (second.id in page.url, (await agent.get(second.id)).status) == (True, "pending")
    await keys("a", "Enter")
    await keys("k")
    await keys("d", "Enter")
    assert [(await agent.get(each.id)).approved for each in (first, second, third)] == [False, True, None]
    await keys("u")
    await page.keyboard.type("jx")
    await press(page, "Cancel ticked")
    assert (await agent.get(third.id)).status == "cancelled"


async def test_form_controls_keep_their_values_after_back(visit, server, agent):
    pause = await agent.pause("When?", schema=weekend.WINDOW)
    page = await visit(pause, viewport=PHONE, timezone_id="Europe/Berlin")
    await page.get_by_label("Starts").fill("2027-07-01T09:30")
    await expect(page.get_by_label("Replicas")).to_have_attribute("inputmode", "numeric")
    await page.get_by_label("Replicas").fill("1.000")
    await page.get_by_label("Notice to customers").press_sequentially("Hello\nall")
    await page.goto(f"{server.url}/inbox")
    await page.go_back()
    await press(page, "Send answer")
    await expect(page.get_by_label("Replicas")).to_have_accessible_description(re.compile("Write 1000 or 1"))
    await page.get_by_label("Replicas").fill("1000")
    await press(page, "Send answer")
    answer = {"starts": "2027-07-01T09:30:00+02:00", "replicas": 1000, "notice": "Hello\nall"}
    assert (await agent.get(pause.id)).answer == answer


async def test_long_edit_is_usable_on_a_phone(visit, agent):
    page = await visit(await agent.pause(**weekend.KINDS["edit"]), viewport=PHONE)
    await expect(page.locator(".minus mark")).to_have_text("not")
    for part in (".minus", "#approve", "#deny", "#comment"):
        await expect(page.locator(part)).to_be_in_viewport(ratio=1)
    edge, bar = [await page.locator(part).bounding_box() for part in (".minus", ".bar")]
    assert edge["y"] + edge["height"] <= bar["y"]


async def test_open_page_keeps_its_attempt_after_a_takeover(visit, agent, person, clock):
    pause = await agent.pause("Deploy?", action=DEPLOY)
    await person.resume(pause.id, {"approved": True})
    page = await visit(await agent.claim(pause.id))
    clock.advance(hours=1)
    await agent.claim(pause.id, takeover=True)
    await expect(page.get_by_role("status")).to_contain_text("This has changed")
    await page.get_by_text("Stop the work").click()
    await press(page, "Stop attempt 1")
    await expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    assert not (await agent.get(pause.id)).stop_requested


async def test_hostile_text_is_treated_as_text(visit, agent):
    action = {"name": HOSTILE, "arguments": {HOSTILE: HOSTILE, "script": "a\r\nb\u200b"}}
    pause = await agent.pause(HOSTILE, action=action, note=HOSTILE, thread=HOSTILE[:99], metadata=action)
    page = await visit(viewport=PHONE)
    for _ in ("the list", "the page"):
        text = await page.locator("main").inner_text()
        assert "<script>document.title='x'</script><img src=x> <U+001B>[2J <U+202E>gnp.exe =SUM(A1)" in text
        assert not {"\x1b", "\u202e", "\u200b"} & set(await page.content())
        assert await page.locator("main script, main img").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        await page.goto(f"{page.url.partition('/inbox')[0]}/inbox/{pause.id}")
    await press(page, "Approve")
    view = await agent.get(pause.id)
    assert (view.answer, view.action) == ({"approved": True}, action)


@pytest.mark.parametrize(
    ("viewport", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")], ids=["phone", "desktop"]
)
async def test_pages_are_accessible(visit, server, agent, person, clock, viewport, scheme):
    lost, held = [await agent.pause("Deploy?", action=DEPLOY, thread="release") for _ in range(2)]
    for view in (lost, held):
        clock.advance(hours=1)
        await person.resume(view.id, {"approved": True, "comment": "Go"})
        await agent.claim(view.id)
    approval = await agent.pause("Deploy?", action=DEPLOY, note="Tag it after.")
    link = await agent.pause("Pay", url="https://pay.example.com/1")
    form = await agent.pause("Your order?", schema=ORDER)
    kinds = [await agent.pause(**request, expires_in="1h") for request in weekend.KINDS.values()]
    page = await visit(viewport=viewport, color_scheme=scheme)
    for path in ("", "/nosuchid", *(f"/{view.id}" for view in (lost, held, approval, link, form, *kinds))):
        await page.goto(f"{server.url}/inbox{path}")
        if path == f"/{form.id}":
            await press(page, "Send answer")
        await page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert await serious_findings(page) == []
        assert await page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


async def test_an_open_page_learns_that_the_agent_has_left(visit, agent, clock):
    page = await visit(await held(agent))
    await expect(page.locator("#question")).to_contain_text("Agent waits 30 minutes")
    await page.get_by_label("Comment").fill("Half a thought")
    clock.advance(minutes=1)
    await expect(page.locator("#agent")).to_contain_text("The agent has stopped waiting", timeout=20_000)
    await expect(page.get_by_label("Comment")).to_have_value("Half a thought")
    assert await serious_findings(page) == []
