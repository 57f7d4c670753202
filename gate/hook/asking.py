"""The part of the hook that needs the store: asking a person before a tool, and reporting after it."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

import anyio
import anyio.to_thread

from ...adapters.for_models import approval_notes, refusal_message
from ...core import Action, Caller, Claimed, Continuation, Continuations, Refusal
from ...core.display.losses import loss_summary
from ...core.earlier_runs import NOT_RUN, UNREPORTED
from ...core.errors import innermost
from ...core.model import LossEntry
from ...core.remembering import loss_name
from ...core.text import visible
from ...core.times import parse_duration
from ...library.call import GatedCall
from ...library.connection import AsyncConnection
from ...library.worker import Worker
from ...policy.judging import Verdict
from ...server.logs import configure_logs
from ...server.settings import load_settings
from ..policies import Policies
from ..questions import build_gated_call, reason_to_refuse, unlisted
from . import host_io
from .events import HookEvent, UnreadableEvent, judge_event
from .host_io import Blocked
from .hosts import ToolOutcome, telling
from .receipts import HookReceipt, HookReceipts, receipt_name
from .recording import CallRecord

_STORE_RETRY_SECONDS = 60.0
_BLOCKS_REPEAT_SECONDS = 60.0
_MAX_RECEIPT_SECONDS = timedelta(days=7).total_seconds()
_DUPLICATE_SECONDS = 3.0
_REPORT_SECONDS = 10.0
_NEVER_REPORTED: ToolOutcome = ("failed", {"outcome": "unknown", UNREPORTED: True})
_MAY_BE_RUNNING = (
    "Not run: the same call was just approved for another caller, and may be running. "
    "Check its effect. If it is still needed, repeat it in a minute, which asks again."
)


class HookWorker(Worker):
    async def claim(self, view: Continuation, **more: Any) -> Claimed:
        host_io.exit_if_host_is_gone()
        # Until the reply is sent, exiting on a signal would leave a claim that nobody reports on.
        host_io.on_signals(lambda name: None)
        return await super().claim(view, **more)


def ask(
    policies: Policies,
    event: HookEvent,
    verdict: Verdict,
    losses: list[LossEntry],
    record: CallRecord,
    wait: str,
) -> None:
    """Ask, wait and claim. Then send the host its "allow", or raise `Blocked`."""
    try:
        seconds = parse_duration(wait).total_seconds()
    except ValueError as error:
        raise Blocked(f"Not run: the hook's --wait is wrong: {error}. {host_io.RUN_DOCTOR}") from None
    origin = {"gate": "hook", "host": event.format.title}
    if event.conversation:
        origin["conversation"] = visible(str(event.conversation), one_line=True)
    try:
        call = build_gated_call(
            verdict,
            cast("Action", event.action()),
            scope=visible(event.cwd, one_line=True),
            asker=event.format.title,
            origin=origin,
            description=event.description,
            losses=losses,
            exact_form=sorted(map(loss_name, losses)) or None,
            arguments_schema=event.arguments_schema(),
        )
        _run_connected(event, _HookCall(policies, event, call, record, seconds).run)
    except Refusal as refusal:
        raise Blocked(
            _MAY_BE_RUNNING if refusal.code == "ALREADY_CLAIMED" else refusal_message(refusal)
        ) from None


def report(receipts: HookReceipts, receipt: HookReceipt, event: HookEvent) -> None:
    async def work(connection: AsyncConnection) -> None:
        with anyio.fail_after(_REPORT_SECONDS):
            await _report_and_remove(connection, receipts, receipt)

    _run_connected(event, work)


def _run_connected(event: HookEvent, work: Callable[[AsyncConnection], Awaitable[None]]) -> None:
    async def connected() -> None:
        caller = Caller(via="cli", client=event.format.title)
        async with AsyncConnection(load_settings(), caller) as connection:
            await work(connection)

    configure_logs("error")
    try:
        anyio.run(connected)
    except BaseExceptionGroup as group:
        raise innermost(group) from None


async def _report_and_remove(
    connection: AsyncConnection, receipts: HookReceipts, receipt: HookReceipt
) -> None:
    outcome, result = receipt.ending or _NEVER_REPORTED
    try:
        await connection.report(receipt.id, claim=receipt.claim, outcome=outcome, result=result)
    except Refusal as refusal:
        if refusal.code in ("BUSY", "STORE_UNAVAILABLE"):
            raise
    receipts.remove(receipt)


class _HookCall:
    def __init__(
        self, policies: Policies, event: HookEvent, call: GatedCall, record: CallRecord, seconds: float
    ) -> None:
        self._policies, self._event, self._call, self._seconds = policies, event, call, seconds
        self._record, self._receipts = record, HookReceipts(policies.home)
        self._digest: str = call.request["call"]

    async def run(self, connection: AsyncConnection) -> None:
        if await self._allow_again(connection):
            return
        # Close the receipts that earlier hooks left behind, because the store was down or no event came.
        for receipt in self._receipts.all():
            blocks_this_call = receipt.call == self._digest and receipt.age > _BLOCKS_REPEAT_SECONDS
            if receipt.ending or blocks_this_call or receipt.age > _MAX_RECEIPT_SECONDS:
                await _report_and_remove(connection, self._receipts, receipt)
        try:
            claimed = await self._wait_and_claim(connection)
        except Refusal as refusal:
            # The host may have sent this event to two hooks. If the other one won the claim, its receipt is
            # about to appear.
            until = time.monotonic() + _DUPLICATE_SECONDS
            while refusal.code == "ALREADY_CLAIMED" and self._event.call_id and time.monotonic() < until:
                if await self._allow_again(connection):
                    return
                if any(
                    each.call == self._digest and each.name != receipt_name(self._event)
                    for each in self._receipts.all()
                ):
                    break
                await anyio.sleep(0.05)
            raise
        await self._allow(connection, claimed)

    async def _allow_again(self, connection: AsyncConnection) -> bool:
        """If this very call id was allowed already and is still running, repeat that reply."""
        receipt = self._receipts.find(self._event) if self._event.call_id else None
        if receipt is None or receipt.call != self._digest or receipt.ending:
            return False
        view = await connection.get(receipt.id)
        if view.work != "held" or view.stop_requested:
            return False
        self._record.note_question(receipt.id)
        host_io.reply(self._event.format.allow(receipt.input, receipt.told))
        return True

    async def _wait_and_claim(self, connection: AsyncConnection) -> Continuation:
        async def watch_host() -> None:
            while True:
                host_io.exit_if_host_is_gone()
                await anyio.sleep(1)

        # No process is left to renew the lease while the tool runs, so take the longest one.
        lease = connection.settings.max_hold
        if not isinstance(operations := connection.operations, Continuations):
            lease = timedelta(seconds=(await cast("Any", operations).access()).max_hold_seconds)
        worker = HookWorker(
            connection, connection.gate.worker.note, patience=_STORE_RETRY_SECONDS, tells_of_waiting=True
        )
        watching = asyncio.create_task(watch_host())
        gate = replace(connection.gate, worker=worker, on_question=self._record.note_question)
        try:
            return await gate.admit(self._call, self._seconds, lease=lease)
        finally:
            watching.cancel()

    async def _allow(self, connection: AsyncConnection, claimed: Continuation) -> None:
        """Save the receipt and reply to the host. If either fails, record that the call did not run."""
        assert claimed.claim is not None
        receipt = None
        try:
            approved, verdict = await anyio.to_thread.run_sync(self._approved_event, claimed)
            # Compared as JSON, because in Python 1 == True.
            before, after = (json.dumps(each.input, sort_keys=True) for each in (self._event, approved))
            was_edited = before != after
            edited, notes = approved.input if was_edited else None, approval_notes(claimed, was_edited)
            receipt = HookReceipt(
                receipt_name(approved), claimed.id, claimed.claim, self._digest, edited, notes, time.time()
            )
            self._receipts.save(receipt)
            host_io.reply(telling(self._event.format.allow(edited, notes), self._record.will_run(verdict)))
        except Exception as error:
            self._record.will_not_run()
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

    def _approved_event(self, claimed: Continuation) -> tuple[HookEvent, Verdict]:
        """Take its checkpoint and judge it again, because the policy or the files may have changed."""
        assert claimed.action is not None
        event = self._event.edited(claimed.action["arguments"])
        try:
            same = event.action() == claimed.action
        except UnreadableEvent:
            same = False
        if not same:
            raise Blocked("it would act on other files than those that were shown.")
        verdict = self._record.save(event, judge_event(self._policies, event)[1])
        try:
            if why := reason_to_refuse(verdict, claimed):
                raise Blocked(why)
            # Whoever edits a call has written it, and was shown the losses of another.
            is_as_asked = verdict.decision == "ask" and claimed.action == self._call.action
            if is_as_asked and (more := unlisted(verdict.losses(claimed.action), claimed.losses or ())):
                raise Blocked(f"it would now also destroy {loss_summary(more)}. Repeating it asks again.")
        finally:
            verdict.close()
        return event, verdict
