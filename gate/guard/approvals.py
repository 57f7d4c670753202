"""A tool call that needs a person: ask, wait, claim, and hand it to its run."""

import secrets
import time
from dataclasses import dataclass
from datetime import timedelta

import anyio
import anyio.abc
import anyio.lowlevel

from ...adapters.mcp import FormReceipt
from ...core import Caller, Continuation, Refusal, schemas
from ...library.call import Gate, GatedCall, is_outdated
from ...library.connection import AsyncConnection, where_to_answer
from ...policy.judging import Verdict
from ...policy.rules import PolicyError
from ...server.home import SettingsError
from ...server.logs import configure_logs
from ..questions import gated_call, not_run, objection
from .approved import Run, with_round
from .asking import Asking, InputRequired
from .messages import Message, as_stored, encode, table
from .relay import RelayedCall
from .serving import STATE, Guard

# Short, so that the call of a guard that was killed soon shows as lost, and can be asked again.
_LEASE = timedelta(minutes=1)
_CLAIM_SECONDS = 10
_OPENING_SECONDS = 30
_MOST_ROUNDS = 1000
_REPLY = "answer"


@dataclass(frozen=True)
class _Round:
    """What we must know when the host repeats a call, as it does from 2026-07-28 to bring an answer."""

    call: RelayedCall
    first: Message
    """The server's own state, if the call had one when it first came."""
    follows: FormReceipt | Run


class GuardApprovals:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._relay = guard, guard.relay
        self._asking: Asking | None = None
        self._opening = anyio.Lock()
        self._origin = {"gate": "guard"}
        self._rounds: dict[str, _Round] = {}

    async def take(self, call: RelayedCall, verdict: Verdict, wait: float) -> None:
        deadline = time.monotonic() + wait
        state = str(call.params.get("requestState"))
        first = {} if state.startswith(STATE) else with_round({}, call.params)
        last = self._rounds.pop(state, None)
        if last and not _are_alike(last.call, call):
            self._rounds[state], last = last, None
        if last and isinstance(run := last.follows, Run) and not run.is_over:
            await run.go(call, lambda: self._remember(call, {}, run), None)
            return
        await self._abandon_runs_like(call)
        receipt = last.follows if last and isinstance(last.follows, FormReceipt) else None
        first = last.first if last else first
        try:
            asking = await self._open(call)
            view = await self._settled(asking, call, verdict, deadline, receipt)
            run = await self._claim(asking.mesh, call, view)
        except InputRequired as asked:
            state = self._remember(call, first, asked.receipt)
            result = {"inputRequests": {_REPLY: asked.request}, "requestState": state}
            await self._relay.answer(call, {"result": {"resultType": "input_required", **result}})
            return
        except Refusal as refusal:
            if is_outdated(refusal) and refusal.code == "STOPPED":
                verdict = await self._guard.judge(call, call.arguments)
                await self.take(call, verdict, max(deadline - time.monotonic(), 0))
                return
            text = not_run(refusal)
            if refusal.code == "STILL_PENDING" and refusal.continuation and self._asking:
                text += f"\n{where_to_answer(self._asking.mesh.settings, refusal.continuation, False)}"
            await self._relay.refuse(call, text)
            return
        if run is not None:
            await run.go(call, lambda: self._remember(call, {}, run), first)

    async def _settled(
        self,
        asking: Asking,
        call: RelayedCall,
        verdict: Verdict,
        deadline: float,
        receipt: FormReceipt | None,
    ) -> Continuation:
        """Still pending if the time ran out, or the person declined to answer now."""
        worker = asking.mesh.gate.worker
        async with asking.during(call, waits=self._guard.options.wait > 0) as visit:
            if receipt is None:
                return await Gate(worker, visit.reach).settled(self._question(call, verdict), deadline)
            # It has joined that question, and gets its ending, whatever has been asked since.
            view = await visit.resume(receipt, table(call.params, "inputResponses", _REPLY))
            return await worker.wait(view, deadline)
        return await asking.mesh.get(visit.id)

    def _question(self, call: RelayedCall, verdict: Verdict) -> GatedCall:
        schema = table(self._relay.tools.named(call.name), "inputSchema")
        try:
            schemas.check_schema(schema)
        except (Refusal, ValueError, RecursionError):
            schema = None  # The server still checks an edit.
        stored = as_stored(call.arguments)
        # A number that is shown as text would not fit the schema, although nobody has edited it.
        as_text = {name: value for name, value in stored.items() if value != call.arguments[name]}
        if schema and as_text:
            own = table(schema, "properties")
            kept = {name: {"anyOf": [own[name], {"const": as_text[name]}]} for name in as_text.keys() & own}
            schema = schema | {"properties": own | kept}
        return gated_call(
            verdict,
            self._guard.action(call, stored),
            scope=self._guard.options.server.scope,
            asker=call.client or "An agent",
            origin=self._origin,
            exact_form=encode(call.arguments, sort_keys=True).decode("ascii") if as_text else None,
            arguments_schema=schema or None,
        )

    async def _claim(self, mesh: AsyncConnection, call: RelayedCall, view: Continuation) -> Run | None:
        """None if it is not to run after all, and the model has been told."""
        lease, claimed = min(_LEASE, mesh.settings.max_hold), None
        await anyio.lowlevel.checkpoint_if_cancelled()
        # A claim that is cut off may still be made, and nobody would report on it.
        with anyio.move_on_after(_CLAIM_SECONDS, shield=True):
            claimed = await mesh.gate.claim(view, lease=lease)
        if claimed is None:
            raise Refusal("STORE_UNAVAILABLE", "The approval could not be claimed in time.")
        run = Run(self._relay, mesh.gate.worker, claimed, lease, call.arguments)
        try:
            why = objection(await self._guard.judge(call, run.arguments), claimed)
            await anyio.lowlevel.checkpoint_if_cancelled()
        except BaseException as error:
            broken = isinstance(error, PolicyError | SettingsError)
            await run.decline("the policy could not be read." if broken else "its caller had left.")
            raise
        if why is None:
            return run
        await run.decline("the policy did not let it run as approved.")
        edited = "A person edited the arguments. " if run.is_edited else ""
        await self._relay.refuse(call, f"{edited}Not run, although it was approved: {why} Tell the user.")
        return None

    def _remember(self, call: RelayedCall, first: Message, follows: FormReceipt | Run) -> str:
        """A guard has one host, so nothing need be sealed. After a restart the call just begins again."""
        if len(self._rounds) >= _MOST_ROUNDS:
            del self._rounds[next(iter(self._rounds))]
        state = STATE + secrets.token_hex(16)
        self._rounds[state] = _Round(call, first, follows)
        return state

    async def _abandon_runs_like(self, call: RelayedCall) -> None:
        """The host has begun again without answering the server, and would be told that it is running."""
        for state, each in list(self._rounds.items()):
            if isinstance(each.follows, Run) and _are_alike(each.call, call):
                self._rounds.pop(state, None)
                await each.follows.abandon()

    async def _open(self, call: RelayedCall) -> Asking:
        """A store that cannot be opened is tried again for the next call."""

        async def hold(task_status: anyio.abc.TaskStatus[None]) -> None:
            settings = self._guard.options.settings()
            configure_logs(settings.log_level)
            self._origin["environment"] = self._guard.options.server.digest(settings.home)
            caller = Caller("local", "host", via="cli", client=call.client)
            async with AsyncConnection(settings, caller) as mesh, Asking(self._relay, mesh) as self._asking:
                task_status.started()
                await anyio.sleep_forever()

        async with self._opening:
            if self._asking is None:
                with anyio.move_on_after(_OPENING_SECONDS, shield=True):
                    await self._relay.group.start(hold)
        if self._asking is None:
            raise Refusal("STORE_UNAVAILABLE", "The store could not be opened in time.")
        return self._asking

    async def close(self) -> None:
        for each in list(self._rounds.values()):
            if isinstance(each.follows, Run):
                await each.follows.abandon()


def _are_alike(one: RelayedCall, other: RelayedCall) -> bool:
    return (one.name, one.arguments) == (other.name, other.arguments)
