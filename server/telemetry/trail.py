"""Sees what one operation loads and commits, and keeps a pause's span beside its log.

The span is a mark in the pause's own commit, and comes back with the load that an answer makes anyway. So it
costs no trip to the store, any process finds it at once, and it moves and leaves with the continuation.
"""

from collections.abc import Sequence
from typing import Any, cast

from opentelemetry.trace import Span, SpanContext, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...core.ports import Loaded, Log, Store, Write

_MARK = "traceparent"
_W3C = TraceContextTextMapPropagator()


class TracingLog:
    """Stands in for the log during one operation."""

    def __init__(self, log: Log, span: Span) -> None:
        self._log = log
        self._span = span
        self.pauses: dict[str, SpanContext] = {}
        """By the id of each continuation that was loaded. It is not valid if the pause had no span."""
        self.committed: list[Write] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    async def load(self, id: str, marks: Sequence[str] | None = ()) -> Loaded:
        loaded = await self._log.load(id, None if marks is None else (*marks, _MARK))
        if loaded.state is not None:
            self.pauses[id] = get_current_span(_W3C.extract(loaded.marks)).get_span_context()
        return loaded

    async def commit(self, writes: Sequence[Write]) -> bool:
        writes = [write if write.revision else self._marked(write) for write in writes]
        if made := await self._log.commit(writes):
            self.committed += writes
        return made

    def _marked(self, write: Write) -> Write:
        headers: dict[str, str] = {}
        _W3C.inject(headers, set_span_in_context(self._span))
        # Not `tracestate`, which is the caller's own text.
        return write._replace(marks={**write.marks, _MARK: headers[_MARK]}) if headers else write


class _Trailed:
    def __init__(self, store: Store, trail: TracingLog) -> None:
        self._store = store
        self.log = trail

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def with_log(store: Store, trail: TracingLog) -> Store:
    return cast(Store, _Trailed(store, trail))
