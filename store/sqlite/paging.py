"""Finds a page of heads without reading through those that do not match."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core.lifecycle import SHOWN_AS
from ...core.ports import CALLED_OFF, DECISIONS, SEARCHED, Match, Query, Search, SearchWord, Slice
from ..log import ENDED, like, may_be_cut, one_part
from .database import SQL, SqliteDatabase

# As the indexes spell it.
_BLOCK = "number >> 12"
_SPAN = f"""
SELECT (SELECT {_BLOCK} FROM heads WHERE number < :before ORDER BY number DESC LIMIT 1),
    (SELECT {_BLOCK} FROM heads ORDER BY number LIMIT 1)
"""
_WALK = """
WITH RECURSIVE walk (block) AS (
    SELECT :block UNION ALL SELECT block - 1 FROM walk WHERE block > :oldest AND NOT EXISTS ({match})
)
SELECT min(block) FROM walk
"""
_SEARCHED = f"json_extract(state, {', '.join(repr(f'$.{name}') for name in SEARCHED)})"
_IN_DECISIONS = f"""
revision > 1 AND (stage IN {CALLED_OFF} OR state GLOB '*"approved_by":*') AND EXISTS (
    SELECT 1 FROM events WHERE events.number = heads.number AND version > 1 AND {{in_event}}
    AND json_extract(event, '$.type') IN {DECISIONS} AND {{in_fields}}
)
"""
_ORDERS = {
    "newest": ("0", "number DESC"),
    "soonest": ("deadline", "deadline, number"),
    "ended": (ENDED, "place DESC, number DESC"),
}
_IN_THREAD = (
    "heads WHERE number IN (SELECT number FROM heads WHERE thread = :thread "
    "UNION SELECT number FROM heads WHERE id = :thread AND thread IS NULL)"
)
_BY_STAGE = f"heads INDEXED BY heads_by_stage WHERE {_BLOCK} IN (SELECT value FROM json_each(:blocks))"
_ENDED_LATER = f"""
heads INDEXED BY heads_by_listing
WHERE listed_until > :floor AND {_BLOCK} IN (SELECT value FROM json_each(:blocks))
"""
# Open rows sort after every ending. Where they fill half of a block, the index of stages reads fewer rows.
_BLOCKS_AND_WHETHER_OPEN = f"""
SELECT json_group_array(json_array(value, EXISTS (
    SELECT 1 FROM (SELECT 1 FROM heads INDEXED BY heads_by_listing
    WHERE {_BLOCK} = value + 0 AND listed_until > :floor LIMIT 1 OFFSET 2048)
))) FROM json_each(:blocks)
WHERE EXISTS
    (SELECT 1 FROM heads INDEXED BY heads_by_stage WHERE {_BLOCK} = value + 0 AND stage IN ({{stages}}))
"""
_UNLISTED = f"""
heads INDEXED BY heads_by_listing
WHERE listed_until < 0 AND {_BLOCK} IN (SELECT value FROM json_each(:blocks))
"""
_OVERDUE = {None: "", True: " AND deadline <= :now", False: " AND (deadline IS NULL OR deadline > :now)"}


def take_part(cursor: sqlite3.Cursor) -> list[Any]:
    """SQLite reads a row only when it is asked for, so those after the part cost nothing."""
    try:
        return one_part(cursor)
    finally:
        cursor.execute("")  # An unfinished statement would keep its connection reading an old snapshot.


def simplified_slices(database: SqliteDatabase, slices: Sequence[Slice], now: int) -> Sequence[Slice]:
    """Simplify the slices if nothing is overdue, which is usual, so that no deadline has to be compared."""
    if all(each.overdue is None for each in slices) or database.read(SQL["due"], (now, 1)):
        return slices
    return [Slice(each.stage) for each in slices if not each.overdue]


def page(database: SqliteDatabase, query: Query, now: int) -> list[tuple[int, str]]:
    """SQLite's planner cannot know which filter is the narrow one, so each query names its index."""
    if query.slices:
        query = replace(query, slices=simplified_slices(database, query.slices, now))
    if query.slices is not None and not query.slices:
        return []  # No stage can match, and an empty condition is not valid SQL.
    given: dict[str, Any] = {
        "now": now,
        "limit": query.limit,
        "before": 2**62 if query.before is None else query.before,
        "owner": query.owner,
        "thread": query.thread,
        "prefix": query.prefix,
    }
    where = ["number < :before"]
    if query.owner is not None:
        where.append("owner = :owner")
    if query.listed:
        where.append("listed_until > :now")
    if query.prefix is not None:
        where.append("id >= :prefix AND id < :prefix || '~'")
    slices = [_slice(each, index, given) for index, each in enumerate(query.slices or ())]
    any_slice = "1" if query.slices is None else f"({' OR '.join(slices)})"

    def select(index: str, *also: str) -> str:
        return f"SELECT number FROM heads {index} WHERE {' AND '.join([*where, *also])}"

    def newest(*selects: str) -> list[tuple[int, str]]:
        numbers = f"{' UNION '.join(selects)} ORDER BY number DESC LIMIT :limit"
        return database.read(
            f"SELECT number, state FROM heads WHERE number IN ({numbers}) ORDER BY number DESC",
            given,
            take_part,
        )

    def by_block(index: str, *also: str) -> list[tuple[int, str]]:
        """Go back to the next block that has a match, take what it has, and so on until the page is full."""

        def within(block: str) -> str:
            return select(f"INDEXED BY {index}", f"{_BLOCK} = {block}", *also)

        rows: list[tuple[int, str]] = []
        block, given["oldest"] = database.read(_SPAN, given)[0]
        while block is not None and block >= given["oldest"] and len(rows) < query.limit:
            given["block"], given["limit"] = block, query.limit - len(rows)
            given["block"] = database.read(_WALK.format(match=within("block")), given)[0][0]
            rows += newest(within(":block"))
            if may_be_cut(rows):
                break
            block = given["block"] - 1
        return rows

    by_id = "INDEXED BY sqlite_autoindex_heads_1"
    if query.ids is not None:
        given["ids"] = json.dumps(query.ids)
        in_thread = ":thread IS NULL OR coalesce(thread, id) = :thread"
        return newest(select(by_id, "id IN (SELECT value FROM json_each(:ids))", f"({in_thread})", any_slice))
    if query.thread is not None:
        return newest(
            select("INDEXED BY heads_by_thread", "thread = :thread", any_slice),
            select(by_id, "id = :thread AND thread IS NULL", any_slice),
        )
    if query.prefix is not None:
        return newest(select(by_id, any_slice))
    if query.slices is None and query.listed:
        return by_block("heads_by_listing")
    if query.slices is None and query.owner is None:
        return newest(select("NOT INDEXED"))
    stages = list(SHOWN_AS) if query.slices is None else [each.stage for each in query.slices]
    given |= {f"stage{index}": stage for index, stage in enumerate(stages)}
    named = ", ".join(f":stage{index}" for index in range(len(stages)))
    # The plus keeps the planner from taking the slices apart, so that it seeks by the list of stages.
    return by_block("heads_by_stage", f"stage IN ({named})", f"+{any_slice}")


def search(database: SqliteDatabase, search: Search, now: int) -> list[Match]:
    """Run it on a thread. Each statement gives one row, since every row waits for the interpreter's lock."""
    given: dict[str, Any] = {"now": now, "thread": search.thread, "before": 2**62}
    slices = [_slice(each, index, given) for index, each in enumerate(search.slices)]
    stages = ", ".join(f":stage{index}" for index in range(len(slices)))
    where = [f"stage IN ({stages})"]
    if any(each.overdue is not None for each in search.slices):
        where.append(f"+({' OR '.join(slices)})")
    words = [_word(word, index, given) for index, word in enumerate(search.words)]
    where += [in_record for in_record, _ in words]
    in_fields = " AND ".join(test for _, test in words) or "1"
    place, order = _ORDERS[search.order]
    if search.after:
        given["place"], given["number"] = search.after
        beyond = f"({place}, number) {'>' if search.soonest else '<'} (:place, :number)"
        where.append("number < :number" if search.order == "newest" else beyond)

    with database.file.reading() as read:

        def matches(rows: str, blocks: Sequence[int], limit: int) -> list[Match]:
            # Looking in the whole record is quick, and rules out most rows. Its fields are read after the
            # sorting, and only until the page is full. Without words, the sorting itself can stop there.
            statement = (
                "SELECT json_group_array(json_array(place, number, id, thread)) FROM "
                "(SELECT place, number, id, thread FROM "
                f"(SELECT {place} AS place, number FROM {rows} AND {' AND '.join(where)} "
                f"ORDER BY {order} LIMIT :sorted) "
                f"CROSS JOIN heads USING (number) WHERE {in_fields} LIMIT :limit)"
            )
            bounds = {"blocks": json.dumps(blocks), "limit": limit, "sorted": -1 if words else limit}
            found = json.loads(read(statement, given | bounds)[0][0])
            return [Match((at, number), id, thread) for at, number, id, thread in found]

        newest, oldest = read(_SPAN, given)[0]
        blocks = [] if newest is None else list(range(newest, oldest - 1, -1))
        if search.soonest or search.thread is not None:
            found = matches(_BY_STAGE if search.thread is None else _IN_THREAD, blocks, search.limit)
            return sorted(found, reverse=not search.soonest)
        # Of the newest, a block or two are usually enough.
        found: list[Match] = []
        while blocks and len(found) < search.limit:
            found += matches(_BY_STAGE, [blocks.pop(0)], search.limit)
        found = sorted(found, reverse=True)[: search.limit]
        if blocks and search.order == "ended":
            # An older row matters only if it ended after the last of these, and few do.
            given["floor"] = found[-1].place[0]
            statement = _BLOCKS_AND_WHETHER_OPEN.format(stages=stages)
            older = json.loads(read(statement, given | {"blocks": json.dumps(blocks)})[0][0])
            for rows, mostly_open in ((_ENDED_LATER, False), (_BY_STAGE, True)):
                found += matches(
                    rows, [block for block, is_open in older if is_open == mostly_open], search.limit
                )
            if any(each.stage == "abandoned" for each in search.slices):
                found += matches(_UNLISTED, blocks, search.limit)
    return sorted(set(found), reverse=True)[: search.limit]


def _word(word: SearchWord, index: int, given: dict[str, Any]) -> tuple[str, str]:
    """Two conditions: a quick one that most other rows fail, and the exact one."""
    patterns = {f"word{index}_{number}": like(each) for number, each in enumerate(word.spellings)}
    stages = {f"named{index}_{number}": stage for number, stage in enumerate(word.stages)}
    given |= patterns | stages

    def found_in(text: str) -> str:
        spellings = (f"{text} LIKE :{name} ESCAPE '!'" for name in patterns)
        return f"({' OR '.join(spellings)})"

    at_stage = f"stage IN ({', '.join(f':{name}' for name in stages)})"
    decided = _IN_DECISIONS.format(
        in_event=found_in("event"), in_fields=found_in("json_extract(event, '$.by', '$.data.answer')")
    )
    quick, exact = (f"({at_stage} OR {found_in(text)} OR {decided})" for text in ("state", _SEARCHED))
    return quick, exact


def _slice(each: Slice, index: int, given: dict[str, Any]) -> str:
    given[f"stage{index}"] = each.stage
    return f"(stage = :stage{index}{_OVERDUE[each.overdue]})"
