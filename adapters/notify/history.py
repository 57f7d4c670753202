"""The state as an event left it, at a cost that does not grow with the continuation's log."""

from ...core import lifecycle
from ...core.model import Event, State
from ...core.ports import FeedEntry, Log

_SHORT_LOG = 8
_MOST_KEPT = 1000
_PAGE = 100


class PastStates:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._kept: dict[str, tuple[State, str]] = {}
        """For long logs, the last state that was asked for and its event's cursor. Least recent first."""

    async def state_after(self, entry: FeedEntry) -> State | None:
        """None if the continuation has been removed since."""
        event = entry.event
        if event.version <= _SHORT_LOG:
            return await self._folded(event)
        kept = self._kept.pop(event.id, None)
        if (state := (await self._log.load(event.id)).state) is None:
            return None
        if state.version != event.version:
            state = await self._carried_on(*kept, entry) if kept else None
        state = state or await self._folded(event)
        if state is not None and state.stage in lifecycle.UNFINISHED:
            self._kept[event.id] = state, entry.cursor
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return state

    async def _folded(self, event: Event) -> State | None:
        events = await self._log.events(event.id, event.version)
        return lifecycle.fold(events) if events else None

    async def _carried_on(self, state: State, cursor: str, entry: FeedEntry) -> State | None:
        """None if reading its whole log is the shorter way."""
        event = entry.event
        if state.version + 1 == event.version:
            return lifecycle.apply(state, event)
        # Another process has sent the events between.
        for _ in range(event.version // _PAGE):
            if state.version >= event.version:
                break
            entries, cursor = await self._log.feed(cursor, _PAGE)
            for _, each in entries:
                if each.id == event.id and state.version + 1 == each.version <= event.version:
                    state = lifecycle.apply(state, each)
        return state if state.version == event.version else None
