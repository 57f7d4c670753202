"""The Activity page: the calls that the hook and the guard have judged on this machine."""

from datetime import datetime
from itertools import dropwhile, islice
from urllib.parse import urlencode

import anyio.to_thread
from starlette.requests import Request
from starlette.responses import Response

from ...core import Refusal
from ...core.display import activity
from ..activity import ActivityLog, LoggedCall
from . import pages
from .access import Visitor

_PAGE_CALLS = 50


async def page(request: Request, visitor: Visitor) -> Response:
    if not visitor.is_local_user:
        raise Refusal(
            "NOT_ALLOWED",
            "Only the user who runs this server can see its activity, after signing in with a one-time link. "
            "To see the activity on your own computer, run `pausemesh log` there.",
        )
    settings, given = visitor.runtime.settings, request.query_params
    only_changes, before = given.get("show") == "changes", given.get("before")
    log = ActivityLog(settings.home, settings.activity_retention.total_seconds())
    found = await anyio.to_thread.run_sync(_read_page, log, only_changes, before)
    calls, filter = found[:_PAGE_CALLS], {"show": "changes"} if only_changes else {}
    return await pages.render_in_thread(
        request,
        "activity.html",
        visitor=visitor,
        calls=calls,
        statuses=await activity.question_statuses(visitor.service, calls),
        only_changes=only_changes,
        is_later_page=bool(before),
        older=urlencode(filter | {"before": calls[-1]["id"]}) if len(found) > len(calls) else None,
        activity=activity,
        parse_time=datetime.fromisoformat,
    )


def _read_page(log: ActivityLog, only_changes: bool, before: str | None) -> list[LoggedCall]:
    """Read the calls that are older than the call `before`: a page of them, and one more if there is one."""
    calls = log.read()
    if before:
        calls = islice(dropwhile(lambda call: call["id"] != before, calls), 1, None)
    return list(islice(filter(activity.changed_something, calls) if only_changes else calls, _PAGE_CALLS + 1))
