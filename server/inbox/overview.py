"""The inbox's list, and denying or cancelling several of its rows at once."""

import asyncio
from collections import Counter

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...core import Continuations, Refusal
from ..web.audit import audit_download
from ..web.open_requests import OpenRequests
from . import access, pages, queue
from .access import Visitor
from .forms import text_in

_MOST_THREADS = 30
_OUTCOMES = ("denied", "cancelled", "questions", "late")


def filter_of(request: Request, service: Continuations) -> queue.Filter:
    return queue.Filter.of(request.query_params, service.limits.max_key_length)


async def page(requests: OpenRequests, request: Request, visitor: Visitor) -> Response:
    service = requests.runtime.service.acting_as(visitor.caller)
    given, filter = request.query_params, filter_of(request, service)
    only, before = given.get("show") or None, given.get("before")
    if only not in (None, *queue.SECTIONS):
        raise Refusal("INVALID_REQUEST", "This is not a page of the list. Start again from the inbox.")
    seen = await service.store.log.end()
    if only:
        lists = (
            await queue.read(service, filter, only, queue.PAGE, queue.place(before) if before else None)
        )[:1]
    else:
        names = [name for name in queue.SECTIONS if name != "others"]
        read = await asyncio.gather(*(queue.read(service, filter, name) for name in names))
        lists = [each for section in read for each in section]
    threads = [(name, count) for name, count in lists[0].threads.most_common() if name and count]
    return await pages.render_long(
        request,
        "list.html",
        visitor=visitor,
        lists=lists,
        threads=threads[:_MOST_THREADS],
        more_threads=len(threads[_MOST_THREADS:]),
        filter=filter,
        only=only,
        is_later_page=bool(before),
        outcomes={name: int(given[name][:4]) for name in _OUTCOMES if given.get(name, "").isdecimal()},
        seen=seen,
        now=await service.store.log.now(),
    )


async def audit(requests: OpenRequests, request: Request, visitor: Visitor) -> Response:
    return audit_download(requests.runtime.service.acting_as(visitor.caller), request.query_params)


async def settle_several(requests: OpenRequests, request: Request, visitor: Visitor) -> Response:
    """Each by itself, so that one which someone else has answered does not hold up the rest."""
    form = await access.checked_form(request, visitor)
    service = requests.runtime.service.acting_as(visitor.caller)
    pressed, comment = text_in(form, "do"), text_in(form, "comment").strip()
    ids = list(dict.fromkeys(map(str, form.getlist("id"))))
    if pressed not in ("deny", "cancel"):
        raise Refusal("INVALID_REQUEST", "Several can only be denied or cancelled. Approve one at a time.")
    if not 0 < len(ids) <= queue.PAGE:
        raise Refusal("INVALID_REQUEST", f"Tick 1 to {queue.PAGE} rows of the list first.")
    outcomes = Counter[str]()
    for id in ids:
        try:
            if pressed == "cancel":
                await service.cancel(id, reason=comment or None)
            elif (await service.get(id)).kind != "approval":
                outcomes["questions"] += 1
                continue
            else:
                await service.resume(id, {"approved": False} | ({"comment": comment} if comment else {}))
            outcomes["cancelled" if pressed == "cancel" else "denied"] += 1
        except Refusal as refusal:
            if refusal.code not in ("ALREADY_RESUMED", "CANCELLED", "EXPIRED", "NOT_FOUND", "NOT_ALLOWED"):
                raise
            outcomes["late"] += 1
    back = pages.base_of(request) + filter_of(request, service).query(**outcomes)
    return RedirectResponse(back, 303, pages.HEADERS)
