"""The `PermissionRequest` hook, which waits beside Claude Code's dialog for an answer from elsewhere.

Whichever answer comes first wins, and the host ignores a reply that comes after its own. If this process
fails, it prints nothing, and the dialog stays.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio
import anyio.to_thread

from ...adapters.for_models import approval_notes, refusal_message
from ...core import Claimed, Continuation, Continuations, Refusal
from ...library.connection import AsyncConnection
from ...policy.judging import Verdict
from ..json_data import Data
from ..policies import Policies
from . import host_io, keeper
from .connecting import lease_for, run_connected
from .dialog_record import DialogRecord, close_left_over, record_closed
from .dialogs import PLAN_TOOL, QUESTION_TOOL, Dialog, Dialogs, key_of, seems_started
from .events import HookEvent
from .host_io import Blocked
from .hosts import permission
from .questions import approved_event, judge_again
from .recording import CallRecord
from .relayed import answers_for_host, relayed_question

_SIGNAL_POLL_SECONDS = 0.05
_HOST_POLL_SECONDS = 0.5


def wait_beside(event: HookEvent, dialog: Dialog | None, is_closed: Callable[[], bool]) -> None:
    """With no `dialog`, the prompt is the host's own. `is_closed` says whether a signal has come."""

    async def work(connection: AsyncConnection) -> None:
        policies = Policies()
        dialogs, ours = Dialogs(policies.home), dialog
        if ours is None:
            await close_left_over(connection, dialogs)
            if is_closed():
                return
            view = await connection.gate.ask(relayed_question(policies, event), math.inf)
            dialogs.take(ours := dialogs.open(view.id, event, None))
        await _Waiter(connection, policies, event, ours).run(is_closed)

    run_connected(event.format.title, work)


class _Waiter:
    def __init__(
        self, connection: AsyncConnection, policies: Policies, event: HookEvent, dialog: Dialog
    ) -> None:
        self._connection, self._policies, self._event, self._dialog = connection, policies, event, dialog
        self._dialogs, self._record = Dialogs(policies.home), DialogRecord(connection, dialog)

    async def run(self, is_closed: Callable[[], bool]) -> None:
        view = None
        async with anyio.create_task_group() as group:
            group.start_soon(self._watch_host, is_closed, group.cancel_scope)
            worker = replace(self._connection.gate.worker, tells_of_waiting=True, patience=math.inf)
            view = await worker.wait(await self._connection.get(self._dialog.id), math.inf)
            group.cancel_scope.cancel()
        if view is None:
            await self._closed()
        elif self._is_open and not (view.answered_by and view.answered_by.get("via") == "host"):
            await self._pass_on(view)

    @property
    def _is_open(self) -> bool:
        return any(each.id == self._dialog.id and each.ran is None for each in self._dialogs.all())

    @property
    def _seems_started(self) -> bool:
        return self._event.name != QUESTION_TOOL and seems_started(self._dialog, self._event)

    async def _watch_host(self, is_closed: Callable[[], bool], waiting: anyio.CancelScope) -> None:
        looks_at, is_at_desk = 0.0, False
        while not is_closed():
            if time.monotonic() > looks_at:
                looks_at = time.monotonic() + _HOST_POLL_SECONDS
                if host_io.is_host_gone():
                    break
                if not is_at_desk and (is_at_desk := self._seems_started):
                    await self._hold_back_from_phone()
            await anyio.sleep(_SIGNAL_POLL_SECONDS)
        waiting.cancel()

    async def _hold_back_from_phone(self) -> None:
        service = self._connection.operations
        if self._connection.phone.is_paired and isinstance(service, Continuations):
            from ...adapters.phone import hold_back

            with suppress(Refusal):
                await hold_back(service.store, self._dialog.id)

    async def _closed(self) -> None:
        """After No or Esc, the host sends nothing but a signal. It also does after Yes and then Esc."""
        if self._is_open:
            await record_closed(self._connection, self._dialogs, self._dialog, self._seems_started)

    async def _pass_on(self, view: Continuation) -> None:
        if self._seems_started:
            await self._keep(await self._record.claim_what_ran(None))
            return
        if view.status == "resumed" and self._event.name == QUESTION_TOOL:
            answers = answers_for_host(self._event.input, view)
            host_io.reply(permission("allow", updatedInput=self._event.input | {"answers": answers}))
            return
        try:
            if view.approved is False:
                await self._connection.gate.claim(view)  # It words the denial.
            if (claimed := await self._record.claim()).first:
                await self._allow(claimed)
        except Refusal as refusal:
            host_io.reply(permission("deny", message=refusal_message(refusal)))
        except Blocked as blocked:
            await self._record.did_not_run(str(blocked))
            host_io.reply(
                permission("deny", message=f"Not run, although it was approved: {blocked} Tell the user.")
            )

    async def _allow(self, claimed: Claimed) -> None:
        edited = None
        if self._event.name != PLAN_TOOL:
            edited = await anyio.to_thread.run_sync(self._check, claimed)
        if not self._is_open:
            return
        told = approval_notes(claimed, edited is not None)
        edited_key = None if edited is None else key_of(self._event._replace(input=edited))
        self._dialogs.save(self._dialog._replace(told=told, edited_key=edited_key))
        # A bare allow would leave a plan's dialog open.
        input = self._event.input if self._event.name == PLAN_TOOL else edited
        host_io.reply(permission("allow", updatedInput=input))
        await self._keep(claimed)

    def _check(self, claimed: Claimed) -> Data | None:
        """Return the edited input, if any. Raises `Blocked`.

        The checkpoint from before the dialog is never replaced, since the call may be running already. If it
        no longer fits, a second one is taken.
        """
        approved, edited = approved_event(self._event, claimed)
        if edited is None and not CallRecord(self._policies, self._dialog.log_id).is_outdated():
            judge_again(self._policies, approved, claimed, lambda event, verdict: verdict)
            return None
        second = CallRecord(self._policies)
        try:
            verdict: Verdict = judge_again(self._policies, approved, claimed, second.save)
        except Blocked:
            second.will_not_run()
            raise
        second.log(approved, verdict)
        second.note_question(claimed.id)
        second.will_run(verdict)
        return edited

    async def _keep(self, claimed: Claimed) -> None:
        if self._event.action()["name"] == "shell":
            seconds, path = (
                (await lease_for(self._connection)).total_seconds(),
                self._dialogs.path(self._dialog),
            )
            keeper.start(
                claimed, seconds, receipt=path, title=self._event.format.title, since=self._dialog.at
            )
