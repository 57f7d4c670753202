"""A program that was written against a release keeps working. The fixture was recorded from 6237e39."""

import json

import httpx
import pytest

from support.http import bearer, serving
from support.released import FILE, breaks, commands, describe, find

RELEASED = json.loads(FILE.read_bytes())


def test_every_name_is_still_there_and_is_called_as_before():
    broken = {path: list(breaks(was, describe(find(path)))) for path, was in RELEASED["names"].items()}
    assert {path: how for path, how in broken.items() if how} == {}


def test_every_command_keeps_its_flags_and_arguments():
    present = commands()
    for name, was in RELEASED["commands"].items():
        now, count = present[name], len(was["arguments"])
        assert set(was["flags"]) <= set(now["flags"]), name
        assert [a >= b for a, b in zip(was["arguments"], now["arguments"], strict=False)] == [True] * count
        assert not any(now["arguments"][count:]), name


def test_every_setting_is_still_read():
    assert set(RELEASED["settings"]) <= set(find("server.settings.Settings").model_fields)


async def test_every_route_is_still_served(store, agent):
    """Those under /v1 are held by the OpenAPI document."""
    id = (await agent.pause("Which region?")).id
    async with serving(store) as server:
        headers = bearer(await server.key("bot", "agent"))
        async with httpx.AsyncClient(base_url=server.url, headers=headers, trust_env=False) as http:
            for method, path in map(str.split, RELEASED["routes"]):
                assert (await http.request(method, path.format(id=id))).status_code not in (404, 405), path


def before(a, b=1, *, c=None): ...
def wider(a, b=1, d=2, *, e=None, c=None): ...
def reordered(a, d=2, b=1, *, c=None): ...
def demanding(a, b=1, *, c=None, e): ...
def other_default(a, b=2, *, c=None): ...
async def awaited(a, b=1, *, c=None): ...


@pytest.mark.parametrize("now", [wider, reordered, demanding, other_default, awaited])
def test_a_breaking_signature_is_told_from_a_wider_one(now):
    assert bool(list(breaks(describe(before), describe(now)))) == (now is not wider)
