"""A path that begins with `~` and the name of no user is refused in a line, wherever it is given."""

import sys

import pytest

from pausemesh.core import Continuations, Refusal
from pausemesh.store import open_store
from pausemesh.store.pool import open_pool
from support.cli import cli

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows guesses a home for any name")

PATH = "~no-such-user/file"


@pytest.mark.parametrize(
    "args",
    [
        ["pause", "Which?", "--metadata", f"@{PATH}"],
        ["list", "--store", PATH],
        ["install", "cursor", "--print", "--config", PATH],
    ],
)
def test_the_flag_is_named(args):
    assert args[-2] in cli(*args, exits=2).stderr


def test_the_home_setting_is_named():
    assert "PAUSEMESH_HOME" in cli("list", exits=2, env={"PAUSEMESH_HOME": PATH}).stderr


@pytest.mark.anyio
async def test_unknown_home_is_refused_as_store_or_pool():
    with pytest.raises(Refusal, match="is not a store"):
        async with open_store(PATH):
            pass
    async with open_store("memory:") as store:
        with pytest.raises(Refusal, match="is not a snapshot pool"):
            async with open_pool(PATH, Continuations(store)):
                pass
