"""Asks a person before a tool, in Claude Code's dialog or by holding the call, and reports on a held call."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import anyio
import anyio.to_thread

from ...adapters.for_models import approval_notes, refusal_message
from ...core import Claimed, Continuation, Refusal
from ...core.earlier_runs import NOT_RUN, UNREPORTED
from ...core.identity.demands import restricts
from ...core.model import LossEntry
from ...core.remembering import OFFERED
from ...core.times import parse_duration
from ...library.call import Gate
from ...library.connection import AsyncConnection
from ...library.worker import Worker
from ...policy.judging import Verdict
from ..json_data import Data
from ..policies import Policies
from ..questions import remembered_approval
from . import dialogs, host_io, keeper, lookout
from .connecting import lease_for, run_connected
from .dialog_record import close_left_over
from .events import HookEvent
from .host_io import Blocked
from .hosts import ToolOutcome, hook_output, telling
from .other_hooks import has_only_our_hook_beside_it
from .questions import approved_event, dialog_reason, judge_again, question_about
from .receipts import HookReceipt, HookReceipts, receipt_name
from .recording import CallRecord

_STORE_RETRY_SECONDS = 60.0
_BLOCKS_REPEAT_SECONDS = 60.0
_MAX_RECEIPT_SECONDS = timedelta(days=7).total_seconds()
_DUPLICATE_SECONDS = 3.0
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
    losses: Sequence[LossEntry],
    record: CallRecord,
    wait: str,
) -> None:
    """Send the host its "allow" or "ask", or raise `Blocked`."""
    try:
        seconds = parse_duration(wait).total_seconds()
    except ValueError as error:
        raise Blocked(f"Not run: the hook's --wait is wrong: {error}. {host_io.RUN_DOCTOR}") from None
    try:
        run_connected(event.format.title, _HookCall(policies, event, verdict, losses, record, seconds).run)
    except Refusal as refusal:
        raise Blocked(
            _MAY_BE_RUNNING if refusal.code == "ALREADY_CLAIMED" else refusal_message(refusal)
        ) from None


async def report_and_remove(
    connection: AsyncConnection, receipts: HookReceipts, receipt: HookReceipt
) -> None:
    outcome, result = receipt.ending or _NEVER_REPORTED
    try:
        if receipt.claim:
            await connection.report(receipt.id, claim=receipt.claim, outcome=outcome, result=result)
    except Refusal as refusal:
        if refusal.code in ("BUSY", "STORE_UNAVAILABLE"):
            raise
    receipts.remove(receipt)


class _HookCall:
    def __init__(
        self,
        policies: Policies,
        event: HookEvent,
        verdict: Verdict,
        losses: Sequence[LossEntry],
        record: CallRecord,
        seconds: float,
    ) -> None:
        self._policies, self._event, self._verdict, self._seconds = policies, event, verdict, seconds
        self._record, self._receipts = record, HookReceipts(policies.home)
        self._call = question_about(event, verdict, losses, {} if policies.url else OFFERED)
        self._digest: str = self._call.request["call"]

    async def run(self, connection: AsyncConnection) -> None:
        if await self._allow_again(connection):
            return
        # Close the receipts that earlier hooks left behind, because the store was down or no event came.
        for receipt in self._receipts.all():
            blocks_this_call = receipt.call == self._digest and receipt.age > _BLOCKS_REPEAT_SECONDS
            if receipt.ending or blocks_this_call or receipt.age > _MAX_RECEIPT_SECONDS:
                await report_and_remove(connection, self._receipts, receipt)
        if not self._policies.url:
            await close_left_over(connection, dialogs.Dialogs(self._policies.home))
        worker = HookWorker(
            connection, connection.gate.worker.note, patience=_STORE_RETRY_SECONDS, tells_of_waiting=True
        )
        gate = replace(connection.gate, worker=worker, on_question=self._record.note_question)
        if approval := await remembered_approval(connection, self._call):
            await self._allow_as_remembered(connection, gate, approval)
        elif not (self._may_use_dialog() and await self._ask_in_dialog(connection, gate)):
            await self._hold(connection, gate)

    def _may_use_dialog(self) -> bool:
        """The dialog does not say who is at the terminal, and a team's server would not take its word."""
        is_anyone = not self._policies.url and not any(restricts(rule.demand) for rule in self._verdict.rules)
        event = self._event
        return (
            is_anyone
            and dialogs.is_attended(event)
            and bool(event.call_id)
            and has_only_our_hook_beside_it(event.cwd)
        )

    async def _ask_in_dialog(self, connection: AsyncConnection, gate: Gate) -> bool:
        """False if the service's own rules turn out to say who must approve."""
        # A dialog has no end, so a later repeat must not find its approval. The call id makes it this call's.
        call = replace(self._call, origin={**self._call.origin, "dialog": str(self._event.call_id)[:200]})
        with host_io.signals_held():  # Exiting now would leave a question that nobody withdraws.
            view = await gate.ask(call, math.inf)
            if any(map(restricts, view.demands or ())):
                await gate.worker.operations.cancel(view.id, reason="It is asked again, outside the dialog.")
                return False
            connection.phone.pass_on(view.id)
            self._record.note_question(view.id)
            if view.status != "pending" and view.work != "unclaimed":
                await gate.claim(view)  # The same call id has come twice. This raises, and says why.
            dialog = dialogs.Dialogs(self._policies.home).open(view.id, self._event, self._record.id)
            lookout.start(dialog, self._event.format.title)
        reason = dialog_reason(call, self._verdict, view)
        asking = hook_output("PreToolUse", permissionDecision="ask", permissionDecisionReason=reason)
        host_io.reply(telling(asking, self._record.will_run(self._verdict)))
        return True

    async def _allow_as_remembered(
        self, connection: AsyncConnection, gate: Gate, approval: Continuation
    ) -> None:
        self._record.note_remembered(approval.id)
        if approval.work == "unclaimed" and approval.action == self._call.action:
            with suppress(Refusal):  # Its own caller may have claimed it just now.
                approval = await gate.claim(approval, lease=await lease_for(connection))
        await self._reply(connection, self._event, approval, None, self._verdict)

    async def _hold(self, connection: AsyncConnection, gate: Gate) -> None:
        # That checkpoint has shown what can be saved. The one that counts is taken after the approval.
        self._record.will_not_run()
        try:
            claimed = await self._wait_and_claim(connection, gate)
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
        if receipt is None or receipt.call != self._digest or receipt.ending or not receipt.claim:
            return False
        view = await connection.get(receipt.id)
        if view.work != "held" or view.stop_requested:
            return False
        self._record.will_not_run()  # The first hook's checkpoint serves it.
        self._record.note_question(receipt.id)
        host_io.reply(self._event.format.allow(receipt.input, receipt.told))
        return True

    async def _wait_and_claim(self, connection: AsyncConnection, gate: Gate) -> Continuation:
        async def watch_host() -> None:
            while True:
                host_io.exit_if_host_is_gone()
                await anyio.sleep(1)

        lease = await lease_for(connection)
        watching = asyncio.create_task(watch_host())
        try:
            return await gate.admit(self._call, self._seconds, lease=lease)
        finally:
            watching.cancel()

    async def _allow(self, connection: AsyncConnection, claimed: Continuation) -> None:
        """Check it once more, and reply to the host. If either fails, record that the call did not run."""
        assert claimed.claim is not None
        try:
            approved, edited = approved_event(self._event, claimed)
            verdict = await anyio.to_thread.run_sync(
                judge_again, self._policies, approved, claimed, self._record.save
            )
            await self._reply(connection, approved, claimed, edited, verdict)
        except Exception as error:
            why = str(error) if isinstance(error, Blocked) else "the hook could not hand it to its host."
            with suppress(Refusal):
                await connection.report(
                    claimed.id, claim=claimed.claim, outcome="failed", result={NOT_RUN: why}
                )
            if isinstance(error, Blocked):
                raise Blocked(f"Not run, although it was approved: {why} Tell the user.") from None
            raise

    async def _reply(
        self,
        connection: AsyncConnection,
        event: HookEvent,
        approval: Continuation,
        edited: Data | None,
        verdict: Verdict,
    ) -> None:
        """`approval` has no claim if it is remembered and was spent earlier."""
        notes, lease = approval_notes(approval, edited is not None), await lease_for(connection)
        receipt = HookReceipt(
            receipt_name(event),
            approval.id,
            approval.claim or "",
            self._digest,
            edited,
            notes,
            time.time(),
            prompt=event.prompt_key,
        )
        self._receipts.save(receipt)
        try:
            host_io.reply(telling(event.format.allow(edited, notes), self._record.will_run(verdict)))
        except OSError:
            self._receipts.remove(receipt)
            raise
        if approval.claim and event.action()["name"] == "shell":
            path = self._receipts.path(receipt)
            keeper.start(
                approval, lease.total_seconds(), receipt=path, title=event.format.title, since=receipt.at
            )
