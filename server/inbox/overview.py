"""The inbox's list: its sections and their order, and denying or cancelling several rows at once."""

import asyncio
import hmac
import re
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self
from urllib.parse import urlencode

import anyio.lowlevel
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...core import Continuation, Continuations, Event, Refusal, formats, lifecycle, listing, values
from ...core.model import Stage, State
from ...core.ports import CALLED_OFF, PART, Match, Query, Search
from ..web.audit import audit_download
from . import access, pages, searching
from .access import Visitor
from .forms import text_in

_PAGE_ROWS = 100
_MOST_COUNTED = 1000
_READ_WHOLE = 200
_MOST_BYTES = 4 * listing.PAGE_SIZE
_MOST_WORDS = 8
_MOST_THREADS = 30
_OUTCOMES = ("denied", "cancelled", "questions", "late")
_NO_SUCH_PAGE = "This is not a page of the list. Start again from the inbox."


class _Section(NamedTuple):
    title: str
    stages: frozenset[Stage]
    first_page: int
    order: Literal["newest", "soonest", "ended"] = "newest"
    is_counted: bool = True


# Each kind of row has its own section, so that newer rows of another kind cannot push it off the page. The
# keys appear in URLs, as `?show=`.
_SECTIONS: Mapping[str, _Section] = {
    "pending": _Section("Waiting for you", frozenset({"pending"}), 75, "soonest"),
    "others": _Section("Waiting for others", frozenset({"pending"}), 10, "soonest"),
    "lost": _Section("Lost work", frozenset({"lost"}), 10),
    "missed": _Section("Expired", frozenset({"expired"}), 5, "ended"),
    "work": _Section("Running or ready to run", frozenset({"unclaimed", "held"}), 10),
    "settled": _Section(
        "Finished", frozenset(lifecycle.SHOWN_AS) - lifecycle.UNFINISHED - {"expired"}, 20, "ended", False
    ),
    # The front page only counts these, since it shows them among the finished.
    "failed": _Section("Failed", frozenset({"failed"}), 0, "ended"),
}


class Filter(NamedTuple):
    """The visitor's search words and thread. They are carried in the URL from page to page."""

    q: str = ""
    thread: str = ""

    @classmethod
    def of(cls, request: Request, service: Continuations) -> Self:
        given, longest = request.query_params, service.limits.max_key_length
        found = cls(" ".join(given.get("q", "").split()), given.get("thread", ""))
        if any("\0" in each or len(each) > longest for each in found) or len(found.q.split()) > _MOST_WORDS:
            raise Refusal("INVALID_REQUEST", "Nothing can match this search or thread. Shorten it.")
        return found

    def query(self, **more: object) -> str:
        given = {name: value for name, value in (self._asdict() | more).items() if value}
        return f"?{urlencode(given)}" if given else ""


@dataclass
class SectionPage:
    name: str
    states: list[State] = field(default_factory=list[State])
    threads: Counter[str | None] = field(default_factory=Counter[str | None])
    """The number of rows in each thread, including those beyond this page."""
    qualifier: str = ""
    """A word such as "over" to put before the total, if that is not exact."""
    after: str | None = None
    """The cursor of the next page, if there is one."""
    decisions: dict[str, list[Event]] = field(default_factory=dict[str, list[Event]])
    """By id, the events that say who called a row off."""
    left_out: int = 0
    """How many rows could not be read because a newer release wrote them."""

    @property
    def section(self) -> _Section:
        return _SECTIONS[self.name]

    @property
    def total(self) -> str:
        return f"{self.qualifier}{self.threads.total():,}"


async def page(request: Request, visitor: Visitor) -> Response:
    service = visitor.service
    given, filter = request.query_params, Filter.of(request, service)
    only, before = given.get("show") or None, given.get("before")
    if only not in (None, *_SECTIONS):
        raise Refusal("INVALID_REQUEST", _NO_SUCH_PAGE)
    seen = await service.store.log.end()
    if only:
        lists = (
            await read_sections(service, filter, only, _PAGE_ROWS, _parse_cursor(before) if before else None)
        )[:1]
    else:
        names = [name for name in _SECTIONS if name != "others"]
        read = await asyncio.gather(*(read_sections(service, filter, name) for name in names))
        lists = [each for section in read for each in section]
    threads = [(name, count) for name, count in lists[0].threads.most_common() if name and count]
    return await pages.render_in_thread(
        request,
        "list.html",
        visitor=visitor,
        lists=lists,
        threads=threads[:_MOST_THREADS],
        more_threads=len(threads[_MOST_THREADS:]),
        filter=filter,
        only=only,
        is_later_page=bool(before),
        outcomes=_proven_outcomes(given, visitor),
        once=secrets.token_urlsafe(16),
        seen=seen,
        held=await held_calls(service, lists),
        now=await service.store.log.now(),
    )


async def held_calls(service: Continuations, lists: Sequence[SectionPage]) -> dict[str, Continuation]:
    """The views of the waiting tool calls, by id. Only a view says whether the agent is still there."""
    return {
        state.id: await service.show(state)
        for listed in lists
        for state in listed.states
        if state.stage == "pending" and state.is_a_tool_call
    }


async def audit(request: Request, visitor: Visitor) -> Response:
    return audit_download(visitor.service, request.query_params)


async def settle_several(request: Request, visitor: Visitor) -> Response:
    """Deny or cancel the ticked rows one by one, so that a row answered elsewhere does not block the rest."""
    form = await access.checked_form(request, visitor.csrf)
    service = visitor.service
    pressed, comment = text_in(form, "do"), text_in(form, "comment").strip()
    ids = list(dict.fromkeys(map(str, form.getlist("id"))))
    if pressed not in ("deny", "cancel"):
        raise Refusal("INVALID_REQUEST", "Several can only be denied or cancelled. Approve one at a time.")
    if not 0 < len(ids) <= _PAGE_ROWS:
        raise Refusal("INVALID_REQUEST", f"Tick 1 to {_PAGE_ROWS} rows of the list first.")
    # `once` is unique to each rendering of the page, so a double click repeats the same keys.
    key = values.digest([once, pressed, comment]) if (once := text_in(form, "once")) else None
    outcomes = Counter[str]()
    for id in ids:
        try:
            if pressed == "cancel":
                await service.cancel(id, reason=comment or None, idempotency_key=key)
            elif (await service.get(id)).kind != "approval":
                outcomes["questions"] += 1
                continue
            else:
                answer = {"approved": False} | ({"comment": comment} if comment else {})
                await service.resume(id, answer, idempotency_key=key)
            outcomes["cancelled" if pressed == "cancel" else "denied"] += 1
        except Refusal as refusal:
            if refusal.code not in ("ALREADY_RESUMED", "CANCELLED", "EXPIRED", "NOT_FOUND", "NOT_ALLOWED"):
                raise
            outcomes["late"] += 1
    query = Filter.of(request, service).query(**outcomes, proof=_proof(outcomes, visitor))
    return RedirectResponse(pages.base_of(request) + query, 303, pages.HEADERS)


def _proof(outcomes: Mapping[str, int], visitor: Visitor) -> str:
    """Signs the counts for this sign-in, so that nobody else's link can claim that something was denied."""
    counts = values.encode([outcomes.get(name, 0) for name in _OUTCOMES])
    return hmac.new(visitor.csrf.encode("ascii"), counts, "sha256").hexdigest()[:32]


def _proven_outcomes(given: Mapping[str, str], visitor: Visitor) -> dict[str, int]:
    outcomes = {name: int(given[name][:4]) for name in _OUTCOMES if given.get(name, "").isdecimal()}
    proof = given.get("proof", "")
    return outcomes if proof.isascii() and hmac.compare_digest(proof, _proof(outcomes, visitor)) else {}


async def next_waiting(service: Continuations, filter: Filter, passed: Sequence[str]) -> str | None:
    """The id of the most urgent question. Those that the visitor has `passed` over come last."""
    ids = [each.id for each in (await read_sections(service, filter, "pending"))[0].states]
    return min(ids, key=passed.__contains__, default=None)


async def read_sections(
    service: Continuations,
    filter: Filter,
    name: str,
    size: int | None = None,
    after: tuple[int, int] | None = None,
) -> list[SectionPage]:
    """Read one page of the section `name`. For "pending", also return the rows that wait for other people.

    Args:
        size: The most rows to return. By default, as many as the section shows on the front page.
        after: The position of the last row of the previous page.
    """
    section, listed, others = _SECTIONS[name], SectionPage(name), SectionPage("others")
    size, waits = size or section.first_page, "pending" in section.stages
    search = Search(
        limit=_MOST_COUNTED + 1 if section.is_counted or filter.q else size + 1,
        slices=listing.slices(section.stages),
        thread=filter.thread or None,
        words=searching.words_of(filter.q),
        order=section.order,
        after=after,
    )
    matches = await service.store.log.search(search)
    listed.threads.update(each.thread for each in matches[:_MOST_COUNTED])
    reads_all = bool(waits or filter.q) and len(matches) <= _READ_WHOLE
    if not size and not reads_all:
        listed.qualifier = "over " if len(matches) > _MOST_COUNTED else "about " if filter.q else ""
        return [listed]
    last, passed = None, 0
    async for match, state in _load_states(service, matches[:_MOST_COUNTED], min(size, 50) or 50):
        belongs = state is not None and state.stage in section.stages and await _fits(service, filter, state)
        listed.left_out += state is None
        if state and belongs and waits and _waits_for_visitor(service, state) != (name == "pending"):
            belongs = False
            others.threads[match.thread] += 1
            others.states.append(state)
        if not belongs:
            listed.threads[match.thread] -= 1
            passed += 1
        elif state and len(listed.states) < size:
            listed.states.append(state)
        elif listed.after is None and last:
            listed.after = _cursor(last)
        last = match
        if len(listed.states) == size and not reads_all:
            break
    if last and last is not matches[-1]:
        listed.after = listed.after or _cursor(last)
        listed.qualifier = "over " if len(matches) > _MOST_COUNTED else "about " if passed else ""
        others.qualifier = "at least "
    if section.order == "ended" or name == "lost":
        # The store's order is not exact for lost work, nor for work that an earlier release finished.
        listed.states.sort(key=lifecycle.changed_at, reverse=True)
    for state in listed.states:
        if state.stage in CALLED_OFF:
            listed.decisions[state.id] = await _decisions(service, state)
    if len(others.states) > (shown := others.section.first_page):
        others = replace(others, states=others.states[:shown], after="")
    return [listed, others] if name == "pending" else [listed]


async def _fits(service: Continuations, filter: Filter, state: State) -> bool:
    if not filter.q or searching.fits(filter.q, state, ()):
        return True
    return searching.fits(filter.q, state, await _decisions(service, state))


async def _decisions(service: Continuations, state: State) -> list[Event]:
    with suppress(formats.Newer):
        return await searching.read_decisions(service.store.log, state)
    return []


def _waits_for_visitor(service: Continuations, state: State) -> bool:
    """An authorization is answered by its callback, but it counts, because a person must follow its link."""
    return state.kind == "authorization" or service.permission(state).waits_for_caller


def _cursor(match: Match) -> str:
    return "-".join(map(str, match.place))


def _parse_cursor(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(?:([0-9]{1,18})-)?([0-9]{1,18})", text)):
        raise Refusal("INVALID_REQUEST", _NO_SUCH_PAGE)
    return int(found[1] or 0), int(found[2])


async def _load_states(
    service: Continuations, matches: Sequence[Match], at_once: int
) -> AsyncIterator[tuple[Match, State | None]]:
    """Yield each match with its state, or with None if a newer release wrote it.

    This stops early once `_MOST_BYTES` have been read.
    """
    log, start, size = service.store.log, 0, 0
    while size < _MOST_BYTES and (batch := matches[start : start + at_once]):
        found = await log.page(Query(limit=len(batch), ids=[each.id for each in batch], max_size=PART))
        if found.cut:
            at_once = max(1, at_once // 8)
            continue
        states, newer = {state.id: state for _, state in found.rows}, {each.id for each in found.left_out}
        for match in batch:
            current = None
            if state := states.get(match.id):
                size += len(values.encode(state))
                # A passed deadline is shown only once it is committed.
                with suppress(formats.Newer):
                    current = await service.current(state, found.now)
            if state or match.id in newer:
                yield match, current
        start += len(batch)
        await anyio.lowlevel.checkpoint()
