"""Turns the form on a continuation's page into an operation, and carries it out."""

from collections.abc import Mapping
from typing import Any, Literal

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...core import Continuation, Continuations, Refusal, answers, schemas, values
from ...core.fields import shape_of
from ..web.problems import STATUS
from . import access, continuation, editing, forms, overview, pages, workspace
from .forms import Reading, text_in

Operation = tuple[Literal["resume", "cancel", "steer", "stop", "forget"], dict[str, Any]]

# `core` words these refusals for an agent. The page shows these instead, above the current state.
_TOO_LATE: Mapping[str, str] = {
    "ALREADY_RESUMED": "It had been answered already, and the first answer counts.",
    "CANCELLED": "It had been cancelled.",
    "EXPIRED": "It had expired.",
    "ALREADY_CLAIMED": "The work had ended already.",
    "STOPPED": "The work had been stopped already.",
    "OUTCOME_UNKNOWN": "Its worker has stopped reporting, so it cannot be reached.",
    "STALE_CLAIM": "Another attempt began after you opened the page. Look again, then decide.",
}


async def submit(request: Request, visitor: access.Visitor) -> Response:
    form = await access.checked_form(request, visitor.csrf)
    service = visitor.service
    view = await service.get(request.path_params["id"])
    reading = Reading()

    async def again(status: int, errors: Mapping[str, str], refused: str | None = None) -> Response:
        return await continuation.page(
            request, visitor, status=status, form=form, errors=errors, refused=refused
        )

    changes_rows = forms.only_redraws(form)
    operation, given = _operation(view, form, reading, service.limits.max_request_bytes)
    if changes_rows or reading.errors:
        if view.status != "pending" and operation == "resume":
            code = "ALREADY_RESUMED" if view.status == "resumed" else view.status.upper()
            return await again(409, {}, _TOO_LATE[code])
        if changes_rows:
            return await again(200, {})
        return await again(422, _other_problems(view, given, reading) | reading.errors)
    goes_ahead = operation == "resume" and text_in(form, "do") != "deny"
    if goes_ahead and await workspace.has_unseen_drift(service, view, text_in(form, "drift")):
        return await again(409, {}, "Its files changed while the page was open. Look again, then decide.")
    # `once` is unique to each rendering of the page, so a double click has the same idempotency key.
    key = values.digest([once, given]) if (once := text_in(form, "once")) else None
    try:
        if operation == "stop":
            await _stop(
                service, view, {"idempotency_key": key, **given}, was_lost=form.get("stage") == "lost"
            )
        elif operation == "forget":
            await service.forget(view.id)
        else:
            await service.perform(operation, {"id": view.id, "idempotency_key": key, **given})
    except Refusal as refusal:
        if refusal.fields and "" in reading.places:
            return await again(422, forms.beside_fields(refusal.fields, reading.places))
        return await again(STATUS[refusal.code], {}, _TOO_LATE.get(refusal.code, refusal.message))
    filter, target = overview.Filter.of(request, service), None
    if operation in ("resume", "cancel"):
        passed = [view.id, *text_in(form, "passed").split()]
        target = await overview.next_waiting(service, filter, passed)
    address = f"{target or view.id}{filter.query(after=operation in ('resume', 'cancel') and view.id)}"
    return RedirectResponse(f"{pages.base_of(request)}/{address}", 303, pages.HEADERS)


async def _stop(service: Continuations, view: Continuation, given: dict[str, Any], *, was_lost: bool) -> None:
    """Stop the work, unless it was lost or came back since the page was shown.

    Stopping lost work closes it for good, so the person must have seen which of the two they are doing.
    """
    while True:
        is_the_attempt = given["attempt"] == str(view.attempt)
        if is_the_attempt and not view.stop_requested and view.work == ("held" if was_lost else "lost"):
            said = (
                "Its worker is back."
                if was_lost
                else "Its worker has stopped reporting since you opened the page."
            )
            raise Refusal("STALE_VERSION", f"{said} Look again, then decide.")
        try:
            await service.perform("stop", {"id": view.id, "if_version": view.version, **given})
            return
        except Refusal as refusal:
            if refusal.code != "STALE_VERSION":
                raise
        view = await service.get(view.id)


def _operation(view: Continuation, form: FormData, reading: Reading, limit: int) -> Operation:
    match text_in(form, "do"), view.kind:
        case "approve" | "approve-edited" | "deny" as pressed, "approval":
            return "resume", {"answer": _verdict(view, pressed, form, reading, limit)}
        case "approve-remembered", "approval":
            answer = _verdict(view, "approve", form, reading, limit)
            return "resume", {"answer": answer, "remember": text_in(form, "remember")}
        case "", "approval" if forms.only_redraws(form):
            return "resume", {}
        case "forget", "approval":
            return "forget", {}
        case "answer" | "", "input":
            fields = forms.fields_of(shape_of(answers.answer_schema(view)), form)
            return "resume", {"answer": forms.read(fields, reading)}
        case "answer-json", "input":
            reading.places[""] = "json"
            return "resume", {"answer": _json(form, "json", reading)}
        case "cancel", _:
            return "cancel", {"reason": (text_in(form, "reason") or text_in(form, "comment")).strip() or None}
        case "steer", _:
            if not (text := text_in(form, "text").strip()):
                reading.errors["text"] = "Write what the worker should know."
            return "steer", {"text": text, "attempt": _attempt(form)}
        case "stop", _:
            return "stop", {"reason": text_in(form, "reason").strip() or None, "attempt": _attempt(form)}
        case _:
            raise Refusal("INVALID_REQUEST", "This form does not say what to do. Use a button on the page.")


def _verdict(
    view: Continuation, pressed: str, form: FormData, reading: Reading, limit: int
) -> dict[str, Any]:
    answer: dict[str, Any] = {"approved": pressed != "deny"}
    if comment := text_in(form, "comment").strip():
        answer["comment"] = comment
    if pressed == "deny" or view.action is None:
        return answer
    if "arguments" in form:
        arguments, place = _json(form, "arguments", reading), "arguments"
    else:
        fields = editing.fields_of(view.action, view.arguments_schema, limit)
        arguments = editing.edited(view.action, fields, form, reading)
        reading.errors.update(editing.unseen_breaks(fields, form))
        place = next((each.name for each in editing.changed(fields, form)), "comment")
    reading.places[""] = place
    if not isinstance(arguments, dict):
        reading.errors.setdefault(place, "The arguments must be a JSON object, in { and }.")
    elif values.digest(arguments) != values.digest(view.action["arguments"]):
        # After an answer, `view.action` may be the edited one, so leave the refusal to `core`.
        if pressed == "approve" and view.status == "pending":
            reading.errors[place] = "You edited this. Press “Approve with edits”, or undo the edit."
        answer["arguments"] = arguments
    elif pressed == "approve-edited" and view.status != "pending" and "arguments" in (view.answer or ()):
        # The second half of a double click has to be the same request as the first.
        answer["arguments"] = arguments
    return answer


def _other_problems(view: Continuation, given: Mapping[str, Any], reading: Reading) -> dict[str, str]:
    """Validate the rest of the answer, so that one unreadable field does not hide the others' errors."""
    if view.schema is None or reading.places.get("") in (None, *reading.errors):
        return {}
    try:
        return forms.beside_fields(schemas.problems(view.schema, given["answer"]), reading.places)
    except (Refusal, ValueError):
        return {}


def _json(form: FormData, name: str, reading: Reading) -> Any:
    try:
        return forms.parse_json(text_in(form, name))
    except ValueError as error:
        reading.errors[name] = str(error)
        return None


def _attempt(form: FormData) -> str:
    """The attempt that the page showed. If the field is missing, `core` refuses the empty string."""
    return text_in(form, "attempt")
