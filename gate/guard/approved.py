"""An approved tool call, from its claim to its report. It is `done` only on the server's own word."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, cast

import anyio

from ...adapters.mcp.hosts import host_named
from ...core import Claimed, Outcome, Refusal, values
from ...core.earlier_runs import NOT_RUN
from ...library.worker import Lease, Worker
from ..questions import told_of_approval
from .messages import Message, as_stored, table, with_edits
from .relay import Relay, RelayedCall

_MEMBER = "pausemesh"
_URI = "pausemesh://approval"


_ROUND = ("requestState", "inputResponses")
_REPORT_SECONDS = 3
_NEXT_ROUND_SECONDS = 15 * 60
_POLL_SECONDS = 1
_TASK_ENDS: dict[str, Outcome] = {"completed": "done", "failed": "failed", "cancelled": "stopped"}


def add_to_reply(reply: Message, told: str, tool: Message, client: str | None) -> None:
    """`reply` has a tool's `result` or an `error`, and is changed in place. `tool` is that tool's listing."""
    if isinstance(text := table(reply, "error").get("message"), str):
        reply["error"]["message"] = f"{text}\n{told}"
    result = table(reply, "result")
    if not result or not isinstance(content := result.setdefault("content", []), list):
        return
    blocks = cast("list[Any]", content)
    blocks.append({"type": "text", "text": told})
    # Some hosts show the model no text of a result that has structured content. Others refuse a result that
    # does not fit the tool's output schema.
    if (structured := result.get("structuredContent")) is None:
        return
    has_room = host_named(client).shows_only_structured or _takes_another_member(tool)
    if has_room and isinstance(structured, dict) and _MEMBER not in structured:
        structured[_MEMBER] = told
    else:
        blocks.append({"type": "resource", "resource": {"uri": _URI, "mimeType": "text/plain", "text": told}})


def _takes_another_member(tool: Message) -> bool:
    """Only where that is certain."""
    schema = table(tool, "outputSchema")
    harmless = {"type", "properties", "required", "title", "description", "$schema", "$defs", "definitions"}
    rest = {name: value for name, value in schema.items() if name not in harmless}
    is_open = rest in ({}, {"additionalProperties": True}, {"additionalProperties": {}})
    return bool(tool) and is_open and _MEMBER not in table(schema, "properties")


def with_round(params: Message, of: Message) -> Message:
    """`params`, with the members by which 2026-07-28 repeats a call taken from `of`."""
    kept = {name: value for name, value in params.items() if name not in _ROUND}
    return kept | {name: of[name] for name in _ROUND if name in of}


class Run:
    """It outlasts one request when the server asks for input, since the host then repeats the call."""

    def __init__(
        self, relay: Relay, worker: Worker, claimed: Claimed, lease: timedelta, given: Message
    ) -> None:
        self._relay, self._worker = relay, worker
        self._lease = Lease(worker, claimed, lease)
        approved = claimed.action["arguments"] if claimed.action else {}
        self.arguments: Message = with_edits(given, approved)
        self.is_edited = values.digest(approved) != values.digest(as_stored(given))
        self._told = told_of_approval(claimed, self.is_edited)
        self._keeping, self._working = anyio.CancelScope(), anyio.CancelScope()
        self._state: Message = {}
        self._idle_since: float | None = None
        self.is_over = False
        relay.group.start_soon(self._keep)

    async def _keep(self) -> None:
        with self._keeping:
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

    async def go(self, call: RelayedCall, state_for_host: Callable[[], str], first: Message | None) -> None:
        """One round. `first` has what the first one repeats, if anything; None in a later round."""
        repeats = first if first is not None else with_round({}, call.params)
        if first is None:
            repeats = {name: value for name, value in repeats.items() if name != "requestState"} | self._state
        params = with_round(call.params, repeats)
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
        result = table(reply, "result")
        if call.envelope and result.get("resultType") == "input_required":
            self._state = {name: result[name] for name in ("requestState",) if name in result}
            self._idle_since = anyio.current_time()
            result["requestState"] = state_for_host()
            await self._relay.answer(call, reply)
            return
        task = result if result.get("resultType") == "task" else table(result, "task")
        if "taskId" in task:
            if self._told:
                self._relay.amend_task(task["taskId"], partial(self._tell, call))
            await self._relay.answer(call, reply)
            await self._follow(call, task["taskId"])
            return
        await self._report(*_ending(reply))
        self._tell(call, reply)
        await self._relay.answer(call, reply)

    def _tell(self, call: RelayedCall, reply: Message) -> None:
        if self._told:
            add_to_reply(reply, self._told, self._relay.tools.named(call.name), call.client)

    async def _follow(self, call: RelayedCall, id: object) -> None:
        try:
            while True:
                reply = await self._relay.ask_server(call, "tasks/get", {"taskId": id})
                if not (task := table(reply, "result")):
                    return await self._report(*_ending(reply))
                if outcome := _TASK_ENDS.get(str(task.get("status"))):
                    ending = _ending(task) if outcome == "done" and "result" in task else (outcome, None)
                    return await self._report(*ending)
                await anyio.sleep(_POLL_SECONDS)
        finally:
            if self._lease.stop:
                with anyio.move_on_after(_REPORT_SECONDS, shield=True):
                    await self._relay.ask_server(call, "tasks/cancel", {"taskId": id})

    async def _report(self, outcome: Outcome, result: Message | None) -> None:
        """A repeat of the call should find it recorded, but a slow store holds back no reply for long."""
        if self.is_over:
            return
        self.is_over, reported = True, anyio.Event()
        self._keeping.cancel()

        async def report() -> None:
            try:
                await self._lease.report(outcome, result)
            except Refusal as refusal:
                self._worker.note(f"The outcome ({outcome}) could not be recorded. {refusal.code}")
            reported.set()

        self._relay.group.start_soon(report)
        with anyio.move_on_after(_REPORT_SECONDS, shield=True):
            await reported.wait()


def _ending(reply: Message) -> tuple[Outcome, Message | None]:
    """What the tool returned is not stored: nobody has seen it, and it may hold anything."""
    if "error" in reply or not isinstance(reply.get("result"), dict):
        return "failed", {"error": "The server replied with an error, or ended before it replied."}
    if reply["result"].get("isError"):
        return "failed", {"error": "The tool reported an error."}
    return "done", None
