"""Builds the SQL for listing and searching, so that a page reads no more rows as the store grows."""

from functools import partial

from ...core.ports import CALLED_OFF, DECISIONS, PART, SEARCHED, Query, Search, Slice
from ..log import ENDED, like
from .database import escape

# Scanning this many extra rows is cheap.
_FEW = 1000
_NOW = "(SELECT pausemesh.now($1))"
# PostgreSQL refuses to read JSON that has U+0000.
_SEARCHED = (
    r"(SELECT string_agg(value::text, ' ') FROM json_each(replace(state, E'\\u0000', E'\\u0001')::json) "
    f"WHERE key IN {SEARCHED})"
)
_DECIDED = (
    r"(SELECT concat(parsed -> 'by', parsed -> 'data' -> 'answer') "
    r"FROM (SELECT replace(event, E'\\u0000', E'\\u0001')::json AS parsed) AS one "
    f"WHERE parsed ->> 'type' IN {DECISIONS})"
)
_HAS_DECISIONS = f"""revision > 1 AND (stage IN {CALLED_OFF} OR strpos(state, '"approved_by":') > 0)"""
_OVERDUE = {
    None: "",
    True: f" AND deadline <= {_NOW}",
    False: f" AND (deadline IS NULL OR deadline > {_NOW})",
}
# Giving both bounds makes the planner assume that the range is narrow.
_LISTED = f"listed_until > {_NOW} AND listed_until < {2**63 - 1}"


def page(query: Query, now: int | None) -> tuple[str, list[object]]:
    """Return a statement and its arguments. Each row has the time, a head's number and its state.

    An empty page is one row with only the time.

    By default the planner walks all heads from the newest, hoping to fill the page soon. So each subquery
    asks for an order that only the intended index can give, and `+ 0` keeps it from using the others.
    """
    given: list[object] = [now]
    bind = partial(_bind, given)
    limit, before = bind(query.limit), bind(2**62 if query.before is None else query.before)
    owner = None if query.owner is None else bind(query.owner)
    where = [f"number + 0 < {before}"]
    if owner:
        where.append(f"owner = {owner}")
    if query.listed:
        where.append(f"listed_until + 0 > {_NOW}")
    if query.prefix is not None:
        prefix = bind(query.prefix)
        where.append(f"id >= {prefix} AND id < {prefix} || '~'")
    if query.ids is not None:
        given.append([escape(id) for id in query.ids])
        where.append(f"id = ANY(${len(given)}::text[])")
    slices = [(bind(each.stage), _OVERDUE[each.overdue]) for each in query.slices or ()]
    if query.slices is not None:
        where.append(f"({' OR '.join(f'stage = {stage}{overdue}' for stage, overdue in slices) or 'false'})")
    matches = " AND ".join(where)

    def along(column: str, value: str) -> tuple[str, str]:
        return (
            f"{column} >= {value} AND ({column}, number) < ({value}, {before})",
            f"{column} DESC, number DESC",
        )

    def select(condition: str, order: str = "number + 0 DESC", rows: str = "pausemesh.heads") -> str:
        return f"(SELECT number FROM {rows} WHERE {condition} AND {matches} ORDER BY {order} LIMIT {limit})"

    in_order = along("owner", owner) if owner else (f"number < {before}", "number DESC")
    first = ""
    if query.thread is not None:
        thread = bind(query.thread)
        parts = [select(*along("thread", thread)), select(f"id = {thread} AND thread IS NULL")]
    elif query.prefix is not None or query.ids is not None or (query.slices is not None and not slices):
        parts = [select("true")]
    elif slices:
        # Drop the `OR` of all slices, or the planner would use that instead of the current slice.
        matches = " AND ".join(where[:-1])
        ranges = [(along("stage", stage), overdue) for stage, overdue in slices]
        parts = [select(condition + overdue, order) for (condition, order), overdue in ranges]
    elif query.listed:
        # What is listed is nearly always among the newest rows. Only the last page must look further.
        columns = "SELECT number, owner, listed_until FROM pausemesh.heads"
        newest = f"({columns} WHERE {in_order[0]} ORDER BY {in_order[1]} LIMIT {limit} + {_FEW}) AS newest"
        first = f"WITH near AS {select('true', 'number DESC', newest)} "
        listed = f"({columns} WHERE {_LISTED} OFFSET 0) AS listed"
        parts = ["(TABLE near)", select(f"(SELECT count(*) FROM near) < {limit}", rows=listed)]
    else:
        matches = "true"
        parts = [select(*in_order)]
    return (
        f"{first}SELECT pausemesh.now($1), number, state FROM (SELECT) AS always LEFT JOIN ("
        "SELECT *, sum(octet_length(state)) OVER (ORDER BY number DESC) - octet_length(state) AS earlier "
        "FROM (SELECT number, (SELECT state FROM pausemesh.heads WHERE number = found.number) "
        f"FROM ({' UNION '.join(parts)}) AS found ORDER BY number DESC LIMIT {limit}) AS whole"
        f") AS page ON earlier < {PART} ORDER BY number DESC"
    ), given


def search(search: Search, now: int | None) -> tuple[str, list[object]]:
    """Return a statement and its arguments. Each row has a sort position, a number, an id and a thread."""
    given: list[object] = [now]
    bind = partial(_bind, given)
    where = [f"{_NOW} IS NOT NULL"]
    if search.thread is not None:
        thread = bind(search.thread)
        where.append(f"(thread = {thread} OR (id = {thread} AND thread IS NULL))")
    for word in search.words:
        patterns = [bind(like(each)) for each in word.spellings]
        # `OFFSET 0` keeps the planner from searching every event of the store in advance.
        decided = (
            "EXISTS (SELECT FROM pausemesh.events WHERE events.number = heads.number AND version > 1 "
            f"AND {_found_in('event', _DECIDED, patterns)} OFFSET 0)"
        )
        tests = [f"stage = {bind(stage)}" for stage in word.stages]
        tests += [_found_in("state", _SEARCHED, patterns), f"{_HAS_DECISIONS} AND {decided}"]
        where.append(f"({' OR '.join(tests)})")
    if search.order == "ended":
        return _latest_endings(search, where, given), given
    if after := search.after:
        soonest = search.soonest and f"(deadline, number) > ({bind(after[0])}, {bind(after[1])})"
        where.append(soonest or f"number < {bind(after[1])}")
    place, order = ("deadline", "deadline, number") if search.soonest else ("0::bigint", "number DESC")
    limit, by_index = bind(search.limit), order if search.soonest else f"stage DESC, {order}"
    parts = [
        f"(SELECT {place} AS deadline, number, id, thread FROM pausemesh.heads WHERE "
        f"stage BETWEEN {(stage := bind(each.stage))} AND {stage}{_OVERDUE[each.overdue]} "
        f"AND {' AND '.join(where)} ORDER BY {by_index} LIMIT {limit})"
        for each in search.slices
    ]
    return f"SELECT * FROM ({' UNION ALL '.join(parts)}) AS found ORDER BY {order} LIMIT {limit}", given


def _latest_endings(search: Search, where: list[str], given: list[object]) -> str:
    """The stages are spelled out, so that the planner can tell whether they are rare, and pick its index."""
    bind = partial(_bind, given)
    limit, after = bind(search.limit), search.after and f"({bind(search.after[0])}, {bind(search.after[1])})"

    def select(place: str, slices: list[Slice]) -> str:
        stages = " OR ".join(f"stage = '{each.stage}'{_OVERDUE[each.overdue]}" for each in slices)
        beyond = f"({place}, number) < {after}" if after else "true"
        return (
            f"(SELECT {place} AS place, number, id, thread FROM pausemesh.heads "
            f"WHERE ({stages or 'false'}) AND {beyond} AND {' AND '.join(where)} "
            f"ORDER BY place DESC, number DESC LIMIT {limit})"
        )

    listed = select("listed_until", [each for each in search.slices if each.stage != "abandoned"])
    unlisted = select(ENDED, [each for each in search.slices if each.stage == "abandoned"])
    return f"SELECT * FROM ({listed} UNION ALL {unlisted}) AS found ORDER BY 1 DESC, 2 DESC LIMIT {limit}"


def _found_in(record: str, fields: str, patterns: list[str]) -> str:
    """Looking in the whole record first is far quicker, and rules out most rows."""
    spellings = (
        f"""{record} COLLATE "C" ILIKE {each} ESCAPE '!' AND {fields} COLLATE "C" ILIKE {each} ESCAPE '!'"""
        for each in patterns
    )
    return f"({' OR '.join(spellings)})"


def _bind(given: list[object], value: str | int) -> str:
    given.append(escape(value) if isinstance(value, str) else value)
    return f"${len(given)}::{'text' if isinstance(value, str) else 'bigint'}"
