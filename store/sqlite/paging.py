"""Finds a page of heads without reading more rows as the store grows."""

from typing import Any

from ...core.ports import Query, Slice
from .database import Database

# How many rows it is cheap to look through, or to sort.
_FEW = 1000
_OVERDUE = {None: "", True: " AND deadline <= :now", False: " AND (deadline IS NULL OR deadline > :now)"}


def page(database: Database, query: Query, now: int) -> list[tuple[int, str]]:
    """SQLite's planner cannot know which filter is the narrow one, so each query names its index."""
    given: dict[str, Any] = {
        "now": now,
        "limit": query.limit,
        "before": 2**62 if query.before is None else query.before,
        "owner": query.owner,
        "thread": query.thread,
        "prefix": query.prefix,
        "few": _FEW,
    }
    where = ["number < :before"]
    if query.owner is not None:
        where.append("owner = :owner")
    if query.listed:
        where.append("listed_until > :now")
    if query.prefix is not None:
        where.append("id >= :prefix AND id < :prefix || '~'")
    slices = [_slice(each, index, given) for index, each in enumerate(query.slices or ())]
    any_slice = "1" if query.slices is None else f"({' OR '.join(slices) or '0'})"

    def select(index: str, *also: str) -> str:
        return f"SELECT number FROM heads {index} WHERE {' AND '.join([*where, *also])}"

    def newest(*selects: str) -> list[tuple[int, str]]:
        numbers = f"{' UNION '.join(selects)} ORDER BY number DESC LIMIT :limit"
        return database.read(
            f"SELECT number, state FROM heads WHERE number IN ({numbers}) ORDER BY number DESC", given
        )

    def are_few(index: str, condition: str) -> bool:
        sql = f"SELECT 1 FROM heads INDEXED BY {index} WHERE {condition} LIMIT 1 OFFSET :few"
        return not database.read(sql, given)

    by_id = "INDEXED BY sqlite_autoindex_heads_1"
    if query.thread is not None:
        return newest(
            select("INDEXED BY heads_by_thread", "thread = :thread", any_slice),
            select(by_id, "id = :thread AND thread IS NULL", any_slice),
        )
    if query.prefix is not None:
        return newest(select(by_id, any_slice))
    in_order = "NOT INDEXED" if query.owner is None else "INDEXED BY heads_by_owner"
    if query.owner is not None and are_few("heads_by_owner", "owner = :owner"):
        return newest(select(in_order, any_slice))
    if query.slices is not None:
        return newest(*(select("INDEXED BY heads_by_stage", each) for each in slices)) if slices else []
    if query.listed and are_few("heads_by_listing", "listed_until > :now"):
        return newest(select("INDEXED BY heads_by_listing"))
    if query.listed:
        # Many are listed, and they are nearly always the newest rows. Only the last page must look further.
        floor = "number > min(:before, (SELECT max(number) FROM heads)) - :few - :limit"
        rows = newest(select(in_order, floor))
        return rows if len(rows) == query.limit else newest(select("INDEXED BY heads_by_listing"))
    return newest(select(in_order))


def _slice(each: Slice, index: int, given: dict[str, Any]) -> str:
    given[f"stage{index}"] = each.stage
    return f"(stage = :stage{index}{_OVERDUE[each.overdue]})"
