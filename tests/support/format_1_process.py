"""Run with the release of format 1 as `pausemesh`: `format_1_process.py STORE WORKSPACE`.

It fills the store and prints what a caller would keep. After a line on standard input it tries every
kind of write, and prints what came of each.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime

from pausemesh.core import Caller, Refusal
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service


async def main(where, workspace):
    async with open_service(load_settings(store=where, workspace_roots=[workspace])) as bot:
        ann, log, records = bot.acting_as(Caller("ann", "approver")), bot.store.log, bot.store.records
        pending = await bot.pause("Region?", idempotency_key="region")
        owed = await bot.pause("Go?", action={"name": "deploy"}, workspace=workspace)
        await ann.resume(owed.id, {"approved": True})
        held = await bot.claim(owed.id)
        finished = await bot.cancel((await bot.pause("Old?")).id)
        assert await records.put("n", "kept", 1)
        assert await records.put("n", "expired", 1, 0, datetime(2000, 1, 1, tzinfo=UTC))
        views = [view.to_json() for view in (await ann.list(status="all", full=True)).items]
        print(json.dumps({"views": views, "token": pending.token, "claim": held.claim}), flush=True)

        await asyncio.to_thread(sys.stdin.readline)
        outcomes = []
        for attempt in (
            bot.pause("Another?"),
            bot.pause("Region?", idempotency_key="region"),
            ann.resume(pending.id, "us"),
            bot.report(held.id, claim=held.claim, outcome="failed"),
            log.remove(finished.id, 2),
            records.put("n", "new", 1),
            records.put("n", "kept", 2, 1),
            records.delete("n", "kept"),
            records.purge(),
            bot.store.check(),
        ):
            try:
                outcomes.append(repr(await attempt))
            except Refusal as refusal:
                outcomes.append(str(refusal))
        print(json.dumps(outcomes), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
