"""The REST handlers. Each collects the raw arguments of a request, and `core` validates them."""

import io
import json
import re
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, cast

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ....adapters import a2a, ag_ui, mcp
from ....adapters.projection import Projection
from ....adapters.rest import ONE, Access
from ....core import Continuation, Continuations, Page, Refusal, values
from ....core.identity.authority import TOKEN_HOLDER
from ....core.model import encode_events
from ....core.operations import OPERATIONS, ViewOperation
from ....core.text import shorten
from ....core.times import parse_duration
from ....core.workspaces import Drift
from ...turns import Turn
from ...web.audit import audit_download
from ...web.problems import Rejection
from ...web.runtime import Runtime, media_type_of, mount_path

_JSON = re.compile(r"application/(?:[\w.-]+\+)?json")
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
# These messages may reveal the store's path, which a caller without a key must not see.
_NAMING_THE_STORE = ("BUSY", "STORE_UNAVAILABLE", "UNSUPPORTED_VERSION")


def service_of(runtime: Runtime, request: Request) -> Continuations:
    return runtime.service_for(request.scope, "rest")


def query(request: Request, known: Collection[str]) -> dict[str, str]:
    """The query parameters of `request`.

    Any that is not in `known` is refused, so that a misspelt filter or a misplaced `if_version` is never
    silently ignored.
    """
    given: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if name not in known:
            advice = f"There are: {', '.join(known)}." if known else "This route takes none."
            label = shorten(ascii(name).strip("'"), 50)
            raise Refusal("INVALID_REQUEST", f"`{label}` is not a query parameter. {advice}")
        if name in given:
            raise Refusal("INVALID_REQUEST", f"`{name}` is in the query twice. Give it once.")
        given[name] = value
    return given


async def arguments(request: Request) -> dict[str, Any]:
    """The arguments in the request's body, plus the id from its path and its Idempotency-Key header."""
    query(request, ())
    given = await _body(request)
    for value in request.headers.getlist("idempotency-key"):
        _add_argument(given, "idempotency_key", _idempotency_key(value), "The Idempotency-Key header")
    if "id" in request.path_params:
        _add_argument(given, "id", request.path_params["id"], "The id in the path")
    return given


async def _body(request: Request) -> dict[str, Any]:
    raw = await request.body()
    if not raw:
        return {}
    if not _JSON.fullmatch(media_type_of(request)):
        raise Rejection(
            415, "INVALID_REQUEST", "The body must be JSON. Send `Content-Type: application/json`."
        )
    try:
        # Windows PowerShell writes a byte order mark before UTF-8.
        raw = raw.removeprefix(b"\xef\xbb\xbf")
        body = await Turn().after(pydantic_core.from_json, raw, allow_inf_nan=False)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise Refusal("TOO_LARGE", "The body is nested too deeply. Flatten it.") from None
        raise Refusal("INVALID_REQUEST", f"The body is not JSON: {error}. Send JSON in UTF-8.") from None
    if not isinstance(body, dict):
        raise Refusal("INVALID_REQUEST", "The body must be a JSON object. Send the arguments by name.")
    return cast("dict[str, Any]", body)


def _idempotency_key(header: str) -> str:
    """The IETF draft puts the key in quotes, and most clients do not. Both spellings mean the same key."""
    try:
        key = header.encode("latin-1").decode("utf-8")
    except UnicodeError:
        raise Refusal("INVALID_REQUEST", "The Idempotency-Key header is not UTF-8. Use ASCII.") from None
    quoted = _QUOTED.fullmatch(key)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else key


def _add_argument(given: dict[str, Any], name: str, value: str, source: str) -> None:
    if given.get(name) not in (None, value):
        raise Refusal("INVALID_REQUEST", f"{source} differs from the `{name}` also given. Send only one.")
    given[name] = value


def json_response(body: dict[str, Any]) -> Response:
    return Response(values.encode(body), media_type="application/json")


def _result_response(result: Continuation | Page | Drift, status: int = 200) -> Response:
    text = result.encode() if isinstance(result, Continuation) else values.encode(result.to_json())
    return Response(text, status, media_type="application/json")


async def pause(runtime: Runtime, request: Request) -> Response:
    view = await service_of(runtime, request).perform("pause", await arguments(request))
    response = _result_response(view, 201 if view.first else 200)
    response.headers["location"] = mount_path(request.scope) + ONE.format(id=view.id)
    return response


def parameters(operation: str) -> list[str]:
    """The names of the query parameters that a read-only `operation` accepts."""
    return [each.name for each in fields(OPERATIONS[operation].arguments) if each.name != "id"]


async def read(operation: str, runtime: Runtime, request: Request) -> Response:
    given = query(request, parameters(operation)) | request.path_params
    return _result_response(await service_of(runtime, request).perform(cast(ViewOperation, operation), given))


async def get(runtime: Runtime, request: Request) -> Response:
    service = service_of(runtime, request)
    given: dict[str, Any] = query(request, ["wait", "until"]) | request.path_params
    try:
        seconds = parse_duration(given.pop("wait", 0))
    except ValueError as error:
        raise Refusal("INVALID_REQUEST", f"`wait`: {error}.") from None
    view = None
    if seconds:
        with runtime.keep_open(request.receive):
            view = await service.perform("wait", given | {"seconds": seconds})
    elif "until" in given:
        view = await service.perform("wait", given | {"seconds": 0})
    return _result_response(view or await service.get(given["id"]))


async def history(runtime: Runtime, request: Request) -> Response:
    query(request, ())
    parts = service_of(runtime, request).history_parts(request.path_params["id"])
    first, second = await anext(parts), await anext(parts, None)
    if second is None:
        return Response(b'{"events":[' + encode_events(first) + b"]}", media_type="application/json")

    async def body() -> AsyncIterator[bytes]:
        yield b'{"events":[' + encode_events(first) + b"," + encode_events(second)
        async for part in parts:
            yield b"," + encode_events(part)
        yield b"]}"

    return StreamingResponse(body(), media_type="application/json")


async def restore(runtime: Runtime, request: Request) -> Response:
    given = await arguments(request)
    # Some clients send one with every POST. A restore is safe to repeat without it.
    given.pop("idempotency_key", None)
    return _result_response(await service_of(runtime, request).perform("restore", given))


async def access(runtime: Runtime, request: Request) -> Response:
    query(request, ())
    service = service_of(runtime, request)
    caller = service.caller
    return json_response(asdict(Access(caller.name, caller.role, service.limits.max_hold.total_seconds())))


async def policy(runtime: Runtime, request: Request) -> Response:
    query(request, ())
    given = service_of(runtime, request).policy
    return json_response({"policy": given and given.published()})


async def audit(runtime: Runtime, request: Request) -> Response:
    return audit_download(service_of(runtime, request), query(request, ("since", "until")))


async def change(operation: str, runtime: Runtime, request: Request) -> Response:
    service, given = service_of(runtime, request), await arguments(request)
    if service.caller.name == TOKEN_HOLDER and given.get("token") is None:
        raise Refusal(
            "UNAUTHENTICATED",
            "Send `Authorization: Bearer KEY`, or put the `token` that pause returned in the body.",
        )
    try:
        return _result_response(await service.perform(cast(ViewOperation, operation), given))
    except Refusal as refusal:
        if service.caller.name == TOKEN_HOLDER and refusal.code in _NAMING_THE_STORE:
            raise Refusal(refusal.code, "The store cannot be used just now. Try again shortly.") from None
        raise


@dataclass(frozen=True, slots=True)
class Protocol:
    title: str
    binding: type[Any]
    our_binding: Callable[[Continuation], Any]
    project: Callable[..., Projection]

    @property
    def parameters(self) -> list[str]:
        return [field.name for field in fields(self.binding)]


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
PROTOCOLS = {
    "mcp": Protocol("MCP", mcp.Binding, mcp.our_binding, mcp.project),
    "a2a": Protocol("A2A", a2a.Binding, a2a.our_binding, a2a.project),
    "ag-ui": Protocol("AG-UI", ag_ui.Binding, ag_ui.our_binding, ag_ui.project),
}


async def project(protocol: Protocol, runtime: Runtime, request: Request) -> Response:
    given = query(request, protocol.parameters)
    for name, value in given.items():
        if not value:
            raise Refusal("INVALID_REQUEST", f"`{name}` is empty. Give a value, or leave it out for ours.")
    service = service_of(runtime, request)
    view = await service.get(request.path_params["id"])
    binding = replace(protocol.our_binding(view), **given)

    def body() -> bytes:
        """Encode in pieces, because a projection may contain the view four times."""
        projection = protocol.project(view, binding, url_hosts=runtime.settings.url_hosts)
        text = io.BytesIO()
        text.writelines(piece.encode("utf-8") for piece in _ENCODER.iterencode(projection.to_json()))
        return text.getvalue()

    return Response(await service.run_in_thread(body), media_type="application/json")
