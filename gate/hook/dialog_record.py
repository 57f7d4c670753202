"""Makes the record say what really happened in Claude Code's dialog.

The host tells no hook of a Yes. That shows only when the tool has ended, and by then the question may have
been answered elsewhere. If that answer was for something other than what ran, it stays on record, and a
second record says what ran, and why. Every step here can be repeated, since two hooks may take it at once.
"""

import time
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ...core import Action, Claimed, Continuation, Continuations, Refusal, values
from ...core.display.summaries import status_word
from ...core.earlier_runs import NOT_RUN
from ...core.text import shorten
from ...library.connection import AsyncConnection
from ...server.local_user import person
from ..json_data import Data
from ..policies import Policies
from .connecting import lease_for
from .dialogs import REFUSED, Dialog, Dialogs, seems_over, seems_started
from .recording import CallRecord

_UNAVAILABLE = ("BUSY", "STORE_UNAVAILABLE")
_COMMENT_FOLLOWS = "the user said:\n"
_MAX_TEXT_LENGTH = 2000
_KEPT_SECONDS = timedelta(days=7).total_seconds()


class DialogRecord:
    def __init__(self, connection: AsyncConnection, dialog: Dialog) -> None:
        service = connection.operations
        assert isinstance(service, Continuations)
        self._connection, self._id, self._title = connection, dialog.id, service.caller.client
        self._gate = service
        # What has run is recorded whatever the policy has come to say since.
        self._witness = Continuations(service.store, service.caller, limits=service.limits)
        self._person = self._witness.acting_as(replace(person(), via="host", client=self._title))

    async def claim(self, id: str | None = None) -> Claimed:
        """Either hook gets a claim. `first` is true only for the one that came first."""
        gate, lease = self._witness if id else self._gate, await lease_for(self._connection)
        return await gate.claim(id or self._id, idempotency_key=f"dialog {self._id}", lease=lease)

    async def claim_what_ran(self, action: Action | None) -> Claimed:
        """Record the Yes. `action` is what ran, if that may not be what was asked."""
        view, asked = await self._gate.get(self._id), (await self._gate.history(self._id))[0].data["action"]
        ran: Action = action or asked
        is_rewritten = values.digest(ran) not in map(values.digest, (asked, view.action))
        if is_rewritten:
            await self._withdraw(f"{self._title} ran the call with other arguments.")
        view = await self._answer(self._id, {"approved": True})
        if view.approved and values.digest(view.action) == values.digest(ran):
            with _unless_unavailable():
                return await self.claim(self._id)
        if view.work in ("unclaimed", "held", "lost"):
            how = "with other arguments" if is_rewritten else "as it was asked"
            await self.did_not_run(f"{self._title} had already started the call {how}.")
        late = "approved with an edit" if view.approved and view.action != ran else status_word(view)
        fault = "showed other arguments, which the host or another hook then changed"
        why = f"This ran after a Yes in {self._title}'s dialog. Its question, {view.id}, "
        why += f"{fault}." if is_rewritten else f"was {late} too late."
        second = await self._again(view, why, action=ran)
        await self._answer(second.id, {"approved": True})
        return await self.claim(second.id)

    async def ran(self, facts: Data) -> None:
        if "answer" in facts:
            await self._answered(facts["answer"])
            return
        claimed = await self.claim_what_ran(facts["action"])
        outcome, result = facts["ending"]
        await self._witness.report(claimed.id, claim=claimed.claim, outcome=outcome, result=result)

    async def refused(self, response: str) -> None:
        """`response` is what the host told the model in place of the tool's result."""
        view, comment = await self._gate.get(self._id), response.partition(_COMMENT_FOLLOWS)[2].strip()
        comment = shorten(comment, _MAX_TEXT_LENGTH)
        if not response.startswith(REFUSED):
            await self._withdraw(f"{self._title} closed its dialog, and did not say that the call ran.")
            return
        if view.kind == "approval":
            await self._answer(self._id, {"approved": False} | ({"comment": comment} if comment else {}))
        await self.closed(comment)

    async def closed(self, comment: str = "") -> None:
        await self._withdraw(f"It was declined in {self._title}'s dialog. {comment}".strip())
        await self.did_not_run(f"it was declined in {self._title}'s dialog first.")

    async def did_not_run(self, why: str) -> None:
        """End an approval from elsewhere, if there is one."""
        with _unless_unavailable():
            claimed = await self.claim(self._id) if (await self._gate.get(self._id)).approved else None
            if claimed:
                await self._witness.report(
                    self._id, claim=claimed.claim, outcome="failed", result={NOT_RUN: why}
                )

    async def _answered(self, answer: Any) -> None:
        view = await self._answer(self._id, answer)
        if view.status == "pending":
            said = shorten(values.encode(answer).decode("utf-8"), _MAX_TEXT_LENGTH)
            await self._withdraw(f"In {self._title}'s dialog, the answer was: {said}")
        elif view.answer != answer:
            why = f"{self._title} went on with this answer. The one to {view.id} came too late."
            await self._answer((await self._again(view, why, schema={})).id, answer)

    async def _answer(self, id: str, answer: Any) -> Continuation:
        with _unless_unavailable():
            return await self._person.resume(id, answer)
        return await self._gate.get(id)

    async def _withdraw(self, reason: str) -> None:
        with _unless_unavailable():
            await self._person.cancel(self._id, reason=reason)

    async def _again(self, view: Continuation, message: str, **question: Any) -> Continuation:
        gate = {"origin": view.origin, "fingerprint": values.digest(view.id), "losses": view.losses or []}
        fields = {"message": message, "scope": view.scope, "call": f"after {view.id}", "gate": gate}
        return await self._witness.perform("pause", fields | question)


@contextmanager
def _unless_unavailable() -> Generator[None]:
    """Any other refusal means that someone else has settled it."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code in _UNAVAILABLE:
            raise


async def record_ran(connection: AsyncConnection, dialogs: Dialogs, dialog: Dialog) -> None:
    with _unless_unavailable():
        if dialog.ran is not None:
            await DialogRecord(connection, dialog).ran(dialog.ran)
    dialogs.remove(dialog)


async def record_closed(connection: AsyncConnection, dialogs: Dialogs, dialog: Dialog, started: bool) -> None:
    """The call is over, and no event will say so."""
    record = DialogRecord(connection, dialog)
    if started:
        await record.ran({"action": None, "ending": ["failed", {"error": "It was interrupted."}]})
    else:
        await record.closed()
        CallRecord(Policies(), dialog.log_id).was_refused()
    dialogs.remove(dialog)


async def close_left_over(connection: AsyncConnection, dialogs: Dialogs) -> None:
    """Earlier hooks left these behind, because the store was down or they were killed."""
    for dialog in dialogs.all():
        if dialog.ran is not None or time.time() - dialog.at > _KEPT_SECONDS:
            await record_ran(connection, dialogs, dialog)
        elif seems_over(dialog):
            with _unless_unavailable():
                await record_closed(connection, dialogs, dialog, seems_started(dialog))
