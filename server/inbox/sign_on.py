"""Single sign-on. Until it succeeds nothing is stored: the `state` is sealed to the browser that began it."""

import hmac
import logging
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...core import Refusal
from ...core.identity import sign_ins
from ...core.identity.authentication import ExplainedRefusal
from ..web.oidc import CALLBACK
from ..web.problems import STATUS, store_is_unavailable
from ..web.runtime import Runtime
from . import access, pages, signing_in

if TYPE_CHECKING:
    from ...adapters.oidc.sign_on import Attempt, SignOn

logger = logging.getLogger("pausemesh.inbox")

_LASTS = timedelta(minutes=15)
_SPENT = "sign-on-states"
_AGAIN = "This sign-in is used up or too old, or began in another browser. Start again."


def routes(runtime: Runtime) -> list[Route]:
    if (sign_on := runtime.sign_on) is None:
        return []
    return [
        Route("/inbox/oidc/login", partial(_begin, runtime, sign_on)),
        Route(CALLBACK, partial(_finish, runtime, sign_on)),
    ]


async def _begin(runtime: Runtime, sign_on: "SignOn", request: Request) -> Response:
    back, store = access.way_back(request.query_params.get("next")), runtime.service.store
    try:
        seal = await access.seal_of(store)
        browser = request.cookies.get(f"{seal.cookie}-form") or secrets.token_urlsafe(16)
        until = round((await store.log.now() + _LASTS).timestamp())
        about = f"{secrets.token_hex(12)}.{until}.{urlsafe_b64encode(back.encode()).decode().rstrip('=')}"
        address = await sign_on.address_for(_attempt(seal, browser, about))
    except Refusal as refusal:
        return await _failed(runtime, request, back, refusal)
    response = RedirectResponse(address, 303, pages.HEADERS)
    access.set_cookie(runtime, request, response, f"{seal.cookie}-form", browser)
    return response


async def _finish(runtime: Runtime, sign_on: "SignOn", request: Request) -> Response:
    given, store, back = request.query_params, runtime.service.store, ""
    try:
        seal, state = await access.seal_of(store), given.get("state", "")
        browser = request.cookies.get(f"{seal.cookie}-form")
        attempt = _attempt(seal, browser or "", state.rpartition(".")[0])
        if not (browser and state.isascii() and hmac.compare_digest(state, attempt.state)):
            raise Refusal("UNAUTHENTICATED", _AGAIN)
        name, until, packed, _ = state.split(".")
        back, now = urlsafe_b64decode(f"{packed}==").decode(), await store.log.now()
        if now.timestamp() > int(until) or await store.records.get(_SPENT, name):
            raise Refusal("UNAUTHENTICATED", _AGAIN)
        issuer = sign_on.provider.issuer
        if "code" not in given or given.get("iss", issuer).rstrip("/") != issuer.rstrip("/"):
            raise Refusal(
                "UNAUTHENTICATED", "The provider did not sign you in. Try again, or ask the operator."
            )
        found = await sign_on.finish(attempt, given["code"])
        if not await store.records.put(_SPENT, name, True, expires_at=now + _LASTS):
            raise Refusal("UNAUTHENTICATED", _AGAIN)
        secret = await sign_ins.with_provider(store, runtime.settings.oidc_approvers, *found)
    except Refusal as refusal:
        return await _failed(runtime, request, back, refusal)
    return await signing_in.enter(runtime, request, secret, back)


def _attempt(seal: access.Seal, browser: str, about: str) -> "Attempt":
    from ...adapters.oidc.sign_on import Attempt

    state, nonce, verifier = (seal.on(each, browser, about) for each in ("state", "nonce", "verifier"))
    return Attempt(f"{about}.{state}", nonce, verifier)


async def _failed(runtime: Runtime, request: Request, back: str, refusal: Refusal) -> Response:
    logger.info("a sign-on failed", extra={"facts": {"code": refusal.code}})
    if not isinstance(refusal, ExplainedRefusal) and refusal.code not in ("UNAUTHENTICATED", "NOT_ALLOWED"):
        raise store_is_unavailable()
    return await signing_in.page(runtime, request, back, STATUS[refusal.code], problem=refusal.message)
