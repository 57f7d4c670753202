"""One continuation's page: the question, what a person can do about it, and its history."""

import secrets
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from ...core import Continuations, Event, Refusal, answers, credentials, lifecycle, listing, snapshots, values
from ...core.display import actions
from ...core.fields import MAX_ROWS, shape_of
from ...core.model import State
from . import editing, forms, overview, pages, wording, workspace
from .access import Visitor

_TYPED = {
    "comment": "Comment",
    "reason": "Reason",
    "text": "Note",
    "json": "Answer",
    "arguments": "Arguments",
}
_NOT_SHOWN = "Not shown, since the history is long. `pausemesh history` has all of it."


async def page(
    request: Request,
    visitor: Visitor,
    *,
    status: int = 200,
    form: FormData | None = None,
    errors: Mapping[str, str] | None = None,
    refused: str | None = None,
) -> Response:
    """Render the page of the continuation whose id is in the path.

    Args:
        form: A submitted form that was not carried out. Its fields are shown again as they were typed.
        errors: A message for each invalid field, by the field's name.
        refused: Why the whole form was refused.
    """
    service = visitor.service
    given, filter = request.query_params, overview.Filter.of(request, service)
    # Both come from one read, so that the timeline and the buttons always agree.
    state, events = await _read_history(service, request.path_params["id"])
    permission, limit = service.permission(state), service.limits.max_request_bytes
    fields = arguments = as_json = None
    typed = {name: forms.text_in(form, name) for name in form} if form else {}
    if state.kind == "input" and (form or state.stage == "pending"):
        has_fields = any(name[:2] in ("f", "f.") for name in typed)
        fields = forms.fields_of(shape_of(answers.answer_schema(state)), form if has_fields else None)
    if state.action is not None and (form or (state.stage == "pending" and "edit" in permission.may)):
        arguments, as_json = await service.run_in_thread(
            partial(editing.offered, state.action, state.arguments_schema, limit)
        )
        if form and form.get("redraw") == "json":
            reading = forms.Reading()
            edited = editing.edited(state.action, arguments, form, reading)
            if not (errors := reading.errors):
                typed["arguments"] = actions.as_json(edited)
    waiting, *_ = await overview.read_sections(service, filter, "pending")
    ids = [each.id for each in waiting.states]
    at = ids.index(state.id) if state.id in ids else -1
    decided = None
    if "after" in given:
        with suppress(Refusal):
            decided = await service.get(given["after"])
    return await pages.render_in_thread(
        request,
        "continuation.html",
        status,
        visitor=visitor,
        state=state,
        view=await service.show(state) if state.is_a_tool_call else None,
        held=await overview.held_calls(service, [waiting]),
        timeline=wording.timeline(events),
        now=await service.store.log.now(),
        filter=filter,
        waiting=waiting,
        previous=ids[at - 1] if at > 0 else None,
        passed=" ".join(ids[: max(at, 0)]),
        following=next(iter(ids[at + 1 :]), None),
        decided=decided,
        fields=fields,
        arguments=arguments,
        as_json=as_json,
        edits_json="arguments" in typed or not arguments,
        max_rows=MAX_ROWS,
        typed=typed,
        unsent=list(_unsent(form, fields, arguments or [])) if form else [],
        errors=errors or {},
        refused=refused,
        once=secrets.token_urlsafe(16),
        permission=permission,
        host=urlsplit(state.url or "").hostname,
        may_link=credentials.may_show(state.url or "", visitor.runtime.settings.url_hosts),
        workspace=await workspace.sections(service, state, given.get("file")),
        claim_refused_at=await snapshots.refused_at(service.store.records, state),
        whole_file=given.get("file"),
        max_files=workspace.MAX_FILES,
    )


def _unsent(
    form: FormData, fields: forms.InboxField | None, arguments: list[editing.Argument]
) -> Iterator[tuple[str, str]]:
    """The labels and texts that were typed, to show when the page no longer has their fields."""
    if fields and not fields.is_untouched:
        yield from forms.typed_in(fields)
    yield from ((each.label, forms.text_in(form, each.name)) for each in editing.changed(arguments, form))
    for name, label in _TYPED.items():
        if text := forms.text_in(form, name).strip():
            yield label, text


async def _read_history(service: Continuations, id: str) -> tuple[State, list[Event]]:
    """The state and its events.

    Only the latest reports and notes keep their content, because a whole history may not fit in memory.
    """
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
