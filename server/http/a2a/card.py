"""The agent card."""

import hashlib
from email.utils import formatdate
from importlib.metadata import version
from typing import Any

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types.a2a_pb2 import AgentCard
from google.protobuf.json_format import ParseDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...web.runtime import Runtime

JSONRPC_PATH = "/a2a"
REST_PATH = "/a2a/rest"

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


def card_route(runtime: Runtime) -> Route:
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
            for binding, path in (("JSONRPC", JSONRPC_PATH), ("HTTP+JSON", REST_PATH))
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
