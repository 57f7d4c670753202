"""`Continuations` with a span around each operation. Attributes never contain a caller's text.

A later operation links to the span of its pause. That span's id is stored as a mark in the pause's own
commit, and is read by the load that the operation makes anyway. So the link costs no extra query, works from
any process, and is exported and deleted with the continuation.
"""

import builtins
import copy
import logging
import time
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, cast

import anyio
from opentelemetry import metrics, trace
from opentelemetry.metrics import MeterProvider, Observation
from opentelemetry.trace import (
    Span,
    SpanContext,
    StatusCode,
    TracerProvider,
    get_current_span,
    set_span_in_context,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...core import Caller, Code, Continuation, Continuations, Refusal, Store
from ...core.errors import is_outage
from ...core.ports import Loaded, Log, Write
from ..notices import Backlog
from ..phone import PhoneAwareContinuations
from .metrics import LAG, LOST, PENDING, SCOPE, UNCLAIMED, WAITING, Gauges, instruments_of

_MARK = "traceparent"
_W3C = TraceContextTextMapPropagator()


logger = logging.getLogger("pausemesh.telemetry")

_MEASURE_SECONDS = 15.0
# Only these mark a span as failed. Other refusals are normal, as when an answer loses a race.
_FAULTS = ("BUSY", "STORE_UNAVAILABLE", "UNSUPPORTED_VERSION")


class _TracingLog:
    """Wraps the log during one operation, to store a pause's span and to record what was read and written."""

    def __init__(self, log: Log, span: Span) -> None:
        self._log = log
        self._span = span
        self.pauses: dict[str, SpanContext] = {}
        """The span of each loaded continuation's pause, by id. It is invalid if the pause had no span."""
        self.committed: list[Write] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    async def load(self, id: str, marks: Sequence[str] | None = ()) -> Loaded:
        loaded = await self._log.load(id, None if marks is None else (*marks, _MARK))
        if loaded.state is not None:
            self.pauses[id] = get_current_span(_W3C.extract(loaded.marks)).get_span_context()
        return loaded

    async def commit(self, writes: Sequence[Write]) -> bool:
        writes = [write if write.revision else self._with_span_mark(write) for write in writes]
        if made := await self._log.commit(writes):
            self.committed += writes
        return made

    def _with_span_mark(self, write: Write) -> Write:
        headers: dict[str, str] = {}
        _W3C.inject(headers, set_span_in_context(self._span))
        # `tracestate` is not stored, because it is the caller's own text.
        return write._replace(marks={**write.marks, _MARK: headers[_MARK]}) if headers else write


class _StoreWithLog:
    def __init__(self, store: Store, log: _TracingLog) -> None:
        self._store = store
        self.log = log

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


class TracedContinuations(PhoneAwareContinuations):
    """A `Continuations` that records OpenTelemetry spans and metrics.

    Args:
        tracer_provider: By default, the global one.
        meter_provider: By default, the global one.
        backlog: Returns the undelivered notices, for the two notice gauges.
        options: Passed on to `Continuations`, like `store` and `caller`.
    """

    def __init__(
        self,
        store: Store,
        caller: Caller | None = None,
        *,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        backlog: Callable[[Continuations], Awaitable[Sequence[Backlog]]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(store, caller, **options)
        self._tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        self._instruments = instruments_of(meter_provider or metrics.get_meter_provider())
        self._backlog = backlog
        self._gauges = Gauges(store.log)

    async def settle(
        self, batch: Sequence[tuple[Literal["resume", "cancel"], Mapping[str, Any]]]
    ) -> builtins.list[Continuation]:
        with self._traced("settle") as (span, service):
            span.set_attribute("pausemesh.batch_size", len(batch))
            return await Continuations.settle(service, batch)

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        with self._traced(operation) as (span, service):
            result = await PhoneAwareContinuations._perform(service, operation, given)
            if isinstance(result, Continuation):
                _describe(span, result)
            return result

    @contextmanager
    def _traced(self, operation: str) -> Generator[tuple[Span, Self]]:
        # By default the SDK records an exception's text, which may quote an answer.
        with self._tracer.start_as_current_span(
            f"pausemesh.{operation}",
            attributes=_attributes(role=self.caller.role, via=self.caller.via),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            service, log = copy.copy(self), _TracingLog(self.store.log, span)
            service.store = cast(Store, _StoreWithLog(self.store, log))
            began = time.perf_counter()
            try:
                yield span, service
            except Exception as error:
                _describe_failure(span, error)
                if isinstance(error, Refusal):
                    self.count_refusal(error.code, operation)
                raise
            finally:
                seconds = time.perf_counter() - began
                self._instruments.request_duration.record(seconds, _attributes(operation=operation))
                if operation != "list":
                    _link_to_pauses(span, log)
                self._record_answer_times(log)

    def count_refusal(self, code: Code, operation: str | None = None) -> None:
        """The HTTP server calls it too, for a request that it turns away before any operation."""
        self._instruments.refusals.add(1, _attributes(code=code, operation=operation))

    def _record_answer_times(self, log: _TracingLog) -> None:
        for state, event in ((write.state, event) for write in log.committed for event in write.events):
            if event.type == "resumed":
                seconds = max((event.at - state.created_at).total_seconds(), 0)
                via = event.by.get("via") if event.by else None
                self._instruments.time_to_answer.record(seconds, _attributes(kind=state.kind, via=via))

    async def measure(self) -> None:
        """Bring the gauges up to date. They count every owner's continuations."""
        try:
            counts = await self._gauges.take()
            backlogs = await self._backlog(self) if self._backlog else ()
            now = await self.store.log.now()
        except BaseException:
            self._instruments.readings = {}  # Report nothing rather than an outdated number.
            raise
        named = [(each, _attributes(destination=each.destination)) for each in backlogs]
        self._instruments.readings = {
            PENDING: [Observation(counts["pending"])],
            UNCLAIMED: [Observation(counts["unclaimed"])],
            LOST: [Observation(counts["lost"])],
            WAITING: [Observation(each.waiting, name) for each, name in named],
            LAG: [
                Observation(max((now - (each.oldest or now)).total_seconds(), 0.0), name)
                for each, name in named
            ],
        }

    async def keep_measuring(self) -> None:
        """Update the gauges until cancelled. A failure is logged, and does not stop the server."""
        failing = False
        try:
            while True:
                try:
                    await self.measure()
                    failing = False
                except Exception as error:
                    if not failing and not is_outage(error):
                        logger.warning(
                            "the gauges could not be read", exc_info=not isinstance(error, Refusal)
                        )
                        failing = True
                await anyio.sleep(_MEASURE_SECONDS)
        finally:
            self._instruments.readings = {}


def _attributes(**facts: str | int | None) -> dict[str, str | int]:
    return {f"pausemesh.{name}": value for name, value in facts.items() if value is not None}


def _describe(span: Span, view: Continuation) -> None:
    span.set_attributes(
        _attributes(
            id=view.id,
            kind=view.kind,
            status=view.status,
            work=view.work,
            version=view.version,
            attempt=view.attempt,
            first=view.first,
        )
    )


def _describe_failure(span: Span, error: Exception) -> None:
    if isinstance(error, Refusal):
        span.set_attribute("pausemesh.refusal", error.code)
        if error.continuation is not None:
            _describe(span, error.continuation)
        if error.code not in _FAULTS:
            return
    span.set_attribute("error.type", error.code if isinstance(error, Refusal) else type(error).__qualname__)
    span.set_status(StatusCode.ERROR)


def _link_to_pauses(span: Span, log: _TracingLog) -> None:
    for id, pause in log.pauses.items():
        if pause.is_valid:
            span.add_link(pause, _attributes(id=id))
        if len(log.pauses) == 1:
            span.set_attribute("pausemesh.id", id)
