"""Runs an approved tool call, from its claim to its report. It is `done` only if the server says so."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import anyio

from ...adapters.for_models import approval_notes
from ...adapters.mcp.notes import add_to_result
from ...core import Claimed, Outcome, Refusal, values
from ...core.earlier_runs import NOT_RUN
from ...library.worker import Lease, Worker
from ..json_data import dict_at
from .messages import Message, as_stored, pick, with_edits
from .relay import Relay, RelayedCall

ROUND_FIELDS = ("requestState", "inputResponses")
"""The parameters with which a host repeats a call, from revision 2026-07-28."""

_REPORT_SECONDS = 3
_NEXT_ROUND_SECONDS = 15 * 60
_POLL_SECONDS = 1
_TASK_ENDS: dict[str, Outcome] = {"completed": "done", "failed": "failed", "cancelled": "stopped"}


class ApprovedRun:
    """One claimed call. It spans several requests if the server asks for input and the host repeats it."""

    def __init__(
        self, relay: Relay, worker: Worker, claimed: Claimed, lease: timedelta, given: Message
    ) -> None:
        self._relay, self._worker = relay, worker
        self._lease = Lease(worker, claimed, lease)
        approved = claimed.action["arguments"] if claimed.action else {}
        self.arguments: Message = with_edits(given, approved)
        self.is_edited = values.digest(approved) != values.digest(as_stored(given))
        self._notes = approval_notes(claimed, self.is_edited)
        self._renewing, self._working = anyio.CancelScope(), anyio.CancelScope()
        self._server_state: Message = {}
        self._idle_since: float | None = None
        self.is_over = False
        relay.group.start_soon(self._keep_lease)

    async def _keep_lease(self) -> None:
        with self._renewing:
            while True:
                await anyio.sleep(self._lease.interval)
                await self._lease.renew_if_due()
                if self._idle_since is None:
                    if self._lease.stop:
                        self._working.cancel()
                elif self._lease.stop or anyio.current_time() - self._idle_since > _NEXT_ROUND_SECONDS:
                    await self.abandon()

    async def decline(self, why: str) -> None:
        """`why` ends the sentence "The approval was not used, because …"."""
        await self._report("failed", {NOT_RUN: why})

    async def abandon(self) -> None:
        await self._report("stopped", {"reason": self._lease.stop or "The server's question got no answer."})

    async def send_round(
        self, call: RelayedCall, state_for_host: Callable[[], str], first_round: Message | None
    ) -> None:
        """Send the call once. `first_round` has the `ROUND_FIELDS` to send, and is None in later rounds."""
        params = {name: value for name, value in call.params.items() if name not in ROUND_FIELDS}
        params |= (
            self._server_state | pick(call.params, "inputResponses") if first_round is None else first_round
        )
        if self.arguments or call.arguments:
            params["arguments"] = self.arguments
        self._working, self._idle_since = anyio.CancelScope(), None
        try:
            with self._working:
                await self._exchange(call, params, state_for_host)
                return
            if not call.is_answered:
                await self._relay.cancel_at_server(call)
            await self._report("stopped", {"reason": self._lease.stop})
            await self._relay.refuse(call, f"{self._lease.stop} It may have run in part. Tell the user.")
        except anyio.get_cancelled_exc_class():
            await self._report("stopped", {"reason": "The host cancelled the call while it ran."})
            raise
        except Exception as error:
            await self._report("failed", {"error": type(error).__name__})
            raise

    async def _exchange(self, call: RelayedCall, params: Message, state_for_host: Callable[[], str]) -> None:
        reply = await self._relay.run_call(call, params)
        result = dict_at(reply, "result")
        if call.request_meta and result.get("resultType") == "input_required":
            self._server_state = pick(result, "requestState")
            self._idle_since = anyio.current_time()
            result["requestState"] = state_for_host()
            await self._relay.answer(call, reply)
            return
        task = result if result.get("resultType") == "task" else dict_at(result, "task")
        if "taskId" in task:
            if self._notes:
                self._relay.amend_task(task["taskId"], partial(self._add_notes, call))
            await self._relay.answer(call, reply)
            await self._follow_task(call, task["taskId"])
            return
        await self._report(*_outcome_of(reply))
        self._add_notes(call, reply)
        await self._relay.answer(call, reply)

    def _add_notes(self, call: RelayedCall, reply: Message) -> None:
        if self._notes:
            _add_to_reply(reply, self._notes, self._relay.tools.named(call.name), call.client)

    async def _follow_task(self, call: RelayedCall, id: object) -> None:
        try:
            while True:
                reply = await self._relay.ask_server(call, "tasks/get", {"taskId": id})
                if not (task := dict_at(reply, "result")):
                    return await self._report(*_outcome_of(reply))
                if outcome := _TASK_ENDS.get(str(task.get("status"))):
                    ending = _outcome_of(task) if outcome == "done" and "result" in task else (outcome, None)
                    return await self._report(*ending)
                await anyio.sleep(_POLL_SECONDS)
        finally:
            if self._lease.stop:
                with anyio.move_on_after(_REPORT_SECONDS, shield=True):
                    await self._relay.ask_server(call, "tasks/cancel", {"taskId": id})

    async def _report(self, outcome: Outcome, result: Message | None) -> None:
        """Record the outcome before replying, so that a repeat finds it, unless the store is slow."""
        if self.is_over:
            return
        self.is_over, reported = True, anyio.Event()
        self._renewing.cancel()

        async def report() -> None:
            try:
                await self._lease.report(outcome, result)
            except Refusal as refusal:
                self._worker.note(f"The outcome ({outcome}) could not be recorded. {refusal.code}")
            reported.set()

        self._relay.group.start_soon(report)
        with anyio.move_on_after(_REPORT_SECONDS, shield=True):
            await reported.wait()


def _outcome_of(reply: Message) -> tuple[Outcome, Message | None]:
    """The tool's result is not stored, because nobody has reviewed it and it may contain anything."""
    if "error" in reply or not isinstance(reply.get("result"), dict):
        return "failed", {"error": "The server replied with an error, or ended before it replied."}
    if reply["result"].get("isError"):
        return "failed", {"error": "The tool reported an error."}
    return "done", None


def _add_to_reply(reply: Message, notes: str, tool: Message, client: str | None) -> None:
    """Add the approver's notes to a tool's `result` or `error`, in place. `tool` is the tool's listing."""
    if isinstance(text := dict_at(reply, "error").get("message"), str):
        reply["error"]["message"] = f"{text}\n{notes}"
    if result := dict_at(reply, "result"):
        add_to_result(result, notes, tool, client)
