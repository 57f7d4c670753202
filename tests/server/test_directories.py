"""Work that was asked for in one project is not taken for another's."""

import json
import subprocess
import sys

from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client

from support.cli import cli, cli_process
from support.mcp import call, command, connect


async def test_pause_from_another_directory_is_marked(home, tmp_path):
    billing, shop = (tmp_path.resolve() / name for name in ("billing", "shop"))
    billing.mkdir(), shop.mkdir()
    asked = cli_process("--json", "pause", "Deploy?", "--action", '{"name": "deploy"}', cwd=billing)
    cli("approve", "--yes", json.loads(asked.stdout)["id"])
    program, *args = command()
    for here in (billing, shop):
        server = StdioServerParameters(
            command=program, args=args, env={"PAUSEMESH_HOME": str(home)}, cwd=here
        )
        async with connect(stdio_client(server, errlog=subprocess.DEVNULL)) as client:
            (row,) = (await call(client, "list", work="unclaimed"))["items"]
            assert row.get("scope") == (str(billing) if here == shop else None)
            item = await call(client, "wait", id=row["id"], seconds=0)
            assert (item["scope"], "Leave it alone" in item["next"]) == (str(billing), here == shop)
            assert (await call(client, "pause", message="Region?"))["scope"] == str(here)
    assert b" billing " in cli_process("list", cwd=shop).stdout


def test_two_scripts_do_not_share_an_approval(tmp_path):
    code = "import pausemesh\n@pausemesh.requires_approval('Go?', wait=0)\ndef deploy(): ...\ndeploy()"
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text(code, encoding="utf-8")
        subprocess.run([sys.executable, tmp_path / name], capture_output=True)
    assert len(json.loads(cli("--json", "list").stdout)["items"]) == 2
