"""The metrics, and the counts behind the gauges."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial

import anyio.lowlevel
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from ...core import formats, lifecycle
from ...core.model import Stage, State
from ...core.ports import Log, Query, Slice

SCOPE = "pausemesh"
PENDING = "pausemesh.pending"
UNCLAIMED = "pausemesh.unclaimed"
LOST = "pausemesh.lost"
WAITING = "pausemesh.notices.waiting"
LAG = "pausemesh.notices.lag"

_GAUGES = {
    PENDING: ("{continuation}", "Questions that wait for an answer."),
    UNCLAIMED: ("{continuation}", "Approved work that no worker has claimed."),
    LOST: ("{continuation}", "Work whose worker stopped reporting, and that nobody has stopped."),
    WAITING: ("{notice}", "Notices that are due and not delivered."),
    LAG: ("s", "How long the oldest notice has been due."),
}
# People take from a second to a week to answer, and the default buckets end within hours.
_ANSWER_SECONDS = [1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 14_400, 43_200, 86_400, 259_200, 604_800]
# The default buckets are made for milliseconds.
_REQUEST_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]

Readings = Mapping[str, Sequence[Observation]]

_COUNTED: tuple[Stage, ...] = ("pending", "unclaimed", "held", "lost")
_ENTERING = {event for (_, event), stage in lifecycle.MOVES.items() if stage in _COUNTED} | {"resumed"}
_LEAVING = {event for _, event in lifecycle.MOVES} - _ENTERING
_PAGE = 200
# The feed can miss changes: retention may delete unread events, and restoring a backup adds none.
_RECOUNT_AFTER = timedelta(hours=1)


class Instruments:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter(SCOPE)
        self.readings: Readings = {}
        """Always replaced whole. The exporter's thread reads this, so it never waits for the store."""
        self.time_to_answer = meter.create_histogram(
            "pausemesh.time_to_answer",
            "s",
            "From a pause to its answer.",
            explicit_bucket_boundaries_advisory=_ANSWER_SECONDS,
        )
        self.request_duration = meter.create_histogram(
            "pausemesh.request.duration",
            "s",
            "How long an operation took, whether or not it was refused.",
            explicit_bucket_boundaries_advisory=_REQUEST_SECONDS,
        )
        self.refusals = meter.create_counter("pausemesh.refusals", "{refusal}", "Requests that were refused.")
        for name, (unit, description) in _GAUGES.items():
            meter.create_observable_gauge(name, [partial(self._observe, name)], unit, description)

    def _observe(self, name: str, options: CallbackOptions) -> Sequence[Observation]:
        return self.readings.get(name, ())


@cache
def instruments_of(provider: MeterProvider) -> Instruments:
    """Cached, because a provider keeps only the first callback that is registered for a gauge."""
    return Instruments(provider)


class Gauges:
    """Counts unfinished continuations by stage, without writing to the store.

    It reads them all once and then follows the feed, so a count costs only as much as what has changed.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._counted: dict[str, tuple[Stage, datetime | None]] = {}
        self._position: tuple[str, datetime] | None = None

    async def take(self) -> Counter[Stage]:
        """Return the current counts. A continuation past its deadline counts in the stage it will move to."""
        # Cleared until this succeeds, so that a failure half way leads to a full recount.
        position, self._position = self._position, None
        now = await self._log.now()
        if position is None or now - position[1] >= _RECOUNT_AFTER:
            position = await self._log.end(), now
            await self._read_heads()
        self._position = await self._follow(position[0]), position[1]
        return Counter(
            lifecycle.MOVES[stage, lifecycle.ON_DEADLINE[stage]] if due and due <= now else stage
            for stage, due in self._counted.values()
        )

    async def _read_heads(self) -> None:
        self._counted.clear()
        query = Query(limit=_PAGE, slices=[Slice(stage) for stage in _COUNTED])
        while rows := (await self._log.page(query)).rows:
            for row in rows:
                self._track(row.state.id, row.state)
            query = replace(query, before=rows[-1].number)
            await anyio.lowlevel.checkpoint()

    async def _follow(self, cursor: str) -> str:
        changed: set[str] = set()
        while True:
            entries, after = await self._log.feed(cursor, _PAGE)
            for _, event in entries:
                if event.type in _LEAVING:
                    changed.discard(event.id)
                    self._track(event.id, None)
                else:
                    changed.add(event.id)
            await anyio.lowlevel.checkpoint()
            if after == cursor:
                break
            cursor = after
        for id in changed:
            try:
                self._track(id, (await self._log.load(id)).state)
            except formats.Newer:
                self._track(id, None)
            await anyio.lowlevel.checkpoint()
        return cursor

    def _track(self, id: str, state: State | None) -> None:
        if state is not None and state.stage in _COUNTED:
            self._counted[id] = state.stage, lifecycle.deadline(state)
        else:
            self._counted.pop(id, None)
