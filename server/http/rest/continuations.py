"""The routes under /v1/continuations, each of which hands one operation to `core`, and /v1/access."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from ....core import Refusal, Role, arguments, values
from ....core.identity.authority import TOKEN_HOLDER
from ....core.times import parse_duration
from ..open_requests import OpenRequests
from . import reading

Change = Literal["resume", "cancel", "claim", "report", "steer", "stop", "pin"]

_FILTERS = [field.name for field in fields(arguments.List)]
# Their messages say where the store is, which is not for a caller without a key.
_NAMING_THE_STORE = ("BUSY", "STORE_UNAVAILABLE", "UNSUPPORTED_VERSION")


@dataclass(frozen=True, slots=True)
class Access:
    """Whom the key stands for, and the longest lease that a claim may name."""

    name: str
    role: Role
    max_hold_seconds: float


def reply(body: dict[str, Any], status: int = 200) -> Response:
    return Response(values.encode(body), status, media_type="application/json")


def prefix(request: Request) -> str:
    """Where the app is mounted, as it goes into a URL."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


async def pause(requests: OpenRequests, request: Request) -> Response:
    view = await requests.service(request).perform("pause", await reading.arguments(request))
    response = reply(view.to_json(), 201 if view.first else 200)
    response.headers["location"] = f"{prefix(request)}/v1/continuations/{view.id}"
    return response


async def page(requests: OpenRequests, request: Request) -> Response:
    return reply(
        (await requests.service(request).perform("list", reading.query(request, _FILTERS))).to_json()
    )


async def get(requests: OpenRequests, request: Request) -> Response:
    service, id = requests.service(request), request.path_params["id"]
    try:
        seconds = parse_duration(reading.query(request, ["wait"]).get("wait", 0))
    except ValueError as error:
        raise Refusal("INVALID_REQUEST", f"`wait`: {error}.") from None
    view = None
    if seconds:
        with requests.keep_open(request):
            view = await service.wait(id, seconds)
    return reply((view or await service.get(id)).to_json())


async def history(requests: OpenRequests, request: Request) -> Response:
    reading.query(request, ())
    events = await requests.service(request).history(request.path_params["id"])
    return reply({"events": [event.to_json() for event in events]})


async def diff(requests: OpenRequests, request: Request) -> Response:
    given = reading.query(request, ["workspace", "outcome"]) | {"id": request.path_params["id"]}
    return reply((await requests.service(request).perform("diff", given)).to_json())


async def restore(requests: OpenRequests, request: Request) -> Response:
    given = await reading.arguments(request)
    given.pop("idempotency_key", None)  # Some clients send one with every POST. A repeat is safe without.
    return reply((await requests.service(request).perform("restore", given)).to_json())


async def access(requests: OpenRequests, request: Request) -> Response:
    reading.query(request, ())
    service = requests.service(request)
    caller = service.caller
    return reply(asdict(Access(caller.name, caller.role, service.limits.max_hold.total_seconds())))


async def change(operation: Change, requests: OpenRequests, request: Request) -> Response:
    service, given = requests.service(request), await reading.arguments(request)
    if service.caller.name == TOKEN_HOLDER and given.get("token") is None:
        raise Refusal(
            "UNAUTHENTICATED",
            "Send `Authorization: Bearer KEY`, or put the `token` that pause returned in the body.",
        )
    try:
        return reply((await service.perform(operation, given)).to_json())
    except Refusal as refusal:
        if service.caller.name == TOKEN_HOLDER and refusal.code in _NAMING_THE_STORE:
            raise Refusal(refusal.code, "The store cannot be used just now. Try again shortly.") from None
        raise
