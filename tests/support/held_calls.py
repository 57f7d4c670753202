"""Questions as the hook asks them."""

from pausemesh.library.call import GatedCall

YES = {"approved": True}


async def held(agent, command="git push --force", *, waits="30m", action=None, **origin):
    request = GatedCall(
        message="Claude Code wants to run a command.\n\nIt rewrites history that others may have.",
        scope="/home/dana/shop",
        action=action or {"name": "shell", "arguments": {"command": command, "cwd": "/home/dana/shop"}},
        origin={"gate": "hook", "host": "Claude Code", "conversation": "0199-aaaa1111", **origin},
        adopts=False,
    ).request
    return await agent.perform(
        "pause", request | {"gate": request["gate"] | ({"waits": waits} if waits else {})}
    )


async def running(agent, person, *args, **options):
    view = await person.resume((await held(agent, *args, **options)).id, YES)
    return await agent.claim(view.id, lease="1m")
