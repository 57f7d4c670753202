"""The inbox's list: what is pending, what work is open, and what is settled."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response

from ....core import Continuations, Refusal, formats, lifecycle, listing
from ....core.identity import authority
from ....core.model import Stage, State
from ....core.ports import Query
from ....core.text import shorten
from ..open_requests import OpenRequests
from . import pages, wording
from .access import Visitor


class Section(NamedTuple):
    title: str
    stages: frozenset[Stage]
    first_page: int
    if_empty: str | None = None


# Lost work has a section of its own, so that no amount of newer work can push it off the page.
_SECTIONS: Mapping[str, Section] = {
    "pending": Section("Waiting for an answer", frozenset({"pending"}), 25, "Nothing is waiting for you."),
    "lost": Section("Lost work", frozenset({"lost"}), 10),
    "work": Section("Work owed or under way", frozenset({"unclaimed", "held"}), 10),
    "settled": Section("Settled", frozenset(lifecycle.SHOWN_AS) - lifecycle.UNFINISHED, 10),
}
_PAGE = 50
_MOST = 4 * listing.PAGE_SIZE


class Listed(NamedTuple):
    name: str
    section: Section
    states: list[State]
    older: str | None
    """The query string of the next page."""
    left_out: int


async def page(requests: OpenRequests, request: Request, visitor: Visitor) -> Response:
    service = requests.runtime.service.acting_as(visitor.caller)
    thread, only, before = (request.query_params.get(name) or None for name in ("thread", "show", "before"))
    if only not in (None, *_SECTIONS) or (before and not re.fullmatch(r"[0-9]{1,18}", before)):
        raise Refusal("INVALID_REQUEST", "This is not a page of the list. Start again from the inbox.")
    if thread and ("\0" in thread or len(thread) > service.limits.max_key_length):
        raise Refusal("INVALID_REQUEST", "No thread can have this name. Check it, or leave the filter empty.")
    seen = await service.store.log.end()
    lists = [
        await _listed(service, name, thread, int(before) if before else None, alone=bool(only))
        for name in ([only] if only else _SECTIONS)
    ]
    return pages.render(
        request,
        "list.html",
        visitor=visitor,
        lists=lists,
        thread=thread,
        only=only,
        seen=seen,
        now=await service.store.log.now(),
        wording=wording,
        shorten=shorten,
    )


async def _listed(
    service: Continuations, name: str, thread: str | None, before: int | None, *, alone: bool
) -> Listed:
    section, log = _SECTIONS[name], service.store.log
    size = _PAGE if alone else section.first_page
    owner = authority.only_owner(service.caller)
    slices = listing.slices(section.stages)
    query = Query(limit=size + 1, max_size=_MOST, slices=slices, owner=owner, thread=thread, before=before)
    found = await log.page(query)
    states: list[State] = []
    left_out = listing.left_out(found, size)
    for _, state in found.rows[:size]:
        if (deadline := lifecycle.deadline(state)) and deadline <= found.now:
            # A passed deadline is shown only once it is committed, which reading through the service does.
            try:
                await service.get(state.id)
                state = (await log.load(state.id)).state or state
            except formats.Newer:
                left_out += 1
                continue
        states.append(state)
    older = None
    if found.cut or len(found.rows) > size:
        place = {"show": name, "before": found.rows[:size][-1].number}
        older = urlencode(place | {"thread": thread} if thread else place)
    return Listed(name, section, states, older, left_out)
