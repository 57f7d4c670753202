"""One continuation's page: the question, what a person can do about it, and its history."""

import secrets
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import quote_plus, urlsplit

import anyio.to_thread
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from ....core import Continuations, Event, answers, credentials, lifecycle, listing, values
from ....core.fields import MAX_ROWS, shape_of
from ....core.model import State
from ....core.text import shorten, visible
from ..open_requests import OpenRequests
from . import forms, pages, wording, workspace
from .access import Visitor

_NOT_SHOWN = "Not shown, since the history is long. `pausemesh history` has all of it."


async def page(
    requests: OpenRequests,
    request: Request,
    visitor: Visitor,
    *,
    status: int = 200,
    form: FormData | None = None,
    errors: Mapping[str, str] | None = None,
    refused: str | None = None,
) -> Response:
    """`form` is what was sent and not carried out. It is shown again as it was typed."""
    service = requests.runtime.service.acting_as(visitor.caller)
    # One read gives both, so the timeline and the buttons can never be of different moments.
    state, events = await _read(service, request.path_params["id"])
    permission = service.permission(state)
    fields = None
    if state.stage == "pending" and state.kind == "input":
        typed = form if form is not None and form.get("do") == "answer" else None
        fields = forms.fields_of(shape_of(answers.answer_schema(state)), typed)
    render = partial(
        pages.render,
        request,
        "continuation.html",
        status,
        visitor=visitor,
        state=state,
        standing=wording.STANDINGS[state.stage],
        timeline=wording.timeline(events),
        now=await service.store.log.now(),
        fields=fields,
        editable=_editable(state, service.limits.max_request_bytes) if "edit" in permission.may else None,
        max_rows=MAX_ROWS,
        typed={name: forms.text_in(form, name) for name in form} if form else {},
        errors=errors or {},
        refused=refused,
        once=secrets.token_urlsafe(16),
        permission=permission,
        host=urlsplit(state.url or "").hostname,
        may_link=credentials.may_show(state.url or "", requests.runtime.settings.url_hosts),
        workspace=await workspace.sections(service, state),
        max_files=workspace.MAX_FILES,
        one_line=partial(visible, one_line=True),
        wording=wording,
        shorten=shorten,
    )
    # A template is Python, so the event loop gets its turns while a thread fills in a long one.
    return await anyio.to_thread.run_sync(render)


async def _read(service: Continuations, id: str) -> tuple[State, list[Event]]:
    """Only the latest reports and steers keep their content, since a history may be larger than memory."""
    state: State | None = None
    events: list[Event] = []
    whole: deque[tuple[int, int]] = deque()
    weight = 0
    async for part in service.history_parts(id):
        for event in part:
            state = lifecycle.apply(state, event)
            if name := next((name for name in ("result", "text") if name in event.data), None):
                whole.append((len(events), values.weight(values.encode(event.data[name]))))
                weight += whole[-1][1]
            events.append(event)
            while whole and weight - whole[0][1] >= listing.PAGE_SIZE:
                index, freed = whole.popleft()
                weight -= freed
                data = events[index].data
                cut = {name: _NOT_SHOWN for name in ("result", "text") if name in data}
                events[index] = replace(events[index], data=data | cut)
    assert state is not None
    return state, events


def _editable(state: State, limit: int) -> str | None:
    """The arguments as text to edit. They travel with Approve and Deny too, which must fit in a request."""
    if state.stage != "pending" or state.action is None:
        return None
    text = pages.as_json(state.action["arguments"])
    if len(text.encode("utf-8")) > limit // 2:
        return None
    return text if len(quote_plus(text.replace("\n", "\r\n"))) <= limit // 2 else None
