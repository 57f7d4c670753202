import pytest

from pausemesh.core import Caller, Continuations


@pytest.fixture
def where():
    return "memory:"


@pytest.fixture
def stranger(store):
    return Continuations(store, Caller("stranger", "agent"))


@pytest.fixture
def action():
    return {"name": "delete", "arguments": {"path": "build"}}


@pytest.fixture
async def owed(agent, person, action):
    """The id of an approved action that nobody has claimed."""
    paused = await agent.pause("Delete build?", action=action)
    return (await person.resume(paused.id, {"approved": True})).id


@pytest.fixture
async def held(agent, owed):
    return await agent.claim(owed)


@pytest.fixture
def types(person):
    async def of(id):
        return [event.type for event in await person.history(id)]

    return of
