"""One process under load. Its callers all crowd the newest few jobs, so that every step is a race."""

import asyncio
import itertools
import os
import random
from contextlib import AsyncExitStack, suppress

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.store import open_store

from . import journal

CALLERS = 3
LEASE = 0.15
_RETRY = ("STORE_UNAVAILABLE", "BUSY")
_SETTLING = ("resume", "cancel")


def question(job):
    """The same for whoever asks it. Its message is its key, so the log alone shows a key used twice."""
    asked = {"message": f"job-{job}", "idempotency_key": f"job-{job}", "note": "n" * (job * 37 % 3000)}
    if job % 4:
        asked["action"] = {"name": "pay", "arguments": {"job": job}}
    if job % 9 == 0:
        asked["expires_in"] = 0.005
    return asked


def cause(refusal):
    """How the store explained a failure, without its path."""
    if "is on a full disk" in refusal.message:
        return "full"
    if "deleted, moved or replaced" in refusal.message:
        return "stray WAL" if "without its -wal" in refusal.message else "gone"
    return "write" if "could not be read or written" in refusal.message else refusal.message[-200:]


class Client:
    """Makes calls as a careful program would, and journals each before it goes and when it is answered."""

    def __init__(self, name, store, pipe):
        self.name = name
        self.agent = Continuations(store)
        self._person = Continuations(store, Caller("ops", "approver"))
        self._pipe = pipe
        self._numbers = itertools.count()

    def unique(self):
        return f"{self.name}.{next(self._numbers)}"

    async def once(self, operation, given, attempt=None):
        """The view, or the refusal. `attempt` is the one that a report's claim was issued for."""
        call = self.unique()
        sent = {name: given[name] for name in ("id", "answer", "outcome", "result") if name in given}
        key = given.get("idempotency_key")
        journal.write(self._pipe, sent=call, operation=operation, key=key, attempt=attempt, **sent)
        service = self._person if operation in _SETTLING and "token" not in given else self.agent
        try:
            view = await service.perform(operation, given)
        except Refusal as refusal:
            told = {"code": refusal.code}
            if refusal.code in _RETRY:
                told["cause"] = cause(refusal)
            if refusal.continuation is not None:
                told["view"] = journal.summary(refusal.continuation)
            journal.write(self._pipe, told=call, **told)
            return refusal
        journal.write(self._pipe, told=call, view=journal.summary(view))
        return view

    def act(self, held):
        """Stands for the side effect."""
        journal.write(self._pipe, acted=held.id, attempt=held.attempt, by=self.name)


class Worker:
    def __init__(self, client, database, conditions, chance):
        self._client = client
        self._database = database
        self._conditions = conditions
        self._chance = chance
        self._no_new_pages = False

    async def play(self):
        job = max(0, self._conditions.newest_job - self._chance.choice((0, 0, 0, 1, 2)))
        if self._chance.random() < 0.2 and (lost := await self._lost()):
            view = self._chance.choice(lost)
        else:
            view = await self._call("pause", question(job))
        if view.status == "pending":
            view = await self._answer(view)
        if job == self._conditions.newest_job and view.status != "pending":
            self._conditions.newest_job = job + 1
        if view.status == "resumed" and view.work in (None, "unclaimed", "held", "lost"):
            await self._work(view)

    async def _lost(self):
        try:
            return (await self._client.agent.list(work="lost", limit=3)).items
        except Refusal as refusal:
            if refusal.code not in _RETRY:
                raise
            return []

    async def _answer(self, view):
        mine = self._client.unique()
        given = {"id": view.id, "idempotency_key": mine}
        if self._chance.random() < 0.08:
            return await self._call("cancel", given)
        if view.kind == "approval":
            given["answer"] = {"approved": self._chance.random() < 0.9, "comment": mine}
        else:
            given |= {"answer": mine} | ({"token": view.token} if view.token else {})
        return await self._call("resume", given)

    async def _work(self, view):
        # A takeover of work that is still held must be refused, so that is tried too.
        takeover = view.work == "lost" or self._chance.random() < 0.3
        given = {"id": view.id, "idempotency_key": self._client.unique(), "lease": LEASE}
        held = await self._call("claim", given | {"takeover": takeover})
        if held.claim is None:
            return
        if self._chance.random() < 0.05:
            await asyncio.sleep(LEASE * self._chance.uniform(1, 2))
        self._client.act(held)
        if self._chance.random() < 0.3:
            await self._report(held, "progress")
        await self._report(held, self._chance.choice(("done", "done", "failed")))

    async def _report(self, held, outcome):
        mine = self._client.unique()
        given = {"id": held.id, "claim": held.claim, "outcome": outcome, "result": mine}
        await self._call("report", given | {"idempotency_key": mine}, held.attempt)

    async def _call(self, operation, given, attempt=None):
        """What stands. It repeats the call while the store fails, and at times as if the reply were lost."""
        while True:
            await self._meet_the_disk()
            told = await self._client.once(operation, given, attempt)
            if not isinstance(told, Refusal):
                if self._chance.random() > 0.1:
                    return told
            elif told.code in _RETRY:
                await asyncio.sleep(0.01)
            elif told.continuation is None:
                raise told
            else:
                return told.continuation

    async def _meet_the_disk(self):
        self._conditions.limit_files()
        if self._no_new_pages != (wanted := bool(self._conditions.no_new_pages)):
            # SQLite rounds a limit below the file's size up to that size.
            pragma = f"PRAGMA max_page_count = {1 if wanted else 2**30}"
            with suppress(Refusal):  # The call meets the same.
                await self._database.run(lambda cursor: cursor.execute(pragma).fetchall())
                self._no_new_pages = wanted


async def run(name, path, conditions, pipe, seed, parent):
    """Until it is killed, or its parent is gone."""

    async def keep_playing(worker):
        while True:
            await worker.play()
            await asyncio.sleep(0)

    async def load():
        async with AsyncExitStack() as stack:
            store = await _open(stack, name, path, conditions, pipe)
            journal.write(pipe, opened=name)
            worker = Worker(Client(name, store, pipe), store.database, conditions, random.Random(seed))
            await asyncio.gather(*(keep_playing(worker) for _ in range(CALLERS)))

    loading = asyncio.create_task(load())
    while os.getppid() == parent and not loading.done():
        await asyncio.wait([loading], timeout=1)
    if loading.done():
        loading.result()


async def _open(stack, name, path, conditions, pipe):
    while True:
        conditions.limit_files()
        try:
            return await stack.enter_async_context(open_store(path, clock=conditions.clock))
        except Refusal as refusal:
            journal.write(pipe, unopened=name, code=refusal.code, cause=cause(refusal))
            await asyncio.sleep(0.01)


async def cycle(where, name, pipe):
    """One undisturbed job, from the pause to the report."""
    async with open_store(where) as store:
        client = Client(name, store, pipe)
        asked = await client.once("pause", question(1) | {"message": name, "idempotency_key": name})
        await client.once("resume", {"id": asked.id, "answer": {"approved": True}})
        held = await client.once("claim", {"id": asked.id, "idempotency_key": name})
        client.act(held)
        done = await client.once("report", {"id": held.id, "claim": held.claim, "outcome": "done"}, 1)
        assert done.work == "done"
