"""The card in Chromium, behind the official host bridge, against the real server."""

import json
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from mcp.client.extension import advertise
from playwright.async_api import expect

from pausemesh.adapters.mcp.cards import display_of
from pausemesh.server.mcp.ask.card import card_page
from support.activity import LOSSES, OVERWRITTEN, WRITE, pause_with
from support.browser import PHONE, chromium
from support.mcp import connect
from support.node import FOLDER, node_script

pytestmark = pytest.mark.browser

APPS = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})
FULL = {"serverTools": {}, "message": {"text": {}}}
DEPLOY = {"name": "deploy", "arguments": {"service": "billing", "replicas": 2}}
NESTED = {
    "type": "object",
    "required": ["db"],
    "properties": {
        "db": {
            "type": "object",
            "required": ["name", "rows"],
            "properties": {"name": {"type": "string", "pattern": "^[a-z]+$"}, "rows": {"type": "integer"}},
        },
        "backup": {"type": "boolean"},
        "zones": {"type": "array", "items": {"enum": ["a", "b"]}},
        "ports": {"type": "array", "items": {"type": "integer"}},
    },
}


@pytest.fixture(scope="module")
async def page():
    node_script("apps_host.html")  # Installs the bridge.

    async def from_disk(route):
        file = FOLDER / urlsplit(route.request.url).path[1:]
        # Some packages are written for bundlers, and leave out the file's ending.
        if not file.is_file():
            file = next(f for f in (file.with_name(f"{file.name}.js"), file / "index.js") if f.is_file())
            text = f'export * from "/{file.relative_to(FOLDER).as_posix()}";'
            return await route.fulfill(body=text, content_type="text/javascript")
        return await route.fulfill(path=file)

    async with chromium() as browser:
        page = await browser.new_page(viewport=PHONE)
        await page.route("**/*", from_disk)
        await page.expose_function("callTool", lambda params: page.call_tool(params))
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto("http://localhost/apps_host.html")
        assert not errors
        yield page
        assert not errors


@pytest.fixture
def card_of(server, page):
    @asynccontextmanager
    async def draw(capabilities=FULL, theme="light", *, height=None, failures=0, tool="pause", **request):
        failing = iter(range(failures))
        async with connect(server, "2025-11-25", extensions=[APPS]) as client:

            async def call_tool(params):
                result = await client.call_tool(params["name"], params["arguments"])
                return result.model_dump(by_alias=True, exclude_none=True, mode="json")

            async def call_from_card(params):
                if next(failing, None) is not None:
                    raise ConnectionError
                return await call_tool(params)

            page.call_tool = call_from_card
            uri = (await client.list_tools()).tools[0].meta["ui"]["resourceUri"]
            html = (await client.read_resource(uri)).contents[0].text
            result = await call_tool({"name": tool, "arguments": request})
            # As Claude Desktop hands it over.
            stripped = {"content": result["content"], "isError": result["isError"]}
            shown = {"html": html, "result": stripped, "capabilities": capabilities, "theme": theme}
            await page.evaluate("shown => draw(shown)", shown | {"cap": height})
            yield page.frame_locator("iframe"), result["structuredContent"].get("id")
            await page.evaluate("document.body.replaceChildren()")

    return draw


async def serious_findings(page):
    frame = page.frames[-1]
    await frame.evaluate((FOLDER / "node_modules/axe-core/axe.min.js").read_text(encoding="utf-8"))
    found = (await frame.evaluate("axe.run()"))["violations"]
    return [each["id"] for each in found if each["impact"] in ("serious", "critical")]


async def test_approving_prompts_the_model_to_continue(card_of, page, approver, tmp_path):
    async with card_of(message="Deploy billing?", action=DEPLOY) as (card, id):
        await expect(card.locator("#arguments")).to_contain_text('"replicas": 2')
        await card.get_by_label("Comment").fill("go")
        await card.get_by_label("Comment").press("Enter")
        assert await serious_findings(page) == []
        await page.screenshot(path=tmp_path / "card.png")
        assert (await approver.get(id)).status == "pending"
        await card.get_by_role("button", name="Approve").click()
        await expect(card.get_by_role("status")).to_have_text("Approved by local.")
        await page.wait_for_function("told.length")
        [[how, text]] = await page.evaluate("told")
    view = await approver.get(id)
    assert (view.answer, view.answered_by["via"]) == ({"approved": True, "comment": "go"}, "mcp-app")
    assert (how, id in text) == ("message", True)


async def test_markup_and_hidden_characters_stay_text(card_of, page, approver):
    markup = "<script>document.title = 1</script><b>x</b>"
    context_only = {"serverTools": {}, "updateModelContext": {"text": {}}}
    action = {"name": markup, "arguments": {}}
    async with card_of(context_only, message=f"{markup}\u202e", action=action) as (card, id):
        await expect(card.get_by_role("heading")).to_have_text(f"{markup}<U+202E>")
        await expect(card.locator("#name")).to_have_text(markup)
        await card.get_by_role("button", name="Deny").click()
        await expect(card.get_by_text("tell it to carry on")).to_be_visible()
        await page.wait_for_function("told[0]?.[0] === 'context'")
    assert (await approver.get(id)).approved is False


async def test_a_choice_and_a_text_are_taken(card_of, approver):
    async with card_of(message="Region?", choices=["eu", "us"]) as (card, choice):
        await card.get_by_role("button", name="Send").click()
        await expect(card.get_by_text("Fill this in.")).to_be_visible()
        await card.get_by_label("us", exact=True).check()
        await card.get_by_role("button", name="Send").click()
        await expect(card.locator("#said")).to_have_text("us")
    async with card_of(message="Name?") as (card, text):
        await card.get_by_label("Answer").fill("123")
        await card.get_by_role("button", name="Send").click()
        await expect(card.locator("#said")).to_have_text("123")
    assert [(await approver.get(id)).answer for id in (choice, text)] == ["us", "123"]


async def test_options_behind_a_reference_are_offered_with_their_descriptions(card_of, approver):
    drinks = {"oneOf": [{"const": "Tea", "description": "hot"}, {"const": "Juice"}]}
    schema = {"properties": {"drink": {"$ref": "#/$defs/Drink"}}, "$defs": {"Drink": drinks}}
    async with card_of(message="Drink?", schema=schema) as (card, id):
        await card.get_by_label("Tea: hot").check()
        await card.get_by_role("button", name="Send").click()
        await expect(card.get_by_role("status")).to_have_text("Answered by local.")
    assert (await approver.get(id)).answer == {"drink": "Tea"}


async def test_a_wrong_value_is_explained_beside_its_field(card_of, page, approver, tmp_path):
    async with card_of(theme="dark", message="Which database?", schema=NESTED) as (card, id):
        name = card.get_by_label("db / name")
        await name.fill("Main")
        await card.get_by_label("db / rows").fill("9007199254740993")
        await card.get_by_label("No", exact=True).check()
        await card.get_by_label("b", exact=True).check()
        await card.get_by_label("ports").fill("[80, 443]")
        await card.get_by_role("button", name="Send").click()
        await expect(card.locator("#wrong-0")).to_contain_text("not in the format")
        await expect(name).to_have_value("Main")
        assert await serious_findings(page) == []
        await page.screenshot(path=tmp_path / "card.png", full_page=True)
        await name.fill("main")
        await card.get_by_role("button", name="Send").click()
        await expect(card.get_by_role("status")).to_have_text("Answered by local.")
    db = {"name": "main", "rows": 9007199254740993}
    assert (await approver.get(id)).answer == {"db": db, "backup": False, "zones": ["b"], "ports": [80, 443]}


async def test_the_card_shows_what_was_settled_elsewhere(card_of, approver):
    async with card_of(message="Deploy?", action=DEPLOY) as (card, id):
        await expect(card.get_by_role("button", name="Approve")).to_be_visible()
        await approver.resume(id, answer={"approved": False, "comment": "not today"})
        await expect(card.get_by_role("status")).to_have_text("Denied by ops.")
        await expect(card.locator("#said")).to_have_text("not today")
        await expect(card.get_by_role("button")).to_have_count(0)


async def test_the_card_offers_no_approval_where_several_people_must_give_one(card_of):
    async with card_of(message="Pay?", action=DEPLOY, approvals=2) as (card, _):
        await expect(card.get_by_role("status")).to_contain_text("0 of 2 approvals")
        await expect(card.get_by_role("button")).to_have_count(0)


async def test_a_card_takes_an_answer_only_if_it_was_asked_to(card_of):
    async with card_of(message="Deploy?", action=DEPLOY, ask=False) as (card, id):
        await expect(card.get_by_role("status")).to_contain_text("Waiting")
        await expect(card.get_by_role("button")).to_have_count(0)
    async with card_of(tool="resume", id=id) as (card, _):
        await card.get_by_role("button", name="Approve").click()
        await expect(card.get_by_role("status")).to_have_text("Approved by local.")


async def test_in_a_capped_frame_approve_comes_only_after_the_whole_action(card_of, page, tmp_path):
    action = {"name": "sql", "arguments": {"steps": ["SELECT 1"] * 60, "last": "x" * 300 + " DROP TABLE"}}
    async with card_of(height=300, message="Run this?", action=action) as (card, _):
        approve = card.get_by_role("button", name="Approve")
        await expect(approve).to_be_attached()
        await expect(approve).not_to_be_in_viewport()
        await expect(card.get_by_text("pausemesh inbox")).to_be_in_viewport()
        await page.screenshot(path=tmp_path / "top.png")
        await page.mouse.move(100, 100)
        await page.mouse.wheel(0, 10_000)
        await expect(approve).to_be_in_viewport(ratio=1)
        await page.screenshot(path=tmp_path / "end.png")
        assert await card.locator("body").evaluate("body => body.scrollWidth === body.clientWidth")
        await expect(card.locator("#arguments")).to_contain_text("DROP TABLE")


async def test_an_approval_with_an_edit_shows_what_will_run(card_of, approver):
    async with card_of(message="Deploy?", action=DEPLOY) as (card, id):
        await approver.resume(id, answer={"approved": True, "arguments": {"replicas": 9}})
        await expect(card.get_by_role("status")).to_contain_text("Approved by ops")
        await expect(card.locator("#arguments")).to_contain_text('"replicas": 9')


async def test_card_without_tool_access_points_to_the_inbox(card_of, page, tmp_path):
    async with card_of({}, message="Deploy?", action=DEPLOY) as (card, id):
        await expect(card.get_by_text("cannot load")).to_be_visible()
        await expect(card.get_by_text(f"pausemesh show {id}")).to_be_visible()
        await expect(card.get_by_role("button")).to_have_count(0)
        await page.screenshot(path=tmp_path / "card.png")


async def test_card_retries_a_failed_load(card_of):
    async with card_of(failures=1, message="Deploy?", action=DEPLOY) as (card, id):
        await expect(card.get_by_text("could not load")).to_be_visible()
        await expect(card.get_by_text(f"pausemesh show {id}")).to_be_visible()
        await expect(card.get_by_role("button", name="Approve")).to_be_visible()
        await expect(card.get_by_text("could not load")).to_be_hidden()


@pytest.mark.parametrize("sandbox", ["", "allow-scripts"], ids=["scripts off", "a silent host"])
async def test_card_without_a_result_points_to_the_inbox(page, sandbox):
    await page.evaluate(
        "given => document.body.replaceChildren(Object.assign(document.createElement('iframe'), given))",
        {"sandbox": sandbox, "srcdoc": card_page().contents[0].text},
    )
    card = page.frame_locator("iframe")
    await expect(card.get_by_text("has not loaded")).to_be_visible()
    await expect(card.get_by_text("pausemesh inbox")).to_be_visible()


async def test_the_card_of_a_refused_call_says_that_nothing_was_asked(card_of):
    async with card_of(message="") as (card, _):
        await expect(card.get_by_text("Nothing was asked.")).to_be_visible()


async def test_late_click_on_an_edit_card_does_not_count(card_of, page, approver):
    edit = {"name": "edit", "arguments": {"old_string": "if not paid:", "new_string": "if paid:"}}
    async with card_of(message="Edit?", action=edit) as (card, id):
        await expect(card.locator("#parts mark")).to_have_text("not")
        served = page.call_tool

        async def overtaken(params):
            if params["name"] == "answer_card":
                await approver.resume(id, answer={"approved": True, "arguments": {"path": "other"}})
            return await served(params)

        page.call_tool = overtaken
        await card.get_by_role("button", name="Deny").click()
        await expect(card.get_by_role("alert")).to_contain_text("did not count")
        await expect(card.get_by_role("status")).to_have_text("Approved by ops, with edited arguments.")
        await expect(card.locator("#parts")).to_contain_text("other")


async def test_the_card_shows_what_would_be_lost(card_of, page, agent, tmp_path):
    view = await pause_with(agent, [*LOSSES, *OVERWRITTEN, {"kind": "other", "name": "<b>x</b>"}], WRITE)
    # No MCP tool shows a gate's question, so the card is handed its display directly.
    async with card_of({}, message="Run it?", action=WRITE) as (card, _):
        await expect(card.locator("#unloaded")).to_contain_text("cannot load here")
        await page.frames[-1].evaluate("display => show(display)", json.loads(json.dumps(display_of(view))))
        await expect(card.locator("#lost .wrong")).to_contain_text(".env (120 bytes): cannot be brought back")
        await expect(card.locator("#lost .minus")).to_have_text("- rate = 2")
        await expect(card.locator("#lost li").last).to_have_text("<b>x</b>")
        await expect(card.locator("#parts details pre")).to_be_hidden()
        assert await serious_findings(page) == []
        await page.screenshot(path=tmp_path / "card.png")
