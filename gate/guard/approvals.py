"""Handles a tool call that needs a person: asks, waits, claims the approval, and starts the run.

From revision 2026-07-28, a server cannot send the host a request. It returns `input_required` with a
`requestState`, and the host repeats the call with the answer. Each such request is called a round here. Both
the guard and the server may need rounds, so the guard gives the host its own state, and remembers the
server's.
"""

import secrets
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import anyio
import anyio.abc
import anyio.lowlevel

from ...adapters.for_models import refusal_message
from ...adapters.mcp import FormReceipt
from ...adapters.mcp.prompts import REPLY
from ...core import Caller, Continuation, Refusal, schemas
from ...core.remembering import OFFERED
from ...library.call import Gate, GatedCall, is_outdated
from ...library.connection import AsyncConnection, settings_for, where_to_answer
from ...policy.judging import Verdict
from ...policy.rules import PolicyError
from ...server.home import SettingsError
from ...server.logs import configure_logs
from ..json_data import dict_at
from ..questions import build_gated_call, reason_to_refuse, remembered_approval
from .approved import ROUND_FIELDS, ApprovedRun
from .asking import InputRequired, Prompter
from .messages import Message, as_stored, encode, pick
from .relay import RelayedCall
from .serving import STATE_PREFIX, Guard

# Short, so that the call of a guard that was killed soon shows as lost, and can be asked again.
_LEASE = timedelta(minutes=1)
_CLAIM_SECONDS = 10
_OPENING_SECONDS = 30
_MAX_ROUNDS = 1000


@dataclass(frozen=True)
class _Round:
    """What the guard must remember until the host repeats a call."""

    call: RelayedCall
    server_state: Message
    """The server's own `requestState` and answers, if the call had them when it first came."""
    follows: FormReceipt | ApprovedRun


class GuardApprovals:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._relay = guard, guard.relay
        self._prompter: Prompter | None = None
        self._opening = anyio.Lock()
        self._origin = {"gate": "guard"}
        self._rounds: dict[str, _Round] = {}

    async def handle(self, call: RelayedCall, verdict: Verdict, deadline: float) -> None:
        state = str(call.params.get("requestState"))
        server_state = {} if state.startswith(STATE_PREFIX) else pick(call.params, *ROUND_FIELDS)
        last = self._rounds.pop(state, None)
        if last and not _is_same_call(last.call, call):
            self._rounds[state], last = last, None
        if last and isinstance(run := last.follows, ApprovedRun) and not run.is_over:
            await run.send_round(call, lambda: self._remember(call, {}, run), None)
            return
        await self.abandon_runs(like=call)
        receipt = last.follows if last and isinstance(last.follows, FormReceipt) else None
        server_state = last.server_state if last else server_state
        try:
            prompter = await self._open(call)
            is_new = not state.startswith(STATE_PREFIX)
            view = await remembered_approval(prompter.mesh, self._question(call, verdict)) if is_new else None
            if view is None:
                view = await self._wait_for_answer(prompter, call, verdict, deadline, receipt)
            else:
                self._guard.note_question(call, view.id, decision="allow", remembered=True)
                if view.work != "unclaimed" or view.action != self._guard.action(
                    call, as_stored(call.arguments)
                ):
                    await self._relay.forward(call)
                    return
            run = await self._claim(prompter.mesh, call, view)
        except InputRequired as asked:
            state = self._remember(call, server_state, asked.receipt)
            result = {"inputRequests": {REPLY: asked.request}, "requestState": state}
            await self._relay.answer(call, {"result": {"resultType": "input_required", **result}})
            return
        except Refusal as refusal:
            if is_outdated(refusal) and refusal.code == "STOPPED":
                verdict = await self._guard.judge(call, call.arguments)
                await self.handle(call, verdict, deadline)
                return
            text = refusal_message(refusal)
            if refusal.code == "STILL_PENDING" and refusal.continuation and self._prompter:
                text += f"\n{where_to_answer(self._prompter.mesh.settings, refusal.continuation, False)}"
            await self._relay.refuse(call, text)
            return
        if run is not None:
            await run.send_round(call, lambda: self._remember(call, {}, run), server_state)

    async def _wait_for_answer(
        self,
        prompter: Prompter,
        call: RelayedCall,
        verdict: Verdict,
        deadline: float,
        receipt: FormReceipt | None,
    ) -> Continuation:
        """The result is still pending if the time ran out, or the person declined to answer now."""
        worker = replace(prompter.mesh.gate.worker, tells_of_waiting=True)
        async with prompter.prompting(call, waits=self._guard.options.wait > 0) as prompt:
            if receipt is None:
                gate = Gate(worker, prompt.reach, on_question=partial(self._guard.note_question, call))
                return await gate.settled(self._question(call, verdict), deadline)
            # This call belongs to that question, and gets its answer even if a newer one has been asked.
            view = await prompt.resume(receipt, dict_at(call.params, "inputResponses", REPLY))
            return await worker.wait(view, deadline)
        return await prompter.mesh.get(prompt.id)

    def _question(self, call: RelayedCall, verdict: Verdict) -> GatedCall:
        schema = dict_at(self._relay.tools.named(call.name), "inputSchema")
        try:
            schemas.check_schema(schema)
        except (Refusal, ValueError, RecursionError):
            schema = None  # The server still checks an edit.
        stored = as_stored(call.arguments)
        # A number that is shown as text would not fit the schema, although nobody has edited it.
        as_text = {name: value for name, value in stored.items() if value != call.arguments[name]}
        if schema and as_text:
            own = dict_at(schema, "properties")
            kept = {name: {"anyOf": [own[name], {"const": as_text[name]}]} for name in as_text.keys() & own}
            schema = schema | {"properties": own | kept}
        action = self._guard.action(call, stored)
        return build_gated_call(
            verdict,
            action,
            # A server at a URL does not write this machine's files.
            losses=verdict.losses(action) if self._guard.options.server.is_local else (),
            scope=self._guard.options.server.scope,
            asker=call.client or "An agent",
            origin=self._origin,
            exact_form=encode(call.arguments, sort_keys=True).decode("ascii") if as_text else None,
            arguments_schema=schema or None,
        )

    async def _claim(
        self, mesh: AsyncConnection, call: RelayedCall, view: Continuation
    ) -> ApprovedRun | None:
        """Claim the approval and judge the call again. None if it must not run, and the model was told."""
        lease, claimed = min(_LEASE, mesh.settings.max_hold), None
        await anyio.lowlevel.checkpoint_if_cancelled()
        # Shielded, because a cancelled claim may still be recorded, and nobody would report on it.
        with anyio.move_on_after(_CLAIM_SECONDS, shield=True):
            claimed = await mesh.gate.claim(view, lease=lease)
        if claimed is None:
            raise Refusal("STORE_UNAVAILABLE", "The approval could not be claimed in time.")
        run = ApprovedRun(self._relay, mesh.gate.worker, claimed, lease, call.arguments)
        try:
            why = reason_to_refuse(await self._guard.judge(call, run.arguments), claimed)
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

    def _remember(self, call: RelayedCall, server_state: Message, follows: FormReceipt | ApprovedRun) -> str:
        """A guard has one host, so the state needs no signature. After a restart the call starts over."""
        if len(self._rounds) >= _MAX_ROUNDS:
            del self._rounds[next(iter(self._rounds))]
        state = STATE_PREFIX + secrets.token_hex(16)
        self._rounds[state] = _Round(call, server_state, follows)
        return state

    async def abandon_runs(self, like: RelayedCall | None = None) -> None:
        """Stop the runs that wait for another round: all of them, or those of the same call as `like`.

        A host that starts a call over without answering the server would otherwise hear that it is running.
        """
        for state, each in list(self._rounds.items()):
            if isinstance(each.follows, ApprovedRun) and (like is None or _is_same_call(each.call, like)):
                self._rounds.pop(state, None)
                await each.follows.abandon()

    async def _open(self, call: RelayedCall) -> Prompter:
        """Open the store on first use. If that fails, the next call tries again."""

        async def keep_open(task_status: anyio.abc.TaskStatus[None]) -> None:
            settings = settings_for(self._guard.options.store, None, None, None)
            configure_logs(settings.log_level)
            self._origin["environment"] = self._guard.options.server.digest(settings.home)
            self._origin |= {} if settings.url else OFFERED
            caller = Caller("local", "host", via="cli", client=call.client)
            async with (
                AsyncConnection(settings, caller) as mesh,
                aclosing(Prompter(self._relay, mesh)) as self._prompter,
            ):
                task_status.started()
                await anyio.sleep_forever()

        async with self._opening:
            if self._prompter is None:
                with anyio.move_on_after(_OPENING_SECONDS, shield=True):
                    await self._relay.group.start(keep_open)
        if self._prompter is None:
            raise Refusal("STORE_UNAVAILABLE", "The store could not be opened in time.")
        return self._prompter


def _is_same_call(one: RelayedCall, other: RelayedCall) -> bool:
    return (one.name, one.arguments) == (other.name, other.arguments)
