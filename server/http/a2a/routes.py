"""The agent card, and the A2A SDK's routes with added request checks and stream timeouts."""

import hashlib
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from email.utils import formatdate
from importlib.metadata import version
from types import FunctionType
from typing import Any, cast

import pydantic_core
from a2a.compat.v0_3.rest_handler import REST03Handler
from a2a.server.context import ServerCallContext
from a2a.server.jsonrpc_models import JSONParseError as ParseErrorModel
from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes import ServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.server.routes.rest_dispatcher import RestDispatcher
from a2a.types.a2a_pb2 import AgentCard
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    InvalidParamsError,
    InvalidRequestError,
    JSONParseError,
    MethodNotFoundError,
)
from google.protobuf.json_format import ParseDict
from sse_starlette.sse import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from ....adapters.a2a.tasks import MOST_VALUES, walk
from ....core import Code
from ...turns import Turn
from ...web.problems import json_error
from ...web.runtime import Runtime, media_type_of
from .handler import HEADERS, OUTCOME, Handler

_JSONRPC_PATH = "/a2a"
_REST_PATH = "/a2a/rest"

_MODES = ["text/plain", "application/json"]
_SKILLS = [
    {
        "id": "pause",
        "name": "Ask and wait",
        "description": (
            "Send a message without a task id to record a question that survives restarts. Its text is the "
            "question. A data part may add choices, schema, action (to ask for approval), approvals, "
            "url, note or "
            "expires_in. Subscribe to the task, or get it later, for the answer."
        ),
        "tags": ["human-in-the-loop", "input", "approval"],
        "examples": ["Which region?", '{"message": "Deploy billing?", "action": {"name": "deploy"}}'],
    },
    {
        "id": "resume",
        "name": "Answer",
        "description": (
            'Send a message with the task id to answer it, once: text, or a data part {"answer": ...}. '
            "Only an approver answers an approval."
        ),
        "tags": ["human-in-the-loop", "answer"],
        "examples": ["eu", '{"answer": {"approved": true}}'],
    },
]


_Endpoint = Callable[[Request], Awaitable[Response]]

# The Python client gives up after 5 s of silence.
_PING_SECONDS = 3
_SLOW_READER_SECONDS = 30
_DEEPEST_BODY = 28
_ENVELOPE_VALUES = 100
_A2A_JSON = "application/a2a+json"
_JSON = ("application/json", _A2A_JSON)
# A2A has no errors of its own for these, so HTTP+JSON reports them by status.
_STATUS: Mapping[Code, tuple[int, str]] = {
    "NOT_ALLOWED": (403, "PERMISSION_DENIED"),
    "TOO_LARGE": (413, "INVALID_ARGUMENT"),
    "BUSY": (429, "RESOURCE_EXHAUSTED"),
    "STORE_UNAVAILABLE": (503, "UNAVAILABLE"),
    "UNSUPPORTED_VERSION": (503, "UNAVAILABLE"),
}


@asynccontextmanager
async def mount_surface(runtime: Runtime) -> AsyncGenerator[list[BaseRoute]]:
    _remove_sdk_spans()
    handler, contexts = Handler(runtime), _Contexts()
    (rpc,) = create_jsonrpc_routes(handler, _JSONRPC_PATH, context_builder=contexts, enable_v0_3_compat=True)
    rest = create_rest_routes(handler, contexts, enable_v0_3_compat=True, path_prefix=_REST_PATH)
    yield [
        _card_route(runtime),
        *(Route(_JSONRPC_PATH + end, _checked_jsonrpc(rpc.endpoint), methods=["POST"]) for end in ("", "/")),
        # Skip the SDK's mount for tenants, which is not a Route and would match every path of the server.
        *(
            Route(route.path + end, _checked_rest(route.endpoint), methods=route.methods)
            for route in rest
            if isinstance(route, Route)
            for end in ("", "/")
        ),
        Route(
            _REST_PATH + "/{unknown:path}",
            _unknown_operation,
            methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        ),
    ]


def _remove_sdk_spans() -> None:
    """Unwrap the SDK's tracing, whose spans record error messages that may quote a question or an answer.

    The SDK has a switch for this, but reads it only on import, which may have happened before we are loaded.
    """
    for dispatcher in (JsonRpcDispatcher, RestDispatcher, REST03Handler):
        for name, method in list(vars(dispatcher).items()):
            # Match on the wrapper's module, because the SDK's other decorators check requests and must stay.
            if isinstance(method, FunctionType) and method.__globals__["__name__"] == "a2a.utils.telemetry":
                setattr(dispatcher, name, vars(method)["__wrapped__"])


def _card_route(runtime: Runtime) -> Route:
    release, started = version("pausemesh"), formatdate(usegmt=True)
    issuer = runtime.settings.oidc_issuer if runtime.settings.oidc_agents else None

    async def serve(request: Request) -> Response:
        asked = f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"
        base = (runtime.settings.public_url or asked).rstrip("/")
        response = JSONResponse(_card(base, release, keys=not runtime.no_auth, issuer=issuer))
        tag = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
        headers = {"Cache-Control": "max-age=300", "ETag": tag, "Last-Modified": started}
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        response.headers.update(headers)
        return response

    return Route("/.well-known/agent-card.json", serve)


def _card(base: str, release: str, *, keys: bool, issuer: str | None) -> dict[str, Any]:
    card: dict[str, Any] = {
        "name": "PauseMesh",
        "description": "Durable pauses for agents: asked once, answered once, acted on once.",
        "version": release,
        "supportedInterfaces": [
            {"url": base + path, "protocolBinding": binding, "protocolVersion": protocol}
            for protocol in ("1.0", "0.3")
            for binding, path in (("JSONRPC", _JSONRPC_PATH), ("HTTP+JSON", _REST_PATH))
        ],
        "capabilities": {"streaming": True, "pushNotifications": False, "extendedAgentCard": False},
        "defaultInputModes": _MODES,
        "defaultOutputModes": _MODES,
        "skills": _SKILLS,
    }
    if keys:
        scheme = {"scheme": "Bearer", "description": "A key from `pausemesh key add`."}
        card["securitySchemes"] = {"key": {"httpAuthSecurityScheme": scheme}}
        card["securityRequirements"] = [{"schemes": {"key": {"list": []}}}]
    if keys and issuer:
        found_at = {"openIdConnectUrl": f"{issuer.rstrip('/')}/.well-known/openid-configuration"}
        card["securitySchemes"]["token"] = {"openIdConnectSecurityScheme": found_at}
        card["securityRequirements"] = [{"schemes": {name: {"list": []}}} for name in ("key", "token")]
    return agent_card_to_dict(ParseDict(card, AgentCard()))


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        """Pass on only the version header, so that the API key never reaches the SDK."""
        version = request.headers.get("a2a-version") or request.query_params.get("A2A-Version", "")
        return ServerCallContext(state={"scope": request.scope, "headers": {"a2a-version": version}})


def _checked_jsonrpc(endpoint: _Endpoint) -> _Endpoint:
    async def serve(request: Request) -> Response:
        body: Any = None
        try:
            body = await _read_json(request)
            _check_fits_protobuf(body)
        except A2AError as error:
            return _jsonrpc_error(error, body)
        response = await endpoint(request)
        response.headers.update(request.scope.get(HEADERS, {}))
        return _with_stream_timeouts(response)

    return serve


def _jsonrpc_error(error: A2AError, body: Any) -> Response:
    id = cast("dict[str, Any]", body).get("id") if isinstance(body, dict) else None
    # The SDK fails on its own JSONParseError unless it is given as a model.
    said = ParseErrorModel(message=error.message) if isinstance(error, JSONParseError) else error
    return JSONResponse(build_error_response(id if type(id) in (str, int) else None, said))


def _checked_rest(endpoint: _Endpoint) -> _Endpoint:
    async def serve(request: Request) -> Response:
        try:
            if await request.body():
                _check_fits_protobuf(await _read_json(request))
        except ContentTypeNotSupportedError as error:
            return _rest_error(error, 415)
        except A2AError as error:
            return _rest_error(InvalidRequestError(error.message), 400)
        response = await endpoint(request)
        if response.media_type == _A2A_JSON and _A2A_JSON not in request.headers.get("accept", ""):
            # Some clients know only the plain type, and all of them can read it.
            response.headers["content-type"] = "application/json"
        if OUTCOME not in request.scope and response.status_code == 500:
            # The SDK failed while parsing the request, before it reached our handler.
            return _rest_error(InvalidRequestError("This is not a valid A2A request. Check its fields."), 400)
        if response.status_code >= 400 and (known := _STATUS.get(request.scope.get(OUTCOME, ""))):
            payload = pydantic_core.from_json(bytes(response.body))
            payload["error"] |= {"code": known[0], "status": known[1]}
            return json_error(payload, known[0], request.scope.get(HEADERS))
        return _with_stream_timeouts(response)

    return serve


async def _unknown_operation(request: Request) -> Response:
    return _rest_error(MethodNotFoundError("A2A has no such operation. Check the path and the method."), 404)


def _rest_error(error: A2AError, status: int) -> Response:
    payload = build_rest_error_payload(error)
    payload["error"]["code"] = status
    return JSONResponse(payload, status)


async def _read_json(request: Request) -> Any:
    if media_type_of(request) not in _JSON:
        raise ContentTypeNotSupportedError("The body must be JSON. Send Content-Type: application/json.")
    try:
        raw = await request.body()
        return await Turn().after(pydantic_core.from_json, raw, allow_inf_nan=False)
    except ValueError as error:
        raise JSONParseError(f"The body is not valid JSON: {error}.") from None


def _check_fits_protobuf(body: Any) -> None:
    most = MOST_VALUES + _ENVELOPE_VALUES
    for count, (value, depth) in enumerate(walk(body, most)):
        if count >= most:
            raise InvalidParamsError(
                f"The request holds more than {MOST_VALUES:,} values, too many for a data part. "
                "Send them in a text part of type application/json."
            )
        if depth > _DEEPEST_BODY:
            raise InvalidParamsError(
                "The request is nested too deeply for A2A. Send that field as JSON text."
            )
        if isinstance(value, int | float) and abs(value) > sys.float_info.max:
            raise InvalidParamsError("A number is too large for A2A. Send that field as JSON text.")


def _with_stream_timeouts(response: Response) -> Response:
    if isinstance(response, EventSourceResponse):
        response.ping_interval = _PING_SECONDS
        response.send_timeout = _SLOW_READER_SECONDS
    return response
