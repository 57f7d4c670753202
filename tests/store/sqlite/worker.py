"""Another process on a store. It reads a line of JSON for each order, and prints one for its results.

An order is `{"open": PATH}`, or `{"calls": [[OPERATION, ARGUMENTS], ...]}`, which are made all at once.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import pausemesh.store.sqlite  # noqa: F401  Loaded early, so that workers reach a new file together.
from pausemesh.core import Continuations, Refusal
from pausemesh.store import open_store


async def attempt(service, operation, given):
    try:
        return (await service.perform(operation, given)).to_json()
    except Refusal as refusal:
        return refusal.to_json()


async def main():
    async with AsyncExitStack() as stack:
        service = None
        while line := sys.stdin.readline():
            order = json.loads(line)
            if "open" in order:
                await stack.aclose()
                service = Continuations(await stack.enter_async_context(open_store(order["open"])))
            results = await asyncio.gather(*(attempt(service, *call) for call in order.get("calls", ())))
            print(json.dumps(results), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
