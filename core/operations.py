"""The operations: one table of them, and a typed method for each."""

from __future__ import annotations

import builtins
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any, Literal, overload

from . import arguments, formats
from .arguments import MISSING
from .errors import Refusal
from .model import Event, Kind, Outcome, Status, Until, Work
from .values import assemble
from .view import Claimed, Continuation, Page
from .workspaces import Drift

ID = re.compile(r"[0-9a-z]{1,64}")
Duration = str | float | timedelta
ViewOperation = Literal[
    "pause",
    "resume",
    "cancel",
    "get",
    "wait",
    "claim",
    "report",
    "steer",
    "stop",
    "pin",
    "restore",
    "waiting",
]


@dataclass(frozen=True, slots=True)
class Operation:
    arguments: type[Any]
    summary: str
    result: Any = Continuation
    changes: bool = True
    """Whether it changes anything: the record, or for `restore` a directory."""


OPERATIONS = {
    "pause": Operation(arguments.Pause, "Record a question"),
    "list": Operation(arguments.List, "List continuations, newest first", Page, changes=False),
    "get": Operation(arguments.Get, "Read it", changes=False),
    "wait": Operation(arguments.Wait, "Wait until it is settled, or its work has ended", changes=False),
    "history": Operation(arguments.Get, "Read its events, oldest first", list[Event], changes=False),
    "resume": Operation(arguments.Resume, "Answer it, with an approver's key or with its token and no key"),
    "cancel": Operation(arguments.Cancel, "Withdraw it while it is pending"),
    "waiting": Operation(arguments.StillWaiting, "Say for how much longer a gate's agent will wait"),
    "claim": Operation(arguments.Claim, "Become the one worker that acts on the answer"),
    "report": Operation(arguments.Report, "Renew the lease, or say how the work ended"),
    "steer": Operation(arguments.SteerWork, "Send the holder a note"),
    "stop": Operation(arguments.Stop, "Stop unclaimed work, ask its holder to stop, or close lost work"),
    "pin": Operation(arguments.Pin, "Exempt it from retention, or no longer"),
    "diff": Operation(
        arguments.DiffWorkspace, "See what changed in its workspace since the pause", Drift, changes=False
    ),
    "restore": Operation(arguments.Restore, "Rebuild its workspace in a directory of the server"),
}


def operation_named(name: str) -> Operation:
    if name not in OPERATIONS:
        raise Refusal("INVALID_REQUEST", f"There is no operation {name!r}.")
    return OPERATIONS[name]


def _given(named: dict[str, Any]) -> dict[str, Any]:
    """A method's own arguments, from `locals()`, so that each is named only in its signature."""
    given = named.copy()
    del given["self"]
    return given


class Operations(ABC):
    """Every method raises `Refusal` when it is refused."""

    @abstractmethod
    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any: ...

    @overload
    async def perform(self, operation: ViewOperation, given: Mapping[str, Any]) -> Continuation: ...
    @overload
    async def perform(self, operation: Literal["list"], given: Mapping[str, Any]) -> Page: ...
    @overload
    async def perform(
        self, operation: Literal["history"], given: Mapping[str, Any]
    ) -> builtins.list[Event]: ...
    @overload
    async def perform(self, operation: Literal["diff"], given: Mapping[str, Any]) -> Drift: ...
    async def perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        """Carry out an operation on arguments straight from the wire. They are checked here."""
        return await self._perform(operation, given)

    async def pause(
        self,
        message: str,
        *,
        kind: Kind | None = None,
        choices: builtins.list[str] | builtins.list[dict[str, Any]] | None = None,
        schema: dict[str, Any] | None = None,
        action: Mapping[str, Any] | None = None,
        approvals: int | None = None,
        url: str | None = None,
        note: str | None = None,
        thread: str | None = None,
        idempotency_key: str | None = None,
        expires_in: Duration | None = None,
        expires_at: datetime | str | None = None,
        workspace: str | PurePath | None = None,
        metadata: dict[str, Any] | None = None,
        scope: str | None = None,
        call: str | None = None,
        follows: str | None = None,
        claim_within: Duration | None = None,
        arguments_schema: dict[str, Any] | None = None,
        to: str | builtins.list[str] | None = None,
        escalate: dict[str, Any] | None = None,
        self_approval: bool | None = None,
        demands: Sequence[Mapping[str, Any]] | None = None,
    ) -> Continuation:
        """Record a question, and return at once. The result has a `token` unless it is an approval.

        Args:
            message: The question, for a person to read.
            kind: By default "approval" with an `action`, "authorization" with a `url`, else "input".
            choices: The allowed answers to an input, as texts or as `{"label", "description"}`.
            schema: A JSON Schema that an input's answer must fit.
            action: `{"name", "arguments"}`: exactly what will be done, once, if it is approved.
            approvals: How many people must approve.
            url: Where the person signs in or pays, for an authorization.
            note: For whoever carries on.
            thread: Groups the pauses of one job.
            idempotency_key: A repeat with the same key and thread makes no second pause.
            expires_in: Such as "15m". By default 7 days.
            expires_at: A time with its offset, instead.
            workspace: A directory whose files are kept with the question.
            metadata: Your own JSON object.
            scope: Where it is asked from, such as a function or a directory. The person is shown it.
            call: Returns the last pause with this name, if you have made one, whatever its thread.
            follows: That pause's id. Makes a new one, unless that is still waiting, approved or running.
            claim_within: How long an approval may wait for its claim.
            arguments_schema: A JSON Schema that an approver's edit of the arguments must fit.
            to: The people and groups who may answer. Nobody else does, and there is no token.
            escalate: `{"after": "15m", "to": [...]}`. From then on these people count too, and are told.
            self_approval: False rules out the person for whom you act.
            demands: Those of rules that you have applied yourself, as the view's `demands` has them.
        """
        return await self._perform("pause", _given(locals()))

    async def resume(
        self,
        id: str,
        answer: Any = MISSING,
        *,
        token: str | None = None,
        remember: Duration | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Answer it, as a person or with the `token` that `pause` returned. Of all who try, one gets `first`.

        An approval's `answer` is `{"approved": True}`, perhaps with a `comment` or edited `arguments`.
        With `remember`, it also lets repeats of a held tool call pass for that long.
        As on every change, `idempotency_key` makes a retry safe, and `if_version` makes it conditional.
        """
        return await self._perform("resume", _given(locals()))

    async def cancel(
        self,
        id: str,
        *,
        reason: str | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Withdraw a pending question. The `reason` goes on record."""
        return await self._perform("cancel", _given(locals()))

    async def get(self, id: str) -> Continuation:
        """Read it as it stands."""
        return await self._perform("get", {"id": id})

    async def wait(
        self, id: str, seconds: Duration | None = None, *, until: Until | None = None
    ) -> Continuation:
        """Return when it is no longer pending, or `seconds` are up. None waits without limit; 0 only reads.

        With `until="ended"`, it also waits while the work is approved and has not ended.
        """
        return await self._perform("wait", _given(locals()))

    async def list(
        self,
        *,
        status: Status | Literal["all"] | None = None,
        work: Work | None = None,
        thread: str | None = None,
        cursor: str | None = None,
        limit: int = 20,
        full: bool = False,
        for_me: bool | None = None,
    ) -> Page:
        """Newest first. By default: the unfinished, and what was settled in the last 7 days.

        Long fields are cut short unless `full`. `for_me` keeps only the pending ones that your answer
        would count for; such a page may be short, or empty, and still have a `cursor`.
        """
        return await self._perform("list", _given(locals()))

    async def resolve(self, prefix: str) -> str:
        """The one id that begins with this."""
        given = {"status": "all", "prefix": prefix, "limit": 1}
        found: Page = await self._perform("list", given) if ID.fullmatch(prefix) else Page([])
        if found.cursor is not None or len(found.items) + found.left_out > 1:
            raise Refusal("INVALID_REQUEST", f"Several ids begin with {prefix}. Give more of it.")
        if found.left_out:
            raise formats.newer("This continuation")
        if not found.items:
            raise Refusal("NOT_FOUND", "You have no continuation with this id. Use list to find it.")
        return found.items[0].id

    async def diff(self, id: str, *, workspace: str | PurePath | None = None, outcome: bool = False) -> Drift:
        """What changed since the snapshot: in the directory as it is now, or by the final report."""
        return await self._perform("diff", _given(locals()))

    async def restore(
        self, id: str, into: str | PurePath, *, home: bool = False, outcome: bool = False
    ) -> Continuation:
        """Rebuild the snapshot `into` a new or empty directory, or a clean clone.

        `home` also restores the agent's own files. `outcome` takes the snapshot of the final report.
        """
        return await self._perform("restore", _given(locals()))

    async def pin(
        self,
        id: str,
        *,
        pinned: bool = True,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Exempt it from retention, or with `pinned=False` no longer."""
        return await self._perform("pin", _given(locals()))

    async def history(self, id: str) -> builtins.list[Event]:
        """Its events, oldest first."""
        return await self._perform("history", _given(locals()))

    async def claim(
        self,
        id: str,
        *,
        action: Mapping[str, Any] | None = None,
        lease: Duration | None = None,
        takeover: bool = False,
        workspace: str | PurePath | None = None,
        accept_drift: bool = False,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Claimed:
        """Become the one worker that acts on the answer. Run the result's `action`, then `report`.

        Args:
            action: What you are about to run. It is refused unless that is what was approved.
            lease: How long until your next report. Past it, the work counts as lost.
            takeover: Take lost work, which may have run already.
            workspace: A restored copy to work in.
            accept_drift: Go ahead although the workspace has changed.
            idempotency_key: Must be random for each attempt.
        """
        view: Continuation = await self._perform("claim", _given(locals()))
        return assemble(Claimed, dict(vars(view)))

    async def report(
        self,
        id: str,
        *,
        claim: str,
        outcome: Outcome,
        result: Any = None,
        seen: int = 0,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Renew the lease with the outcome "progress", or say "done", "failed" or "stopped".

        `result` is any JSON, for the record. `seen` is the number of the last steer that you have read.
        Obey the `instruction` that comes back.
        """
        return await self._perform("report", _given(locals()))

    async def steer(
        self,
        id: str,
        text: str,
        *,
        attempt: int | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Send the worker a note, which its next report brings it. After a takeover, name the `attempt`."""
        return await self._perform("steer", _given(locals()))

    async def stop(
        self,
        id: str,
        *,
        attempt: int | None = None,
        reason: str | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Stop work that is not yet running, ask its worker to stop, or close work that is lost."""
        return await self._perform("stop", _given(locals()))
