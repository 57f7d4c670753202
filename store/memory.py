"""A store that lasts as long as its process."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count, islice
from typing import Any

from ..core import values
from ..core.lifecycle import UNFINISHED
from ..core.ports import (
    CALLED_OFF,
    DECISIONS,
    LAST_KEY,
    SEARCHED,
    UNIQUE,
    FeedEntry,
    Loaded,
    Match,
    Query,
    Record,
    Search,
    SearchWord,
    Write,
)
from .clock import Clock, milliseconds, reading
from .log import (
    EVENTS_AT_ONCE,
    UNLISTED,
    BaseLog,
    Encoded,
    Fetched,
    Head,
    as_stored,
    one_part,
    position,
)
from .waiting import Waiters


@dataclass(slots=True)
class _Kept:
    number: int
    head: Head
    events: list[str] = field(default_factory=list[str])
    marks: dict[str, str] = field(default_factory=dict[str, str])


class MemoryLog(BaseLog):
    def __init__(self, clock: Clock | None) -> None:
        super().__init__("memory", clock, Waiters())
        self._kept: dict[str, _Kept] = {}
        self._numbers = count(1)
        self._unique: dict[str, str] = {}
        self._feed: list[tuple[int, _Kept, str]] = []
        self._end = 0

    async def load(self, id: str, marks: Sequence[str] | None = ()) -> Loaded:
        if (kept := self._kept.get(id)) is None:
            return Loaded(None, 0, {}, reading(self._clock))
        names = kept.marks if marks is None else [name for name in marks if name in kept.marks]
        return await self._loaded(
            kept.head.state, kept.head.revision, {n: kept.marks[n] for n in names}, reading(self._clock)
        )

    async def find(self, mark: str) -> str | None:
        return self._unique.get(mark)

    async def find_last(self, prefix: str) -> tuple[str, str] | None:
        name = max((name for name in self._unique if name.startswith(prefix)), default=None)
        return None if name is None else (self._unique[name], name)

    async def commit(self, writes: Sequence[Write]) -> bool:
        encoded = await self._encode(writes)
        # Other tasks get their turn between a load and its commit, as they do with every other store.
        await asyncio.sleep(0)
        taken: dict[str, str] = {}
        for head, _, marks in encoded:
            kept = self._kept.get(head.id)
            if head.revision != (kept.head.revision if kept else 0) + 1:
                return False
            for name in marks:
                if (
                    name.startswith(UNIQUE)
                    and taken.setdefault(name, self._unique.get(name, head.id)) != head.id
                ):
                    return False
        self._unique |= taken
        for write in encoded:
            self._apply(write)
        self.waiters.wake((write.head.id, write.head.owner) for write in encoded)
        return True

    def _apply(self, write: Encoded) -> None:
        kept = self._kept.get(write.head.id) or _Kept(next(self._numbers), write.head)
        self._kept[write.head.id] = kept
        kept.head = write.head
        kept.marks |= write.marks
        for _, text in write.events:
            self._end += 1
            kept.events.append(text)
            self._feed.append((self._end, kept, text))

    async def remove(self, id: str, revision: int) -> bool:
        kept = self._kept.get(id)
        if kept is None or kept.head.revision != revision or kept.head.stage in UNFINISHED:
            return False
        del self._kept[id]
        for name in kept.marks:
            self._unique.pop(name, None)
        self._feed = [entry for entry in self._feed if entry[1] is not kept]
        return True

    async def _fetch_page(self, query: Query) -> Fetched:
        now = reading(self._clock)
        found = (kept for kept in reversed(self._kept.values()) if _matches(kept, query, milliseconds(now)))
        return one_part((kept.number, kept.head.state) for kept in islice(found, query.limit)), now

    async def search(self, search: Search) -> list[Match]:
        now = milliseconds(reading(self._clock))
        query = Query(limit=search.limit, slices=search.slices, thread=search.thread)
        found = [
            Match((_place(kept.head, search), kept.number), kept.head.id, kept.head.thread)
            for kept in self._kept.values()
            if _matches(kept, query, now) and all(_has_word(kept, word) for word in search.words)
        ]
        if after := search.after:
            found = [each for each in found if (each.place > after if search.soonest else each.place < after)]
        return sorted(found, reverse=not search.soonest)[: search.limit]

    async def due(self, limit: int) -> Sequence[str]:
        now = milliseconds(reading(self._clock))
        return list(islice((id for id, kept in self._kept.items() if _is_overdue(kept.head, now)), limit))

    async def _exists(self, id: str) -> bool:
        return id in self._kept

    async def _fetch_events(self, id: str, until: int, after: int) -> Sequence[Sequence[str]]:
        texts = self._kept[id].events[after : min(until, after + EVENTS_AT_ONCE)] if id in self._kept else []
        return one_part((text,) for text in texts)

    async def feed(
        self, after: str | None, limit: int, owner: str | None = None
    ) -> tuple[list[FeedEntry], str]:
        start = position(after, self._end)
        index = bisect_right(self._feed, start, key=lambda entry: entry[0])
        seen = one_part(self._feed[index : index + limit])
        entries = self._decode_feed(((at, text) for at, k, text in seen if owner in (None, k.head.owner)))
        return entries, str(seen[-1][0] if seen else start)

    async def end(self) -> str:
        return str(self._end)

    def skip_ahead(self, cursor: str) -> str:
        return str(self._end)


def _place(head: Head, search: Search) -> int:
    if search.order == "ended":
        return head.listed_until + UNLISTED * (head.listed_until < 0)
    return (head.deadline or 0) if search.soonest else 0


def _has_word(kept: _Kept, word: SearchWord) -> bool:
    state = values.decoded(kept.head.state)
    parts = [*map(state.get, SEARCHED)]
    if kept.head.stage in CALLED_OFF or "approved_by" in state:
        events = (each for each in map(values.decoded, kept.events) if each["type"] in DECISIONS)
        parts += [(each.get("by"), each.get("data", {}).get("answer")) for each in events]
    text = values.encode(parts).decode("utf-8").lower()
    return kept.head.stage in word.stages or any(as_stored(each).lower() in text for each in word.spellings)


def _is_overdue(head: Head, now: int) -> bool:
    return head.deadline is not None and head.deadline <= now


def _matches(kept: _Kept, query: Query, now: int) -> bool:
    head = kept.head
    return (
        (query.before is None or kept.number < query.before)
        and query.owner in (None, head.owner)
        and query.thread in (None, head.thread or head.id)
        and (query.ids is None or head.id in query.ids)
        and head.id.startswith(query.prefix or "")
        and (not query.listed or head.listed_until > now)
        and (
            query.slices is None
            or any(
                s.stage == head.stage and s.overdue in (None, _is_overdue(head, now)) for s in query.slices
            )
        )
    )


class MemoryRecords:
    def __init__(self, clock: Clock | None) -> None:
        self._clock = clock
        self._kept: dict[tuple[str, str], tuple[str, int, datetime | None]] = {}

    def _live(self, namespace: str, key: str) -> Record | None:
        if (kept := self._kept.get((namespace, key))) is None:
            return None
        text, revision, expires_at = kept
        if expires_at is not None and expires_at <= reading(self._clock):
            return None
        return Record(key, values.decoded(text), revision)

    async def get(self, namespace: str, key: str) -> Record | None:
        return self._live(namespace, key)

    async def put(
        self, namespace: str, key: str, value: Any, revision: int = 0, expires_at: datetime | None = None
    ) -> bool:
        present = self._live(namespace, key)
        if revision != (present.revision if present else 0):
            return False
        self._kept[namespace, key] = (values.encode(value).decode("utf-8"), revision + 1, expires_at)
        return True

    async def delete(self, namespace: str, key: str, revision: int | None = None) -> bool:
        present = self._live(namespace, key)
        if present is None or revision not in (None, present.revision):
            return False
        del self._kept[namespace, key]
        return True

    async def scan(self, namespace: str, before: str | None = None) -> list[Record]:
        keys = sorted(key for space, key in self._kept if space == namespace and key < (before or LAST_KEY))
        return [record for key in keys if (record := self._live(namespace, key))]

    async def purge(self) -> None:
        self._kept = {name: kept for name, kept in self._kept.items() if self._live(*name)}


@dataclass(frozen=True, slots=True)
class MemoryStore:
    log: MemoryLog
    records: MemoryRecords

    async def check(self) -> None:
        """Nothing can be wrong with a store in memory."""


@asynccontextmanager
async def open_memory(clock: Clock | None) -> AsyncGenerator[MemoryStore]:
    yield MemoryStore(MemoryLog(clock), MemoryRecords(clock))
