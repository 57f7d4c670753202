"""Finds a page of heads without reading through those that do not match."""

import sqlite3
from dataclasses import replace
from typing import Any

from ...core.lifecycle import SHOWN_AS
from ...core.ports import Query, Slice
from ..encoding import may_be_cut, one_part
from .database import SQL, Database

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
_OVERDUE = {None: "", True: " AND deadline <= :now", False: " AND (deadline IS NULL OR deadline > :now)"}


def take_part(cursor: sqlite3.Cursor) -> list[Any]:
    """SQLite reads a row only when it is asked for, so those after the part cost nothing."""
    try:
        return one_part(cursor)
    finally:
        cursor.execute("")  # An unfinished statement would keep its connection reading an old snapshot.


def page(database: Database, query: Query, now: int) -> list[tuple[int, str]]:
    """SQLite's planner cannot know which filter is the narrow one, so each query names its index."""
    if (
        query.slices
        and any(each.overdue for each in query.slices)
        and not database.read(SQL["due"], (now, 1))
    ):
        # Usually nothing is overdue, and then the rows that are in time need not be searched for one.
        query = replace(query, slices=[each for each in query.slices if not each.overdue])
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


def _slice(each: Slice, index: int, given: dict[str, Any]) -> str:
    given[f"stage{index}"] = each.stage
    return f"(stage = :stage{index}{_OVERDUE[each.overdue]})"
