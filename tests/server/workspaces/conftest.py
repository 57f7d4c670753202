import pytest

from pausemesh.core import Caller
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service
from support import repos


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve() / "root"


@pytest.fixture
def repo(root):
    """One change that is not committed, and one file that is never captured."""
    made = repos.repository(root / "billing", {"app.py": "replicas = 1\n", "README": "Billing\n"})
    repos.write(made, {"app.py": "replicas = 2\n", ".env": "KEY=hunter2\n"})
    return made


@pytest.fixture
async def agent(clock, root):
    async with open_service(load_settings(workspace_roots=[root]), clock=clock) as service:
        yield service


@pytest.fixture
def person(agent):
    return agent.acting_as(Caller("ops", "approver"))


@pytest.fixture
async def approved(agent, person, repo):
    """The id of an approval that was asked about `repo`."""
    view = await agent.pause("Ship this?", action={"name": "ship"}, workspace=repo)
    return (await person.resume(view.id, {"approved": True})).id
