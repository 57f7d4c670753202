"""ListTasks, whose filters are finer than those of `list`."""

from datetime import UTC

from a2a.types.a2a_pb2 import ListTasksRequest, TaskState

from ....adapters.a2a.tasks import STATUS_OF, state_of, state_since
from ....core import Continuation, Continuations, Page, Refusal

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100
# The store keeps no counts, and one page should not cost a reading of all of it.
_COUNTED = 1000


async def find_page(service: Continuations, request: ListTasksRequest, size: int) -> Page:
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise Refusal("INVALID_REQUEST", f"`pageSize` is from 1 to {MAX_PAGE_SIZE}. Change it.")
    if request.status not in TaskState.values():
        raise Refusal("INVALID_REQUEST", "`status` is not a task state. Give one, or leave it out.")
    return await _find(service, request, request.page_token or None, size, full=True)


async def count(service: Continuations, request: ListTasksRequest, page: Page) -> int:
    if page.cursor is None and not request.page_token:
        return len(page.items)
    return len((await _find(service, request, None, _COUNTED, full=False)).items)


async def _find(
    service: Continuations, request: ListTasksRequest, cursor: str | None, size: int, *, full: bool
) -> Page:
    status = STATUS_OF.get(TaskState.Name(request.status)) if request.status else "all"
    found: list[Continuation] = []
    while status is not None:
        # A cursor points past a whole page, so no more is read than may be returned.
        limit = min(size - len(found), service.limits.max_page_items)
        page = await service.list(
            status=status, thread=request.context_id or None, cursor=cursor, limit=limit, full=full
        )
        found += [view for view in page.items if await _matches(service, request, view)]
        cursor = page.cursor
        if cursor is None or len(found) == size:
            return Page(found, cursor)
    return Page([])


async def _matches(service: Continuations, request: ListTasksRequest, view: Continuation) -> bool:
    if request.status and state_of(view) != TaskState.Name(request.status):
        return False
    if not request.HasField("status_timestamp_after"):
        return True
    since = state_since(view) or (await service.history(view.id))[-1].at
    return since >= request.status_timestamp_after.ToDatetime(UTC)
