"""The OpenAPI document, which FastAPI builds from the route table and `core`'s own types.

FastAPI only describes the routes. If it served them too, it would be a second validator beside `core`.
"""

import json
from dataclasses import MISSING, field, fields, make_dataclass
from functools import cache
from importlib.metadata import version
from inspect import Parameter, Signature
from typing import Annotated, Any, NotRequired, get_args, get_type_hints

from fastapi import Body, Header, Path, Query, Security
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import ConfigDict, Field, with_config
from starlette.responses import JSONResponse, Response
from typing_extensions import TypedDict

from ....core import Code, Continuation, arguments
from ....core.model import EventType
from ...web.problems import STATUS
from .table import ENDPOINTS, Endpoint

_ABOUT = (
    "Durable pauses for agents: asked once, answered once, acted on once. "
    "A field that does not apply is left out of a result. In a request, null counts as left out, "
    "except as an `answer`. Errors are RFC 9457 problems: branch on their `code`."
)
_DURATION = 'such as "90s", "15m", "2h" or "7d", or a number of seconds'
_MEANINGS = {
    "id": "The continuation's id.",
    "message": "The question, for a person to read.",
    "kind": "Left out: `approval` with an `action`, `authorization` with a `url`, else `input`.",
    "choices": "For an input: the answers to choose from.",
    "schema": "For an input: a JSON Schema that the answer must fit.",
    "action": "What will be done, once. In a claim: what you are about to run, to have it compared.",
    "approvals": (
        "For an approval: how many people must approve, 1 unless given. Above 1, only approver keys count, "
        "each name once, and the arguments cannot be edited. One denial settles it."
    ),
    "url": "For an authorization: where the person signs in or pays.",
    "note": "For whoever carries on: what was done, and what comes next.",
    "thread": "Groups the pauses of one conversation or job.",
    "idempotency_key": "Makes a retry safe. If both the header and the body have one, they must agree.",
    "expires_in": f"A duration, {_DURATION}.",
    "expires_at": "A time with its offset, instead of `expires_in`.",
    "workspace": (
        "An absolute path on the server, within its workspace roots. In a pause: the directory to snapshot. "
        "Otherwise: a restored copy, to use in place of the original."
    ),
    "accept_drift": "Claim it although its workspace has changed. The history records that.",
    "into": "An absolute path on the server, within its roots: a new or empty directory, or a clean clone.",
    "home": "Also restore the agent's own files, under the home directory of the server's user.",
    "metadata": "Your own JSON object.",
    "scope": "Where it is asked from, such as a function or a directory. The person is shown it.",
    "call": "Names a gated call. Its last pause is returned, whatever the thread, or else its first is made.",
    "follows": "The id of the call's last pause. A new one is made, unless that is pending, owed or held.",
    "gate": "For PauseMesh's own gates: where a call came from, and a digest of what the person is shown.",
    "tool_call": "For PauseMesh's framework adapters: only the questions of this tool call.",
    "claim_within": f"How long an approval may wait for its claim, {_DURATION}.",
    "arguments_schema": "A JSON Schema that an approver's edit of the action's arguments must fit.",
    "to": "The people and groups who may answer. Nobody else does, and there is no token.",
    "escalate": "`{after, to}`. From then on these people count too, and are told. It never approves.",
    "self_approval": "`false` rules out the person for whom the asker acts.",
    "for_me": "Only the pending ones that your answer would count for. A short page may still have a cursor.",
    "demands": "Those of rules that the asker has applied itself. They add to those of the server's policy.",
    "until": "`ended` also holds the request while the work is owed or held.",
    "if_version": "Change nothing unless the continuation is at this version.",
    "answer": "Any JSON that fits the question. For an approval: `{approved, comment?, arguments?}`.",
    "token": "The one that pause returned. With it, no key is needed.",
    "reason": "Why, for the record.",
    "lease": f"How long you hold the work without a report of progress, {_DURATION}.",
    "takeover": "Take over lost work, which may have run already.",
    "claim": "The one that claim returned.",
    "outcome": (
        "In a report: `progress` renews the lease, and the others end the work. "
        "In a diff or a restore: true means the snapshot that the final report took."
    ),
    "result": "Any JSON, for the record.",
    "seen": "The number of the last steer that you have read.",
    "text": "The note for the holder.",
    "attempt": "The attempt that you were looking at. Needed after a takeover.",
    "status": "Left out, with no `work`: what is unfinished, or was settled in the last 7 days.",
    "work": "Only those whose work is in this state.",
    "cursor": "From the page before. The last page has none.",
    "limit": "The most items on a page: 20 unless given.",
    "full": "Do not cut long fields short.",
    "prefix": "Only those whose id begins with this.",
    "pinned": "False takes the pin away.",
    "wait": f"Hold the request while it is pending, for at most a duration {_DURATION}.",
    "after": "An event's SSE id, or `now` for only events yet to come. Left out: from the start.",
    "last_event_id": "The SSE id of the last event that you got. It overrides `after`.",
    "revision": "The MCP revision to speak.",
    "task_id": "Your task's id.",
    "context_id": "Your A2A context's id.",
    "thread_id": "Your AG-UI thread's id.",
    "run_id": "Your AG-UI run's id.",
}
_KEY = HTTPBearer(scheme_name="key", description="An API key, from `pausemesh key add`.")
_SCHEMAS = "#/components/schemas/"
# The results that have a field even when it holds its default.
_SENT_WITH_DEFAULTS = ("Event", "Projection")

_ANYWHERE: tuple[Code, ...] = (
    "INVALID_REQUEST",
    "UNAUTHENTICATED",
    "NOT_ALLOWED",
    "TOO_LARGE",
    "BUSY",
    "STORE_UNAVAILABLE",
)
_ON_CHANGE: tuple[Code, ...] = ("IDEMPOTENCY_CONFLICT", "STALE_VERSION")
_ON_WORK: tuple[Code, ...] = (
    "STILL_PENDING",
    "DENIED",
    "CANCELLED",
    "EXPIRED",
    "ALREADY_CLAIMED",
    "OUTCOME_UNKNOWN",
    "STOPPED",
    "STALE_CLAIM",
)
_REFUSALS: dict[str, tuple[Code, ...]] = {
    "pause": ("IDEMPOTENCY_CONFLICT",),
    "resume": (*_ON_CHANGE, "TOKEN_INVALID", "INVALID_ANSWER", "ALREADY_RESUMED", "CANCELLED", "EXPIRED"),
    "cancel": (*_ON_CHANGE, "ALREADY_RESUMED", "CANCELLED", "EXPIRED"),
    "claim": (*_ON_CHANGE, *_ON_WORK, "ACTION_CHANGED", "WORKSPACE_CHANGED"),
    "report": (*_ON_CHANGE, "STALE_CLAIM", "ALREADY_CLAIMED", "STOPPED"),
    "steer": (*_ON_CHANGE, *_ON_WORK),
    "stop": (*_ON_CHANGE, *_ON_WORK),
    "pin": _ON_CHANGE,
}


class Problem(TypedDict):
    """RFC 9457. Only a 500 has no `code`. `continuation` is what stands; `fields` is by JSON Pointer."""

    type: str
    title: str
    status: int
    detail: str
    code: NotRequired[Code]
    continuation: NotRequired[Continuation]
    fields: NotRequired[dict[str, str]]


class _Csv(Response):
    media_type = "text/csv"


class _EventStream(Response):
    media_type = "text/event-stream"


@cache
def document() -> dict[str, Any]:
    built = get_openapi(
        title="PauseMesh",
        version=version("pausemesh"),
        description=_ABOUT,
        routes=[_route(endpoint) for endpoint in ENDPOINTS],
    )
    for endpoint in ENDPOINTS:
        operation = built["paths"][endpoint.path][endpoint.method.lower()]
        for status, response in operation["responses"].items():
            # FastAPI lists every response under the route's own media type, but errors are problem details.
            if not status.startswith("2"):
                response["content"] = {"application/problem+json": {"schema": {"$ref": _SCHEMAS + "Problem"}}}
        if endpoint.name == "resume":
            operation["security"].append({})
    built["paths"] |= {
        "/healthz": _probe("healthz", "Liveness. It never touches the store", {"200": "The process runs."}),
        "/readyz": _probe("readyz", "Readiness", {"200": "The store answers.", "503": "It is not ready."}),
    }
    schemas = built["components"]["schemas"]
    for name, schema in schemas.items():
        if name not in _SENT_WITH_DEFAULTS:
            _describe_defaults(schema)
    schemas["Notification"] = _notification()
    built["webhooks"] = {"notification": {"post": _webhook()}}
    return built


def _describe_defaults(schema: dict[str, Any]) -> None:
    """Generators such as openapi-typescript take a property with a `default` to be always present."""
    for each in schema.get("properties", {}).values():
        if "default" in each:
            each["x-default"] = default = each.pop("default")
            each["description"] = f"{each.get('description', '')} Left out: `{json.dumps(default)}`.".lstrip()


def _notification() -> dict[str, Any]:
    link = {"type": "string", "description": "A new pause's page in the inbox, if `public_url` is set."}
    return {
        "title": "Notification",
        "type": "object",
        "required": ["type", "timestamp", "data"],
        "properties": {
            "type": {"type": "string", "enum": [f"continuation.{each}" for each in get_args(EventType)]},
            "timestamp": {"type": "string", "format": "date-time", "description": "The time of the event."},
            "data": {
                "description": "The view just after the event, masked and with no token or claim.",
                "allOf": [
                    {"$ref": _SCHEMAS + "Continuation"},
                    {"type": "object", "properties": {"link": link}},
                ],
            },
        },
    }


def _webhook() -> dict[str, Any]:
    headers = {
        "webhook-id": "The same each time that an event is retried.",
        "webhook-timestamp": "The time of this try, in seconds since 1970.",
        "webhook-signature": "`v1,` and then the HMAC-SHA256 of `ID.TIMESTAMP.BODY`, in base64.",
    }
    return {
        "operationId": "notification",
        "summary": "An event, sent to `webhook_url` at least once and in order",
        "description": "It is signed with `webhook_secret`, as in the Standard Webhooks specification.",
        "parameters": [
            {
                "name": name,
                "in": "header",
                "required": True,
                "description": said,
                "schema": {"type": "string"},
            }
            for name, said in headers.items()
        ],
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": {"$ref": _SCHEMAS + "Notification"}}},
        },
        "responses": {
            "2XX": {"description": "Delivered. The reply must come within 10 seconds."},
            "410": {"description": "Switches the webhook off."},
            "default": {
                "description": "It is tried again, and given up in the end.",
                "headers": _header("Retry-After", "The seconds to wait, or a date."),
            },
        },
    }


def _probe(name: str, summary: str, statuses: dict[str, str]) -> dict[str, Any]:
    responses = {status: {"description": meaning} for status, meaning in statuses.items()}
    return {"get": {"operationId": name, "summary": summary, "responses": responses}}


def _route(endpoint: Endpoint) -> APIRoute:
    def described() -> None: ...

    vars(described)["__signature__"] = Signature(_parameters(endpoint))
    return APIRoute(
        endpoint.path,
        described,
        methods=[endpoint.method],
        name=endpoint.name,
        operation_id=endpoint.name,
        summary=endpoint.summary,
        dependencies=[Security(_KEY)],
        status_code=201 if endpoint.name == "pause" else 200,
        response_model=endpoint.result,
        response_class=_Csv if endpoint.result is str else JSONResponse if endpoint.result else _EventStream,
        response_description=(
            "As it stands now."
            if endpoint.result
            else "Server-sent events. `id` is a cursor, `event` is the type, and `data` is an Event."
        ),
        responses=_responses(endpoint),
    )


def _parameters(endpoint: Endpoint) -> list[Parameter]:
    def one(name: str, shape: Any, place: Any, *, required: bool = False, **options: Any) -> Parameter:
        annotation: Any = Annotated[shape, place(description=_MEANINGS.get(name), **options)]
        default = Parameter.empty if required else None
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    found = [one("id", str, Path, required=True)] if "{id}" in endpoint.path else []
    found += [one(name, shape, Query) for name, shape in endpoint.query.items()]
    if endpoint.result is None:
        found.append(one("last_event_id", str, Header, alias="Last-Event-ID"))
    if endpoint.body is not None:
        required = any(each.default is MISSING and each.name != "id" for each in fields(endpoint.body))
        if any(each.name == "idempotency_key" for each in fields(endpoint.body)):
            found.append(one("idempotency_key", arguments.Text, Header, alias="Idempotency-Key"))
        found.append(one("body", _body(endpoint.name, endpoint.body), Body, required=required))
    return found


def _body(operation: str, shape: type[arguments.Arguments]) -> type:
    """The operation's arguments without the id, which is in the path."""
    types = get_type_hints(shape, include_extras=True)
    described: list[Any] = [
        (
            each.name,
            Annotated[types[each.name], Field(description=_MEANINGS.get(each.name))],
            field(default=None if each.default is arguments.MISSING else each.default),
        )
        for each in fields(shape)
        if each.name != "id"
    ]
    body = make_dataclass(f"{operation.title()}Request", described, kw_only=True)
    return with_config(ConfigDict(extra="forbid"))(body)


def _responses(endpoint: Endpoint) -> dict[int | str, dict[str, Any]]:
    codes: list[Code] = [*_ANYWHERE, *_REFUSALS.get(endpoint.name, ())]
    if "{id}" in endpoint.path:
        codes.append("NOT_FOUND")
    causes: dict[int, list[str]] = {429: ["BUSY"]}
    for code in codes:
        if code not in causes.setdefault(STATUS[code], []):
            causes[STATUS[code]].append(code)
    if endpoint.body is not None:
        causes[415] = ["INVALID_REQUEST: the body is not `application/json`"]
    responses: dict[int | str, dict[str, Any]] = {
        status: {"description": ", ".join(causes[status])} for status in sorted(causes)
    }
    responses[429]["headers"] = _header("Retry-After", "The seconds to wait before trying again.")
    responses["default"] = {"description": "Any other refusal.", "model": Problem}
    if endpoint.name == "pause":
        location = _header("Location", "The continuation's path.")
        responses[201] = {"description": "Created.", "headers": location}
        responses[200] = {"description": "A retry.", "headers": location, "model": Continuation}
    return responses


def _header(name: str, meaning: str) -> dict[str, Any]:
    return {name: {"description": meaning, "schema": {"type": "string"}}}
