"""Forms in Chromium: what arrives is what was last on the screen."""

import random
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from support.browser import chromium
from support.http import serving
from support.inbox import sign_in

pytestmark = pytest.mark.browser

ZONE = "Europe/Berlin"
MOMENT = {"type": "string", "format": "date-time"}
RUN = {"name": "run", "arguments": {"command": "ls -l", "retries": 2}}

# For each kind of field: its schema, and what may be typed into it with the value that this means.
KINDS = {
    "text": ({"type": "string"}, {each: each for each in ("Ann", '"é" <b> & c', "12", "a\nb")}),
    "decimal": (
        {"anyOf": [{"type": "number"}, {"type": "string"}]},
        {"12,50": 12.5, "-3": -3, "1 000": 1000},
    ),
    "moment": (
        MOMENT,
        {
            each: datetime.fromisoformat(each).replace(tzinfo=ZoneInfo(ZONE)).isoformat()
            for each in ("2027-07-14T09:30", "2027-01-14T09:30", "2027-03-28T03:00", "2027-10-31T01:59")
        },
    ),
    "choice": ({"enum": list("abcdefgh")}, {each: each for each in "adh"}),
}


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def ask(browser, store, agent):
    """Asks a question, and returns its page with a function that reads its answer."""
    contexts, errors = [], []
    async with serving(store, doors=["inbox"]) as server:

        async def ask(*, scripts=True, **question):
            pause = await agent.pause("Which?", **question)
            contexts.append(await browser.new_context(timezone_id=ZONE, java_script_enabled=scripts))
            page = await contexts[-1].new_page()
            page.on("pageerror", errors.append)
            await sign_in(page, server, "dana")
            await page.goto(f"{server.url}/inbox/{pause.id}")

            async def answer():
                return (await agent.get(pause.id)).answer

            return page, answer

        yield ask
        for context in contexts:
            await context.close()
    assert errors == []


async def press(page, selector):
    async with page.expect_navigation():
        await page.locator(selector).dispatch_event("click")


async def reload(page):
    await page.reload()
    await page.wait_for_selector("#decide:not([inert])", state="attached")


async def leave_and_return(page, *, by_back=False):
    address = page.url.partition("#")[0]
    await page.goto(address.rpartition("/")[0])
    await (page.go_back() if by_back else page.goto(address))
    await page.wait_for_selector("#decide:not([inert])", state="attached")


@dataclass
class Part:
    """What a person believes to be in one part of a form."""

    kind: str
    parts: list = field(default_factory=list)
    row: "Part | None" = None
    typed: str = ""

    def blank(self):
        return Part(
            self.kind, [self.row.blank()] if self.row else [each.blank() for each in self.parts], self.row
        )

    def walk(self, *kinds):
        yield from [self] if self.kind in kinds else []
        for each in self.parts:
            yield from each.walk(*kinds)

    def schema(self):
        if self.kind == "list":
            return {"type": "array", "items": self.row.schema()}
        if self.kind == "group":
            properties = {f"p{at}": each.schema() for at, each in enumerate(self.parts)}
            return {"type": "object", "properties": properties, "required": list(properties)}
        return KINDS[self.kind][0]

    def value(self):
        inner = [each.value() for each in self.parts]
        if self.kind == "group":
            return {f"p{at}": each for at, each in enumerate(inner)}
        return inner if self.kind == "list" else KINDS[self.kind][1][self.typed]


def generated_form(rng):
    def leaves(count):
        return [Part(kind) for kind in rng.sample(list(KINDS), count)]

    inner = [Part("list", row=leaves(1)[0])] * rng.randint(0, 1)
    rows = [Part("group", [Part("moment"), *leaves(1), *inner]), leaves(1)[0]]
    parts = [Part("decimal"), *leaves(1), *(Part("list", row=row) for row in rows)]
    return Part("group", rng.sample(parts, len(parts))).blank()


FIELDS = "#answer :is(textarea, select, input):not([type=hidden], [name$='.zone'])"
ON_SCREEN = (
    "all => all.map((each) => each.selectedOptions ? each.value && each.selectedOptions[0].text : each.value)"
)


async def type_into(page, form, part, text):
    at = next(at for at, each in enumerate(form.walk(*KINDS)) if each is part)
    control, part.typed = page.locator(FIELDS).nth(at), text
    await (control.select_option(label=text) if part.kind == "choice" else control.fill(text))


def buttons(part):
    """The list and the row of each Remove, and the list of each Add, in the order of the page."""
    for at, each in enumerate(part.parts):
        yield from buttons(each)
        yield from [(part, at)] if part.row else []
    yield from [(part, None)] if part.row else []


async def take_step(step, page, form, rng):
    if step in ("add", "remove"):
        found = [(rows, at) for rows, at in buttons(form) if (at is None) == (step == "add")]
        rows, at = found[number := rng.randrange(len(found))]
        await press(page, f"button[name={step}] >> nth={number}")
        rows.parts.append(rows.row.blank()) if at is None else rows.parts.pop(at)
    elif step == "error":
        part = next(each for each in form.parts if each.kind == "decimal")
        await type_into(page, form, part, "many")
        await press(page, "#send")
        await expect(page.get_by_role("alert")).to_contain_text("Nothing was sent")
    elif step == "reload":
        await reload(page)
    else:
        await leave_and_return(page, by_back=step == "back")


@pytest.mark.parametrize("seed", range(2))
async def test_what_arrives_is_what_was_last_on_the_screen(ask, seed):
    rng = random.Random(seed)
    form = generated_form(rng)
    page, answer = await ask(schema=form.schema())
    steps = ["add", "add", "remove", "remove", "error", "reload", "back", "return"]
    for step in rng.sample(steps, len(steps)):
        for part in rng.sample(list(form.walk(*KINDS)), 2):
            await type_into(page, form, part, rng.choice(list(KINDS[part.kind][1])))
        await take_step(step, page, form, rng)
        shown = await page.locator(FIELDS).evaluate_all(ON_SCREEN)
        assert shown == [each.typed for each in form.walk(*KINDS)], step
    for part in form.walk(*KINDS):
        if part.typed not in KINDS[part.kind][1]:
            await type_into(page, form, part, rng.choice(list(KINDS[part.kind][1])))
    offsets = await page.locator("[name$='.zone']").evaluate_all(ON_SCREEN)
    assert offsets == [f"UTC{each.value()[-6:]}" for each in form.walk("moment")]
    await press(page, "#send")
    assert await answer() == form.value()


async def test_an_offset_that_was_chosen_stays(ask):
    page, answer = await ask(schema={"type": "array", "items": MOMENT})
    await page.get_by_label("offset").select_option("-05:00")
    await press(page, "[name=add]")
    await reload(page)
    await page.get_by_label("Your answer 1", exact=True).fill("2027-07-14T09:30")
    await press(page, "#send")
    assert await answer() == ["2027-07-14T09:30:00-05:00"]


@pytest.mark.parametrize(("given", "sent"), [("+01:00", "+02:00"), ("Z", "+00:00"), ("+02:20", "+02:20")])
async def test_a_defaults_offset_follows_the_day_only_if_it_is_local(ask, given, sent):
    page, answer = await ask(schema=MOMENT | {"default": f"2027-01-14T09:30:00{given}"})
    await page.get_by_label("Your answer").fill("2027-07-14T09:30")
    await press(page, "#send")
    assert await answer() == f"2027-07-14T09:30:00{sent}"


async def test_enter_adds_nothing_to_a_one_line_edit(ask):
    page, answer = await ask(action=RUN)
    await page.get_by_text("Edit the arguments").click()
    await page.get_by_label("command").fill("ls -a")
    for key in ("Enter", "ArrowLeft", "Enter"):
        await page.keyboard.press(key)
    await press(page, "#approve")
    assert (await answer())["arguments"]["command"] == "ls -a"


@pytest.mark.parametrize("scripts", [True, False])
async def test_an_edit_comes_along_into_json(ask, scripts):
    page, answer = await ask(action=RUN, scripts=scripts)
    await page.get_by_text("Edit the arguments").click()
    await page.get_by_label("retries").fill("5")
    await page.get_by_label("Comment").fill("More")
    async with page.expect_navigation():
        await page.get_by_role("button", name="edit them as JSON").click()
    if scripts:
        await leave_and_return(page)
    await expect(page.get_by_label("Arguments, as JSON")).to_be_visible()
    async with page.expect_navigation():
        await page.get_by_role("button", name="Approve with edits").first.click()
    assert await answer() == {
        "approved": True,
        "comment": "More",
        "arguments": RUN["arguments"] | {"retries": 5},
    }


async def test_a_draft_that_cannot_be_drawn_says_so_and_is_kept(ask):
    page, answer = await ask(schema={"type": "array", "items": {"type": "string"}})
    await press(page, "[name=add]")
    await page.get_by_label("Your answer 2", exact=True).fill("kept")
    await page.route(
        "**/inbox/*", lambda route: route.abort() if route.request.method == "POST" else route.fallback()
    )
    await reload(page)
    await expect(page.get_by_role("alert")).to_contain_text("Reload to try again")
    await page.unroute_all()
    await reload(page)
    await press(page, "#send")
    assert await answer() == ["kept"]
