"""Answers and edits as a browser without JavaScript sends them."""

import html
import re

import httpx
import pytest

from support.http import serving
from support.inbox import hidden_fields, sign_in

DECIMAL = {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]}
ADDRESS = {
    "type": "object",
    "required": ["street", "city"],
    "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
}


class Tab:
    """Each submission carries the hidden fields of the page before it."""

    def __init__(self, client, agent):
        self._client, self._agent = client, agent

    async def ask(self, **question):
        self._id = (await self._agent.pause("Which?", **question)).id
        self.html = (await self._client.get(f"/inbox/{self._id}")).text

    async def send(self, typed, **button):
        data = hidden_fields(self.html) | typed | button
        self.html = (await self._client.post(f"/inbox/{self._id}", data=data)).text
        return (await self._agent.get(self._id)).answer

    @property
    def errors(self):
        return {name: html.unescape(said) for name, said in re.findall(r'id="(\S+)-error">(.*?)<', self.html)}


@pytest.fixture
async def tab(store, agent):
    async with (
        serving(store, doors=["inbox"]) as server,
        httpx.AsyncClient(base_url=server.url, follow_redirects=True, trust_env=False) as client,
    ):
        await sign_in(client, server, "dana")
        yield Tab(client, agent)


def call(**arguments):
    return {"name": "call", "arguments": arguments}


async def test_a_half_filled_optional_group_names_what_is_missing(tab):
    await tab.ask(schema={"properties": {"shipping": {"anyOf": [ADDRESS, {"type": "null"}]}}})
    assert await tab.send({"f.0.0": "High Street"}, do="answer") is None
    assert tab.errors == {"f.0.1": "Fill this in. To leave out shipping, undo what you entered there."}


async def test_a_row_that_shows_only_defaults_is_sent(tab):
    await tab.ask(
        schema={"type": "array", "items": {"properties": {"count": {"type": "integer", "default": 1}}}}
    )
    assert await tab.send({"f.0.0": "1"}, do="answer") == [{"count": 1}]


async def test_a_defaults_untouched_row_keeps_its_exact_value(tab):
    await tab.ask(schema={"type": "array", "items": {"type": "number"}, "default": [1.234, 5]})
    await tab.send({"f.0": "1.234", "f.1": "5"}, remove="f.1")
    assert await tab.send({"f.0": "1.234"}, do="answer") == [1.234]


async def test_unticked_defaults_stay_unticked_after_an_error(tab):
    tags = {"type": "array", "uniqueItems": True, "minItems": 1, "items": {"enum": ["a", "b"]}}
    await tab.ask(schema=tags | {"default": ["a"]})
    await tab.send({}, do="answer")
    assert (tab.errors, " checked" in tab.html) == ({"f": "It must have at least 1 item."}, False)


async def test_enter_after_a_one_line_value_is_no_edit(tab):
    await tab.ask(action=call(path="a.txt"))
    assert await tab.send({"a.0": "a.txt\r\n"}, do="approve") == {"approved": True}


async def test_a_line_break_inside_a_one_line_value_is_confirmed(tab):
    await tab.ask(action=call(body="Hello"))
    assert await tab.send({"a.0": "Hello\r\nAnn"}, do="approve-edited") is None
    assert "now has a line break" in tab.errors["a.0"]
    assert (await tab.send({"a.0": "Hello\r\nAnn"}, do="approve-edited"))["arguments"] == {
        "body": "Hello\nAnn"
    }


async def test_an_edited_decimal_stays_a_decimal(tab):
    await tab.ask(action=call(amount="5.00"), arguments_schema={"properties": {"amount": DECIMAL}})
    for typed, error in (("many", "Give a number, such as 3 or 2.5."), ("-1", "It must be at least 0.")):
        await tab.send({"a.0": typed}, do="approve-edited")
        assert tab.errors == {"a.0": error}
    assert (await tab.send({"a.0": "12,50"}, do="approve-edited"))["arguments"] == {"amount": "12.50"}


async def test_an_unreadable_edit_is_not_lost_to_json(tab):
    await tab.ask(action=call(retries=2))
    assert await tab.send({"a.0": "many"}, redraw="json") is None
    assert (list(tab.errors), "many</textarea>" in tab.html) == (["a.0"], True)


async def test_a_form_that_is_only_redrawn_decides_nothing(tab):
    await tab.ask(action=call(retries=2))
    assert await tab.send({}, redraw="same", do="approve") is None


@pytest.mark.parametrize(
    ("typed", "errors"),
    [
        ({"a.0": '"ls -l"'}, {"a.0": "It must be a list, in [ and ]."}),
        ({"a.0": '["ls", 1]'}, {"a.0": "item 2: it must be text."}),
        ({"arguments": '{"argv": "ls"}'}, {"arguments": "argv: it must be a list, in [ and ]."}),
    ],
)
async def test_an_edit_of_the_wrong_shape_is_explained(tab, typed, errors):
    schema = {"properties": {"argv": {"type": "array", "items": {"type": "string"}}}}
    await tab.ask(action=call(argv=["ls"]), arguments_schema=schema)
    await tab.send(typed, do="approve-edited")
    assert tab.errors == errors
