"""A user's program. check_package.py type-checks and runs it against the installed package."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, assert_type

from pydantic import BaseModel

import pausemesh
from pausemesh.core import Caller, Code, Continuation, Continuations, Event, Page, Refusal, Status
from pausemesh.store import open_store

T = TypeVar("T")


async def main() -> None:
    async with open_store("memory:") as store:
        agent = Continuations(store)
        person = Continuations(store, Caller("ops", "approver"))

        paused = assert_type(await agent.pause("Deploy?", action={"name": "deploy"}), Continuation)
        assert assert_type(paused.status, Status) == "pending"
        await person.resume(paused.id, {"approved": True})

        claim = assert_type((await agent.claim(paused.id)).claim, str)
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


class Address(BaseModel):
    city: str


@pausemesh.requires_approval("Refund {amount} on {order}?", key="refund:{order}", wait=0)
def refund(order: str, amount: int = 5) -> str:
    return f"{order}: {amount}"


@pausemesh.requires_approval("Count {order}?", when=lambda: False)
async def count(order: str) -> int:
    return len(order)


def blocking() -> None:
    person = pausemesh.Caller("ops", "approver")
    with pausemesh.connect() as mesh, pausemesh.connect(caller=person) as ops:
        assert_type(mesh, pausemesh.Connection)

        def answered(answer: object, call: Callable[[], T]) -> T:
            try:
                call()
            except pausemesh.Refusal as refusal:
                if refusal.continuation is None:
                    raise
                ops.resume(refusal.continuation.id, answer)
            return call()

        address = answered({"city": "Oslo"}, lambda: mesh.ask("Ship to?", schema=Address, key="to", wait=0))
        assert assert_type(address, Address).city == "Oslo"
        region = answered("eu", lambda: mesh.ask("Region?", choices=["eu", "us"], key="region", wait=0))
        assert assert_type(region, str) == "eu"
        assert assert_type(answered({"approved": True}, lambda: refund("A1")), str) == "A1: 5"
        with suppress(TypeError):
            refund(amount=5)  # pyright: ignore[reportCallIssue]

        paused = assert_type(mesh.pause("Deploy?", action={"name": "deploy"}), pausemesh.Continuation)
        ops.resume(paused.id, {"approved": True})
        assert assert_type(mesh.claim(paused.id).claim, str)


async def not_blocking() -> None:
    async with pausemesh.connect_async() as mesh:
        assert assert_type(await mesh.ask("Ship to?", schema=Address, key="to"), Address).city == "Oslo"
        assert assert_type(await mesh.ask("Region?", choices=["eu", "us"], key="region"), str) == "eu"
    assert assert_type(await count("A1"), int) == 2


asyncio.run(main())
blocking()
asyncio.run(not_blocking())
