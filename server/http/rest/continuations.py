"""The routes under /v1/continuations, each of which hands one operation to `core`, and two that describe."""

from collections.abc import AsyncIterator
from dataclasses import asdict, fields
from typing import Any, cast
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ....adapters.rest import ONE, Access
from ....core import Continuation, Page, Refusal, values
from ....core.identity.authority import TOKEN_HOLDER
from ....core.model import encode_events
from ....core.operations import OPERATIONS, ViewOperation
from ....core.times import parse_duration
from ....core.workspaces import Drift
from ...web.open_requests import OpenRequests
from . import reading

# Their messages say where the store is, which is not for a caller without a key.
_NAMING_THE_STORE = ("BUSY", "STORE_UNAVAILABLE", "UNSUPPORTED_VERSION")


def reply(body: dict[str, Any]) -> Response:
    return Response(values.encode(body), media_type="application/json")


def _shown(result: Continuation | Page | Drift, status: int = 200) -> Response:
    text = result.encode() if isinstance(result, Continuation) else values.encode(result.to_json())
    return Response(text, status, media_type="application/json")


def prefix(request: Request) -> str:
    """Where the app is mounted, as it goes into a URL."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


async def pause(requests: OpenRequests, request: Request) -> Response:
    view = await requests.service(request).perform("pause", await reading.arguments(request))
    response = _shown(view, 201 if view.first else 200)
    response.headers["location"] = prefix(request) + ONE.format(id=view.id)
    return response


def parameters(operation: str) -> list[str]:
    """What the query of a read may hold."""
    return [each.name for each in fields(OPERATIONS[operation].arguments) if each.name != "id"]


async def read(operation: str, requests: OpenRequests, request: Request) -> Response:
    given = reading.query(request, parameters(operation)) | request.path_params
    return _shown(await requests.service(request).perform(cast(ViewOperation, operation), given))


async def get(requests: OpenRequests, request: Request) -> Response:
    service = requests.service(request)
    given: dict[str, Any] = reading.query(request, ["wait", "until"]) | request.path_params
    try:
        seconds = parse_duration(given.pop("wait", 0))
    except ValueError as error:
        raise Refusal("INVALID_REQUEST", f"`wait`: {error}.") from None
    view = None
    if seconds:
        with requests.keep_open(request):
            view = await service.perform("wait", given | {"seconds": seconds})
    elif "until" in given:
        view = await service.perform("wait", given | {"seconds": 0})
    return _shown(view or await service.get(given["id"]))


async def history(requests: OpenRequests, request: Request) -> Response:
    reading.query(request, ())
    parts = requests.service(request).history_parts(request.path_params["id"])
    first, second = await anext(parts), await anext(parts, None)
    if second is None:
        return Response(b'{"events":[' + encode_events(first) + b"]}", media_type="application/json")

    async def body() -> AsyncIterator[bytes]:
        yield b'{"events":[' + encode_events(first) + b"," + encode_events(second)
        async for part in parts:
            yield b"," + encode_events(part)
        yield b"]}"

    return StreamingResponse(body(), media_type="application/json")


async def restore(requests: OpenRequests, request: Request) -> Response:
    given = await reading.arguments(request)
    given.pop("idempotency_key", None)  # Some clients send one with every POST. A repeat is safe without.
    return _shown(await requests.service(request).perform("restore", given))


async def access(requests: OpenRequests, request: Request) -> Response:
    reading.query(request, ())
    service = requests.service(request)
    caller = service.caller
    return reply(asdict(Access(caller.name, caller.role, service.limits.max_hold.total_seconds())))


async def policy(requests: OpenRequests, request: Request) -> Response:
    reading.query(request, ())
    given = requests.service(request).policy
    return reply({"policy": given and given.published()})


async def change(operation: str, requests: OpenRequests, request: Request) -> Response:
    service, given = requests.service(request), await reading.arguments(request)
    if service.caller.name == TOKEN_HOLDER and given.get("token") is None:
        raise Refusal(
            "UNAUTHENTICATED",
            "Send `Authorization: Bearer KEY`, or put the `token` that pause returned in the body.",
        )
    try:
        return _shown(await service.perform(cast(ViewOperation, operation), given))
    except Refusal as refusal:
        if service.caller.name == TOKEN_HOLDER and refusal.code in _NAMING_THE_STORE:
            raise Refusal(refusal.code, "The store cannot be used just now. Try again shortly.") from None
        raise
