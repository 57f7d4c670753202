"""A user's program. check_package.py type-checks and runs it against the installed package."""

import asyncio
from typing import assert_type

from pausemesh.core import Caller, Code, Continuation, Continuations, Event, Page, Refusal, Status
from pausemesh.store import open_store


async def main() -> None:
    async with open_store("memory:") as store:
        agent = Continuations(store)
        person = Continuations(store, Caller("ops", "approver"))

        paused = assert_type(await agent.pause("Deploy?", action={"name": "deploy"}), Continuation)
        assert assert_type(paused.status, Status) == "pending"
        await person.resume(paused.id, {"approved": True})

        claim = assert_type((await agent.claim(paused.id)).claim, str | None)
        assert claim is not None
        assert (await agent.report(paused.id, claim=claim, outcome="done")).work == "done"
        assert len(assert_type(await agent.list(), Page).items) == 1
        assert len(assert_type(await agent.history(paused.id), list[Event])) == 4

        code = None
        try:
            # Pyright reports a needless ignore, so this fails the check if the arguments lose their types.
            await agent.report(paused.id, claim=claim, outcome="fine")  # pyright: ignore[reportArgumentType]
        except Refusal as refusal:
            code = assert_type(refusal.code, Code)
        assert code == "INVALID_REQUEST"


asyncio.run(main())
