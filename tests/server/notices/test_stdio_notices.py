from mcp import Client, StdioServerParameters

from support.cli import COMMAND
from support.receivers import SECRET, until


async def test_a_stdio_server_delivers_a_webhook_notice_while_it_lives(home, receiver):
    env = {
        "PAUSEMESH_HOME": str(home),
        "PAUSEMESH_OPEN_BROWSER": "false",
        "PAUSEMESH_WEBHOOK_URL": receiver.url,
        "PAUSEMESH_WEBHOOK_SECRET": SECRET,
    }
    async with Client(StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=env)) as host:
        paused = (await host.call_tool("pause", {"message": "Region?", "ask": False})).structured_content
        await until(lambda: receiver.posts)
    (post,) = receiver.posts
    assert (post.id, post.verified()["data"]["id"]) == (f"{paused['id']}_1", paused["id"])
