"""One continuation's page: the question, what a person can do about it, and its history."""

import secrets
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote_plus, urlsplit

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from ....core import answers, credentials, lifecycle
from ....core.fields import MAX_ROWS, shape_of
from ....core.identity import answering
from ....core.model import State
from ....core.text import shorten, visible
from ..open_requests import OpenRequests
from . import forms, pages, wording, workspace
from .access import Visitor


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
    events = await service.history(request.path_params["id"])
    state = lifecycle.fold(events)
    permission = answering.permission(visitor.caller, state)
    fields = None
    if state.stage == "pending" and state.kind == "input":
        typed = form if form is not None and form.get("do") == "answer" else None
        fields = forms.fields_of(shape_of(answers.answer_schema(state)), typed)
    return pages.render(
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


def _editable(state: State, limit: int) -> str | None:
    """The arguments as text to edit. They travel with Approve and Deny too, which must fit in a request."""
    if state.stage != "pending" or state.action is None:
        return None
    text = pages.as_json(state.action["arguments"])
    return text if len(quote_plus(text.replace("\n", "\r\n"))) <= limit // 2 else None
