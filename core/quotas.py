"""What one key may use of a server that it shares: open waits, changes, pending pauses, and time.

None of this decides anything about a continuation. It only delays or refuses a key's requests, so that one
busy key cannot slow the others down. Each process keeps its own counts.
"""

import math
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from . import formats
from .errors import Refusal
from .identity.authority import TOKEN_HOLDER
from .limits import Limits
from .model import State
from .ports import PART, Log, Query, Slice
from .scheduling import LARGE

_CHANGE_BYTES = 16 * 1024
_BURST_SECONDS = 1.0
# Under the 5 s that many HTTP clients wait for a reply.
_LONGEST_HOLD = 4.0
# A key that ignores Retry-After would otherwise keep the server busy refusing it.
_REFUSAL_SECONDS = 0.25
# Counting what is pending takes about a twentieth of the time that these allow for it.
_COUNTED_A_SECOND, _BYTES_COUNTED_A_SECOND = 2000, 20 * 2**20
_FEW_CHANGES, _LONGEST_DEFERRAL = 4, 0.25
_BESIDE_OTHERS, _NEIGHBOUR_SECONDS = 2, 10.0
_FEW_STREAMS = 32
# Sending what was read takes about twice as long again, which leaves streams a fifth of the time.
_REST_PER_READ, _LONGEST_REST = 15, 0.05

Lock = AbstractAsyncContextManager[Any]


@dataclass(slots=True)
class _Use:
    counting: Lock
    reading: Lock
    starting: Lock
    thread: Lock
    changing: int = 0
    started: int = 0
    """How many of its changes have been let through and are still running."""
    waits: int = 0
    streams: int = 0
    """How many of its waits follow the feed."""
    paid_until: float = -math.inf
    """When its changes so far would have ended, had they come at the allowed rate."""
    pending: int = 0
    pending_bytes: int = 0
    """These two are the last count plus what the key has paused here since. Some may have been settled."""
    committing: int = 0
    committing_bytes: int = 0
    uncounted: float = math.inf
    """How much the key has added since the last count, as a fraction of its limit."""
    count_again_at: float = -math.inf
    read_again_at: float = -math.inf


class Quotas:
    """Tracks each key's use in this process. `sleep` and `lock` come from the server's event loop."""

    def __init__(
        self,
        limits: Limits,
        sleep: Callable[[float], Awaitable[object]],
        lock: Callable[[], Lock],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._limits = limits
        self._sleep = sleep
        self._clock = clock
        self._uses: defaultdict[str, _Use] = defaultdict(lambda: _Use(lock(), lock(), lock(), lock()))
        self._ahead = 0
        self._went_ahead: dict[str, float] = {}
        """The last two keys whose changes went ahead, and when."""

    def has_reserve(self, name: str, open_waits: int) -> bool:
        """Whether a key may open a wait although the process is full. Each has a reserve beyond the limit."""
        most = self._limits.max_open_waits
        return self._uses[name].waits < most * self._limits.key_wait_share and open_waits < 2 * most

    @contextmanager
    def waiting(self, name: str, *, on_feed: bool) -> Generator[None]:
        use = self._uses[name]
        use.waits += 1
        use.streams += on_feed
        try:
            yield
        finally:
            use.waits -= 1
            use.streams -= on_feed

    @asynccontextmanager
    async def changing(self, name: str, size: int, changes: int = 1) -> AsyncGenerator[None]:
        """Wrap a change. A key with many changes under way lets keys with few go first."""
        use = self._uses[name]
        use.changing += 1
        ahead = use.changing <= _FEW_CHANGES
        try:
            if name != TOKEN_HOLDER:  # Strangers share this name, and each token settles one pause.
                await self._keep_to_rate(use, size, changes)
            if not ahead:
                await self._let_others_go_first(name, use)
            with self._started(name, use, ahead):
                yield
        finally:
            use.changing -= 1

    def thread(self, name: str) -> Lock:
        """Each API key gets one worker thread, since every thread competes with the event loop."""
        return self._uses[name].thread

    @contextmanager
    def _started(self, name: str, use: _Use, ahead: bool) -> Generator[None]:
        if ahead:
            others = [each for each in self._went_ahead.items() if each[0] != name]
            self._went_ahead = dict([*others[-1:], (name, self._clock())])
        use.started += 1
        self._ahead += ahead
        try:
            yield
        finally:
            use.started -= 1
            self._ahead -= ahead

    def _has_neighbour(self, name: str) -> bool:
        since = self._clock() - _NEIGHBOUR_SECONDS
        return any(other != name and at > since for other, at in self._went_ahead.items())

    async def _let_others_go_first(self, name: str, use: _Use) -> None:
        """Start one change in each turn of the event loop, which keeps the turns short for everyone else.

        Beside another key few share a commit, since all their replies and next requests come in one turn.
        """
        until = self._clock() + _LONGEST_DEFERRAL
        async with use.starting:
            await self._sleep(0)
            while self._clock() < until and (
                self._ahead or (use.started >= _BESIDE_OTHERS and self._has_neighbour(name))
            ):
                await self._sleep(0.001)

    async def _keep_to_rate(self, use: _Use, size: int, changes: int) -> None:
        """Hold a change until its key's rate allows it, or refuse it if that is too far off."""
        now, rate = self._clock(), self._limits.max_key_changes_per_second
        hold = use.paid_until - _BURST_SECONDS - now
        if hold > _LONGEST_HOLD:
            cause = f"This key makes over {rate:,} changes a second (`max_key_changes_per_second`)."
            seconds = math.ceil(hold - _LONGEST_HOLD)
            await self._sleep(_REFUSAL_SECONDS)
            raise Refusal("BUSY", f"{cause} Try again in {seconds} s.", retry_after=seconds)
        weight = changes + size // _CHANGE_BYTES
        use.paid_until = max(use.paid_until, now) + weight / rate
        if hold > 0:
            await self._sleep(hold)

    @asynccontextmanager
    async def room_for(self, state: State, log: Log) -> AsyncGenerator[None]:
        """Wrap the commit of a new pause. Refuses it if the key has too many pending."""
        use, limits = self._uses[state.owner], self._limits
        if (size := _size(state)) >= LARGE:
            await self._sleep(0)
        async with use.counting:
            # Other processes pause too, so it is counted again well before it seems full.
            if use.uncounted >= 0.1 or (self._excess(use, size) and self._clock() >= use.count_again_at):
                await self._count(use, state.owner, log)
            if not (excess := self._excess(use, size)):
                use.uncounted += max(1 / limits.max_key_pending, size / limits.max_key_pending_bytes)
                use.committing += 1
                use.committing_bytes += size
        if excess:
            await self._sleep(_REFUSAL_SECONDS)
            seconds = max(1, math.ceil(use.count_again_at - self._clock()))
            advice = f"Cancel some or wait for answers, then try again in {seconds} s."
            raise Refusal("TOO_LARGE", f"This key may have {excess}. {advice}", retry_after=seconds)
        try:
            yield
        finally:
            use.committing -= 1
            use.committing_bytes -= size
            use.pending += 1
            use.pending_bytes += size

    def _excess(self, use: _Use, size: int) -> str | None:
        most, most_bytes = self._limits.max_key_pending, self._limits.max_key_pending_bytes
        if use.pending + use.committing >= most:
            return f"at most {most:,} pending pauses (`max_key_pending`)"
        if use.pending_bytes + use.committing_bytes + size > most_bytes:
            return f"at most {most_bytes:,} bytes in pending pauses (`max_key_pending_bytes`)"
        return None

    async def _count(self, use: _Use, owner: str, log: Log) -> None:
        """Count the key's pending pauses. One committed meanwhile may count twice, but is never missed."""
        use.pending, use.pending_bytes, use.uncounted = 0, 0, math.inf
        query = Query(limit=100, slices=[Slice("pending", overdue=False)], owner=owner, max_size=PART)
        while rows := (await log.page(query)).rows:
            use.pending += len(rows)
            use.pending_bytes += sum(_size(row.state) for row in rows)
            query = replace(query, before=rows[-1].number)
        rest = use.pending / _COUNTED_A_SECOND + use.pending_bytes / _BYTES_COUNTED_A_SECOND
        use.uncounted, use.count_again_at = 0, self._clock() + round(rest, 1)

    @asynccontextmanager
    async def reading_feed(self, name: str) -> AsyncGenerator[None]:
        """Wrap a read of the feed. One commit wakes all of a key's streams, so they take turns.

        If it has many, they leave most of the time to other keys.
        """
        use = self._uses[name]
        if use.streams <= _FEW_STREAMS:
            yield
            return
        async with use.reading:
            if (rest := use.read_again_at - self._clock()) > 0:
                await self._sleep(rest)
            began = time.thread_time()
            yield
            rest = min(_REST_PER_READ * (time.thread_time() - began), _LONGEST_REST)
            use.read_again_at = max(use.read_again_at, self._clock() - _LONGEST_REST) + rest


def _size(state: State) -> int:
    return len(formats.write(state).encode("utf-8"))
