"""A message that has a context but names no task, while a task of that context is open."""

import pytest
from a2a.utils.errors import InvalidParamsError

from pausemesh.core import Caller, Continuations
from support.a2a import a2a_client, send
from support.http import serving

COLOUR = {"choices": ["green", "blue"]}
DEPLOY = {"action": {"name": "deploy", "arguments": {}}}


@pytest.fixture
async def client(store):
    async with (
        serving(store, doors=["a2a"]) as server,
        a2a_client(server.url, await server.key("bot", "agent")) as opened,
    ):
        yield opened


@pytest.fixture
def bot(store):
    return Continuations(store, Caller("bot"))


@pytest.mark.parametrize(
    ("question", "text"),
    [
        (COLOUR, "green"),
        (COLOUR, " Green. "),
        ({"schema": {"oneOf": [{"const": "Tea"}, {"const": "Coffee"}]}}, "tea"),
        ({"schema": {"type": "integer"}}, "3"),
        ({"schema": {"type": "object"}}, '{"rows": 3}'),
        ({"schema": {"type": "string", "format": "email"}}, "ada@example.com"),
        (DEPLOY, "Yes"),
    ],
)
async def test_answer_without_a_task_id_is_refused(client, bot, question, text):
    view = await bot.pause("Which?", thread="job", **question)
    with pytest.raises(InvalidParamsError, match=f"{view.id}.*taskId"):
        await send(client, text, contextId="job")
    assert [(each.id, each.status) for each in (await bot.list(status="all")).items] == [(view.id, "pending")]


async def test_an_answer_in_a_data_part_is_told_to_name_its_task(client):
    with pytest.raises(InvalidParamsError, match="taskId"):
        await send(client, {"answer": "green"}, contextId="job")


@pytest.mark.parametrize(
    "question", [COLOUR, DEPLOY, {}, {"schema": {}}, {"schema": {"type": "string", "maxLength": 13}}]
)
async def test_a_second_question_in_the_context_is_still_asked(client, bot, question):
    await bot.pause("Which?", thread="job", **question)
    for content in ("Which size?", "Name the size", {"message": "green"}):
        await send(client, content, contextId="job")
    assert len((await bot.list(status="pending", thread="job")).items) == 4


async def test_only_the_callers_open_tasks_of_that_context_count(client, bot, store):
    await bot.pause("Which?", thread="other", **COLOUR)
    await bot.cancel((await bot.pause("Which?", thread="job", **COLOUR)).id)
    await Continuations(store, Caller("stranger")).pause("Which?", thread="job", **COLOUR)
    first = await send(client, "green", contextId="job", messageId="m1")
    await bot.pause("Which?", thread="job", **COLOUR)
    assert (await send(client, "green", contextId="job", messageId="m1"))["id"] == first["id"]
