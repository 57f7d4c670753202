"""The hook's gated call. One process asks and claims, and the one after the tool reports."""

import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

import anyio
import anyio.to_thread

from ...core import Action, Caller, Claimed, Continuation, Continuations, Refusal
from ...core.earlier_runs import NOT_RUN, UNREPORTED
from ...core.errors import innermost
from ...core.text import visible
from ...core.times import parse_duration
from ...library.call import GatedCall
from ...library.connection import AsyncConnection
from ...library.worker import Worker
from ...policy.judging import Verdict
from ...server.logs import configure_logs
from ...server.settings import load_settings
from ..policies import Policies
from ..questions import gated_call, not_run, objection, told_of_approval
from . import wire
from .events import HookEvent, UnreadableEvent
from .hosts import Ending
from .judging import judged
from .receipts import HookReceipt, HookReceipts, name_of
from .wire import Blocked

_PATIENCE = 60.0
_BLOCKS_ITS_REPEAT = 60.0
_FORGOTTEN_AFTER = timedelta(days=7).total_seconds()
_TWIN_SECONDS = 3.0
_REPORT_SECONDS = 10.0
_NEVER_REPORTED: Ending = ("failed", {"outcome": "unknown", UNREPORTED: True})
_MAY_BE_RUNNING = (
    "Not run: the same call was just approved for another caller, and may be running. "
    "Check its effect. If it is still needed, repeat it in a minute, which asks again."
)


class HookWorker(Worker):
    async def claim(self, view: Continuation, **more: Any) -> Claimed:
        wire.check_host()
        # From here to the verdict, a signal would leave a claim that nobody reports.
        wire.on_signals(lambda name: None)
        return await super().claim(view, **more)


def ask(policies: Policies, event: HookEvent, verdict: Verdict, wait: str) -> None:
    """Replies with the host's "allow", or raises `Blocked`."""
    try:
        seconds = parse_duration(wait).total_seconds()
    except ValueError as error:
        raise Blocked(f"Not run: the hook's --wait is wrong: {error}. {wire.DOCTOR}") from None
    try:
        call = gated_call(
            verdict,
            cast("Action", event.action()),
            scope=visible(event.cwd, one_line=True),
            asker=event.format.title,
            origin={
                "gate": "hook",
                "host": event.format.title,
                **(
                    {"conversation": visible(str(event.conversation), one_line=True)}
                    if event.conversation
                    else {}
                ),
            },
            description=event.description,
            arguments_schema=event.arguments_schema(),
        )
        _connected(event, _Asking(policies, event, call, seconds).carry_out)
    except Refusal as refusal:
        raise Blocked(_MAY_BE_RUNNING if refusal.code == "ALREADY_CLAIMED" else not_run(refusal)) from None


def report(receipts: HookReceipts, receipt: HookReceipt, event: HookEvent) -> None:
    async def work(connection: AsyncConnection) -> None:
        with anyio.fail_after(_REPORT_SECONDS):
            await _close(connection, receipts, receipt)

    _connected(event, work)


def _connected(event: HookEvent, work: Callable[[AsyncConnection], Awaitable[None]]) -> None:
    async def connected() -> None:
        async with AsyncConnection(
            load_settings(), Caller(via="cli", client=event.format.title)
        ) as connection:
            await work(connection)

    configure_logs("error")
    try:
        anyio.run(connected)
    except BaseExceptionGroup as group:
        raise innermost(group) from None


async def _close(connection: AsyncConnection, receipts: HookReceipts, receipt: HookReceipt) -> None:
    outcome, result = receipt.ending or _NEVER_REPORTED
    try:
        await connection.report(receipt.id, claim=receipt.claim, outcome=outcome, result=result)
    except Refusal as refusal:
        if refusal.code in ("BUSY", "STORE_UNAVAILABLE"):
            raise
    receipts.remove(receipt)


class _Asking:
    def __init__(self, policies: Policies, event: HookEvent, call: GatedCall, seconds: float) -> None:
        self._policies, self._event, self._call, self._seconds = policies, event, call, seconds
        self._receipts = HookReceipts(policies.home)
        self._digest: str = call.request["call"]

    async def carry_out(self, connection: AsyncConnection) -> None:
        if await self._repeat_verdict(connection):
            return
        for receipt in self._receipts.all():
            in_the_way = receipt.call == self._digest and receipt.age > _BLOCKS_ITS_REPEAT
            if receipt.ending or in_the_way or receipt.age > _FORGOTTEN_AFTER:
                await _close(connection, self._receipts, receipt)
        try:
            claimed = await self._admit(connection)
        except Refusal as refusal:
            # The same delivery may be in another process, which has won the claim and is writing it down.
            until = time.monotonic() + _TWIN_SECONDS
            while refusal.code == "ALREADY_CLAIMED" and self._event.call_id and time.monotonic() < until:
                if await self._repeat_verdict(connection):
                    return
                if any(
                    each.call == self._digest and each.name != name_of(self._event)
                    for each in self._receipts.all()
                ):
                    break
                await anyio.sleep(0.05)
            raise
        await self._hand_over(connection, claimed)

    async def _repeat_verdict(self, connection: AsyncConnection) -> bool:
        receipt = self._receipts.of(self._event) if self._event.call_id else None
        if receipt is None or receipt.call != self._digest or receipt.ending:
            return False
        view = await connection.get(receipt.id)
        if view.work != "held" or view.stop_requested:
            return False
        wire.reply(self._event.format.allow(receipt.input, receipt.told))
        return True

    async def _admit(self, connection: AsyncConnection) -> Continuation:
        async def watch_host() -> None:
            while True:
                wire.check_host()
                await anyio.sleep(1)

        hold = connection.settings.max_hold
        if not isinstance(operations := connection.operations, Continuations):
            hold = timedelta(seconds=(await cast("Any", operations).access()).max_hold_seconds)
        worker = HookWorker(connection, connection.gate.worker.note, patience=_PATIENCE)
        admitted: Continuation | Refusal | None = None
        async with anyio.create_task_group() as group:
            group.start_soon(watch_host)
            try:
                admitted = await replace(connection.gate, worker=worker).admit(
                    self._call, self._seconds, lease=hold
                )
            except Refusal as refusal:
                admitted = refusal  # Raised here, it would leave in an exception group.
            group.cancel_scope.cancel()
        if isinstance(admitted, Refusal):
            raise admitted
        assert admitted is not None
        return admitted

    async def _hand_over(self, connection: AsyncConnection, claimed: Continuation) -> None:
        assert claimed.claim is not None
        receipt = None
        try:
            approved = await anyio.to_thread.run_sync(self._approved, claimed)
            # In JSON, since to Python 1 is True.
            was_edited = json.dumps(approved.input, sort_keys=True) != json.dumps(
                self._event.input, sort_keys=True
            )
            edited, told = approved.input if was_edited else None, told_of_approval(claimed, was_edited)
            receipt = HookReceipt(
                name_of(approved), claimed.id, claimed.claim, self._digest, edited, told, time.time()
            )
            self._receipts.keep(receipt)
            wire.reply(self._event.format.allow(edited, told))
        except Exception as error:
            why = str(error) if isinstance(error, Blocked) else "the hook could not hand it to its host."
            with suppress(Refusal):
                await connection.report(
                    claimed.id, claim=claimed.claim, outcome="failed", result={NOT_RUN: why}
                )
            if receipt is not None:
                with suppress(OSError):
                    self._receipts.remove(receipt)
            if isinstance(error, Blocked):
                raise Blocked(f"Not run, although it was approved: {why} Tell the user.") from None
            raise

    def _approved(self, claimed: Continuation) -> HookEvent:
        """The call that is to run. The policy or a link may have changed while the person thought."""
        assert claimed.action is not None
        event = self._event.edited(claimed.action["arguments"])
        try:
            same = event.action() == claimed.action
        except UnreadableEvent:
            same = False
        if not same:
            raise Blocked("it would act on other files than those that were shown.")
        if why := objection(judged(self._policies, event)[1], claimed):
            raise Blocked(why)
        return event
