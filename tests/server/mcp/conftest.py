import pytest

from pausemesh.adapters.mcp.elicitation import client_name
from pausemesh.core import Caller, Continuations
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import Settings


@pytest.fixture
def server_for(store):
    def build(caller, **settings):
        def caller_of(context):
            return Caller(caller.name, caller.role, client=client_name(context))

        return build_server(Continuations(store), caller_of, Settings(**settings))

    return build


@pytest.fixture
async def server(server_for):
    return await server_for(Caller("local", "host"))


@pytest.fixture
def approver(store):
    return Continuations(store, Caller("ops", "approver", via="cli"))
