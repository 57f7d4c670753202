"""The OpenAPI document, through the tools that a TypeScript user runs on it."""

import json
import shutil

import anyio
import pytest

from support.node import FOLDER, node_with_packages
from support.rest import rest

pytestmark = pytest.mark.slow

PACKAGES = FOLDER / "node_modules"


async def test_documented_calls_compile_and_run_with_generated_types(store, tmp_path):
    async def node(*args):
        done = await anyio.run_process([node_with_packages(FOLDER), *args], cwd=tmp_path, check=False)
        assert done.returncode == 0, (done.stdout + done.stderr).decode("utf-8")
        return done.stdout

    shutil.copy(FOLDER / "rest_client.mts", tmp_path)
    await node("--version")  # This installs the packages.
    for name in ("openapi-fetch", "openapi-typescript-helpers"):
        shutil.copytree(PACKAGES / name, tmp_path / "node_modules" / name)
    async with rest(store) as api:
        (tmp_path / "openapi.json").write_bytes((await api.nobody.get("/openapi.json")).content)
        await node(PACKAGES / "openapi-typescript/bin/cli.js", "openapi.json", "-o", "pausemesh.ts")
        options = ("--strict", "--module", "nodenext", "--target", "es2022", "--skipLibCheck")
        await node(PACKAGES / "typescript/bin/tsc", *options, "rest_client.mts")
        keys = [await api.server.key(role, role) for role in ("agent", "approver")]
        said = await node("rest_client.mjs", api.server.url, *keys)
    assert json.loads(said) == {
        "approved": True,
        "work": "done",
        "again": "ALREADY_CLAIMED",
        "events": ["paused", "resumed", "claimed", "done"],
    }
