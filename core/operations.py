"""The operations as typed methods, over one entry point that takes them by name."""

from __future__ import annotations

import builtins
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any, Literal, overload

from .arguments import MISSING
from .errors import Refusal
from .model import Event, Kind, Outcome, Status, Work
from .view import Continuation, Page
from .workspaces import Drift

ID = re.compile(r"[0-9a-z]{1,64}")
Duration = str | float | timedelta
ViewOperation = Literal[
    "pause", "resume", "cancel", "get", "wait", "claim", "report", "steer", "stop", "pin", "restore"
]


def _given(named: dict[str, Any]) -> dict[str, Any]:
    """A method's own arguments, from `locals()`, so that each is named only in its signature."""
    return {name: value for name, value in named.items() if name != "self"}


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
    ) -> Continuation:
        """Record a question. The result has a `token` unless it is an approval."""
        return await self._perform("pause", _given(locals()))

    async def resume(
        self,
        id: str,
        answer: Any = MISSING,
        *,
        token: str | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Answer it. Of all who try, one gets `first`."""
        return await self._perform("resume", _given(locals()))

    async def cancel(
        self,
        id: str,
        *,
        reason: str | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> Continuation:
        """Withdraw a pending question."""
        return await self._perform("cancel", _given(locals()))

    async def get(self, id: str) -> Continuation:
        return await self._perform("get", _given(locals()))

    async def wait(self, id: str, seconds: Duration | None = None) -> Continuation:
        """Return when it is no longer pending, or the time is up. None waits without limit; 0 only reads."""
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
    ) -> Page:
        """Newest first. By default: the unfinished, and what was settled in the last 7 days.

        Long fields are cut short unless `full`.
        """
        return await self._perform("list", _given(locals()))

    async def resolve(self, prefix: str) -> str:
        """The one id that begins with this."""
        given = {"status": "all", "prefix": prefix, "limit": 1}
        found: Page = await self._perform("list", given) if ID.fullmatch(prefix) else Page([])
        if found.cursor is not None:
            raise Refusal("INVALID_REQUEST", f"Several ids begin with {prefix}. Give more of it.")
        if not found.items:
            raise Refusal("NOT_FOUND", "You have no continuation with this id. Use list to find it.")
        return found.items[0].id

    async def diff(self, id: str, *, workspace: str | PurePath | None = None, outcome: bool = False) -> Drift:
        """What changed since the snapshot: in the directory as it is now, or by the final report."""
        return await self._perform("diff", _given(locals()))

    async def restore(
        self, id: str, into: str | PurePath, *, home: bool = False, outcome: bool = False
    ) -> Continuation:
        """Rebuild the snapshot in a new or empty directory, or in a clean clone."""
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
    ) -> Continuation:
        """Become the one worker that acts on the answer. A key must be random for each attempt."""
        return await self._perform("claim", _given(locals()))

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
        """Renew the lease with `progress`, or say how it ended. Obey the result's `instruction`."""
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
        """Send the holder a note, which its next report brings it."""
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
        """Stop work that is unclaimed, ask its holder to stop, or close work that is lost."""
        return await self._perform("stop", _given(locals()))
