"""One contender in a process of its own. It takes an order a line, and replies with a line.

A contender's module has `start` and `answerer`. They yield `pause`, `resume`, `get` and `wait` in the shape
of `Continuations`, so that cycles.py's loop drives them all. One marked `blocking` gets a thread a caller.
One with a decorator has `approved_call` and `recorded` instead.
"""

import asyncio
import importlib
import json
import os
import random
import sys
import threading
import time
import traceback
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pause:
    id: str
    token: str | None = None
    answer: str | None = None


class Timed:
    """A service that notes how long each cycle takes, from its pause to its read."""

    def __init__(self, service):
        self.service, self.resume, self.began, self.times = service, service.resume, {}, []

    async def pause(self, question):
        began = time.perf_counter()
        pause = await self.service.pause(question)
        self.began[pause.id] = began
        return pause

    async def get(self, id):
        found = await self.service.get(id)
        self.times.append(1000 * (time.perf_counter() - self.began.pop(id)))
        return found


async def together(service, calls):
    """Start all the calls at once, and return their results."""
    if not getattr(service, "blocking", False):
        return await asyncio.gather(*calls)
    gate, loop = threading.Barrier(len(calls)), asyncio.get_running_loop()

    def run(call):
        gate.wait()
        return asyncio.run(call)

    with ThreadPoolExecutor(len(calls)) as threads:
        return await asyncio.gather(*(loop.run_in_executor(threads, run, call) for call in calls))


class Orders:
    def __init__(self, service):
        self.service, self.orders = service, []

    async def cycles(self, callers, seconds):
        # Not at the top: it imports PauseMesh, which would count towards a peer's memory.
        from cycles import rate

        timed, began = Timed(self.service), time.perf_counter()
        if getattr(self.service, "blocking", False):
            await together(self.service, [rate(timed, 1, seconds) for _ in range(callers)])
        else:
            await rate(timed, callers, seconds)
        return len(timed.times) / (time.perf_counter() - began), timed.times

    async def calls(self, seconds):
        """Ask, approve, run and record, each time for a new order."""
        times, began = [], time.perf_counter()
        while (now := time.perf_counter()) - began < seconds:
            self.orders.append(order := uuid.uuid4().hex)
            assert self.service.approved_call(order, 500) == f"refunded {order}"
            times.append(1000 * (time.perf_counter() - now))
        return len(times) / (now - began), times

    async def audit(self):
        """Every call ran once, and the store says that it was approved and is done."""
        assert self.service.ran == self.orders
        assert sorted(self.service.recorded()) == sorted(self.orders)
        return len(self.orders)

    async def hold(self, question, count):
        """Pause, and leave a wait open on each."""

        async def wait(id):
            answered = await self.service.wait(id, 45)
            return 1000 * (time.perf_counter() - float(answered.answer.removeprefix("at ")))

        pauses = [await self.service.pause(question) for _ in range(count)]
        self.waits = asyncio.ensure_future(together(self.service, [wait(pause.id) for pause in pauses]))
        return [(pause.id, pause.token) for pause in pauses]

    async def answer(self, pauses):
        # Long enough for the waiter to fall asleep, and uneven, so as not to keep step with a poll.
        await asyncio.sleep(random.uniform(0.03, 0.05))
        for id, token in pauses:
            await self.service.resume(id, f"at {time.perf_counter()}", token=token)

    async def woken(self):
        return await self.waits

    async def race(self, question, count):
        pause = await self.service.pause(question)
        await asyncio.sleep(0.2)

        async def racer(answer):
            try:
                return await self.service.resume(pause.id, answer, token=pause.token)
            except Exception as error:
                return error

        results = await together(self.service, [racer(f"answer {n}") for n in range(count)])
        errors = Counter(
            str(getattr(x, "code", type(x).__name__)) for x in results if isinstance(x, Exception)
        )
        told = {getattr(x, "answer", None) for x in results} | {(await self.service.get(pause.id)).answer}
        return count - errors.total(), errors, len(told - {None})


async def main(module, role, folder, settings):
    # Whatever a library prints must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    opened = getattr(importlib.import_module(module), role)(Path(folder), **json.loads(settings))
    async with opened as service:
        orders = Orders(service)
        print(json.dumps(hasattr(service, "wait")), file=replies, flush=True)
        with ThreadPoolExecutor(1) as reader:
            while line := await asyncio.get_running_loop().run_in_executor(reader, sys.stdin.readline):
                name, *arguments = json.loads(line)
                print(json.dumps(await getattr(orders, name)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    try:
        asyncio.run(main(*sys.argv[1:]))
    except Exception:
        traceback.print_exc()
        # A peer's threads would keep the process alive until its workflows time out.
        os._exit(1)
