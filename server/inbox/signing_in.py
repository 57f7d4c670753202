"""Signing in and out: with a key, with a one-time link, or by single sign-on.

A GET of the sign-in page only shows a form, so a link scanner or a prefetch cannot use up a one-time link.
Single sign-on stores nothing until it succeeds: its state, nonce and PKCE verifier are all derived from the
store's seal and a cookie, so any process can finish what another began.
"""

import hmac
import logging
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ...core import Refusal
from ...core.credentials import is_loopback
from ...core.identity import sign_ins
from ...core.identity.authentication import ExplainedRefusal
from ..web.failed_sign_ins import FailedSignIns
from ..web.oidc import CALLBACK
from ..web.problems import STATUS, store_is_unavailable
from ..web.runtime import Runtime
from . import access, discovery, pages
from .pages import base_of, render

if TYPE_CHECKING:
    from ...adapters.oidc.sign_on import Attempt, SignOn

logger = logging.getLogger("pausemesh.inbox")

OPENER = "pausemesh.opener"
"""The key in the ASGI scope under which `LocalInbox` stores its `Opener`. Other servers have none."""

Opener = Callable[[str], Awaitable[None]]
"""Opens a path below the inbox in this machine's browser, with a one-time link, or raises a Refusal."""

_SIGN_ON_LASTS = timedelta(minutes=15)
_USED_STATES = "sign-on-states"
_START_AGAIN = "This sign-in is used up or too old, or began in another browser. Start again."


def routes(runtime: Runtime) -> list[Route]:
    failed = FailedSignIns(runtime.settings.max_failed_sign_ins)

    async def sign_in(request: Request) -> Response:
        if request.method == "POST":
            return await _sign_in(runtime, failed, request)
        return await _show_form(runtime, request)

    found = [
        Route("/inbox/sign-in", sign_in, methods=["GET", "POST"]),
        Route("/inbox/sign-in/browser", partial(_open_browser, runtime), methods=["POST"]),
        Route(f"/inbox{discovery.PROOF}", partial(_answer_challenge, runtime)),
        Route("/inbox/sign-out", partial(_sign_out, runtime), methods=["POST"]),
    ]
    if runtime.sign_on is not None:
        found.append(Route("/inbox/oidc/login", partial(_begin_sign_on, runtime, runtime.sign_on)))
        found.append(Route(CALLBACK, partial(_finish_sign_on, runtime, runtime.sign_on)))
    return found


async def page_for_ended_session(runtime: Runtime, request: Request) -> Response:
    """The sign-in page for someone who submitted a form after their session ended.

    It shows what they typed.
    """
    problem = "Your sign-in had ended, so nothing was recorded. Sign in, and send it again."
    unsent = await access.typed_texts(request)
    return await _sign_in_page(
        runtime, request, access.return_path_of(request), 401, problem=problem, unsent=unsent
    )


async def _show_form(runtime: Runtime, request: Request) -> Response:
    back = access.safe_return_path(request.query_params.get("next"))
    if await access.find_visitor(runtime, request):
        return RedirectResponse(base_of(request) + back, 303)
    # Refuse now only if the public URL is plain HTTP. Behind a proxy that terminates TLS without saying so,
    # only the Origin of the submitted form shows whether HTTPS is in use.
    if not access.may_sign_in(runtime, request) and (runtime.settings.public_url or "").startswith("http:"):
        raise Refusal("NOT_ALLOWED", sign_ins.NOT_OVER_PLAIN_HTTP)
    return await _sign_in_page(runtime, request, back, link=request.query_params.get("link"))


async def _sign_in(runtime: Runtime, failed: FailedSignIns, request: Request) -> Response:
    store = runtime.service.store
    if not access.may_sign_in(runtime, request):
        raise Refusal("NOT_ALLOWED", sign_ins.NOT_OVER_PLAIN_HTTP)
    await access.find_visitor(runtime, request)  # Called only to refuse if the store is unavailable.
    seal = await access.load_seal(store)
    try:
        form = await access.checked_form(request, _csrf_token(seal, request))
    except Refusal:
        problem = "This form is out of date, or cookies are off for this site. Allow them, and try again."
        return await _sign_in_page(runtime, request, "", 403, problem=problem)
    back, link, key = access.safe_return_path(form.get("next")), form.get("link"), form.get("key", "")
    try:
        secret = await (
            sign_ins.with_link(store, str(link), str(form["csrf"]))
            if link
            else sign_ins.with_key(store, str(key).strip())
        )
    except Refusal as refusal:
        if refusal.code not in ("UNAUTHENTICATED", "NOT_ALLOWED"):
            raise store_is_unavailable() from None
        if seconds := failed.add(request.client.host if request.client else ""):
            problem = f"Too many sign-ins have failed. Check the key or link, and try again in {seconds} s."
            response = await _sign_in_page(runtime, request, back, 429, problem=problem)
            response.headers["retry-after"] = str(seconds)
            return response
        place = "problem" if link else "key_problem"
        return await _sign_in_page(runtime, request, back, STATUS[refusal.code], **{place: refusal.message})
    return await _start_session(runtime, request, secret, back)


async def _start_session(runtime: Runtime, request: Request, secret: str, back: str) -> Response:
    """Set the new session's cookie, revoke any earlier session of this browser, and redirect to `back`."""
    store = runtime.service.store
    if not access.may_sign_in(runtime, request):
        raise Refusal("NOT_ALLOWED", sign_ins.NOT_OVER_PLAIN_HTTP)
    if (before := await access.find_visitor(runtime, request)) and before.sign_in:
        await sign_ins.revoke(store, before.sign_in)
    response = RedirectResponse(base_of(request) + back, 303)
    access.set_cookie(runtime, request, response, (await access.load_seal(store)).cookie, secret)
    return response


async def _open_browser(runtime: Runtime, request: Request) -> Response:
    if (opener := _opener(request)) is None:
        raise Refusal("NOT_FOUND", "This server opens no browser. Sign in with a key or a one-time link.")
    back = ""
    try:
        form = await access.checked_form(
            request, _csrf_token(await access.load_seal(runtime.service.store), request)
        )
        await opener(back := access.safe_return_path(form.get("next")))
    except Refusal as refusal:
        told = store_is_unavailable() if refusal.code == "STORE_UNAVAILABLE" else refusal
        return await _sign_in_page(runtime, request, back, STATUS[told.code], problem=told.message)
    return await _sign_in_page(runtime, request, back, opened=True)


async def _sign_out(runtime: Runtime, request: Request) -> Response:
    response = RedirectResponse(f"{base_of(request)}/sign-in", 303)
    if visitor := await access.find_visitor(runtime, request):
        await access.checked_form(request, visitor.csrf)
        if visitor.sign_in:
            await sign_ins.revoke(runtime.service.store, visitor.sign_in)
        access.set_cookie(
            runtime, request, response, (await access.load_seal(runtime.service.store)).cookie, ""
        )
    return response


async def _answer_challenge(runtime: Runtime, request: Request) -> Response:
    host, port = request.scope.get("server") or ("", 0)
    ours = [runtime.settings.public_url, f"http://{host}:{port}", f"http://[{host}]:{port}"]
    try:
        answer = await discovery.answer(
            runtime.service.store, request.query_params.get("challenge", ""), ours
        )
    except Refusal:
        raise store_is_unavailable() from None
    return PlainTextResponse(answer or "", 200 if answer else 404)


def _opener(request: Request) -> Opener | None:
    return request.scope.get(OPENER) if request.client and is_loopback(request.client.host) else None


def _csrf_token(seal: access.Seal, request: Request) -> str | None:
    """The token for forms that are sent before signing in, which is tied to a cookie of its own."""
    browser = request.cookies.get(seal.form_cookie)
    return seal.sign("signing-in", browser) if browser else None


async def _sign_in_page(
    runtime: Runtime, request: Request, back: str, status: int = 200, **context: object
) -> Response:
    seal, fresh = await access.load_seal(runtime.service.store), secrets.token_urlsafe(16)
    known = _csrf_token(seal, request)
    shown = {"link": None, "problem": None, "key_problem": None, "opened": False, "unsent": ()} | context
    response = render(
        request,
        "sign_in.html",
        status,
        csrf=known or seal.sign("signing-in", fresh),
        next=back,
        sign_on=runtime.sign_on
        and f"{runtime.settings.public_url}/inbox/oidc/login?{urlencode({'next': back})}",
        opens_browser=_opener(request) is not None,
        **shown,
    )
    # Keep a one-time link in this page's URL out of the Referer. `no-referrer` would do that too, but the
    # form would then be sent with `Origin: null`.
    response.headers["referrer-policy"] = "strict-origin"
    if not known:
        access.set_cookie(runtime, request, response, seal.form_cookie, fresh)
    return response


async def _begin_sign_on(runtime: Runtime, sign_on: "SignOn", request: Request) -> Response:
    back, store = access.safe_return_path(request.query_params.get("next")), runtime.service.store
    try:
        seal = await access.load_seal(store)
        browser = request.cookies.get(seal.form_cookie) or secrets.token_urlsafe(16)
        until = round((await store.log.now() + _SIGN_ON_LASTS).timestamp())
        about = f"{secrets.token_hex(12)}.{until}.{urlsafe_b64encode(back.encode()).decode().rstrip('=')}"
        address = await sign_on.address_for(
            _attempt(seal, browser, about), as_another="another" in request.query_params
        )
    except Refusal as refusal:
        return await _sign_on_failed(runtime, request, back, refusal)
    response = RedirectResponse(address, 303, pages.HEADERS)
    access.set_cookie(runtime, request, response, seal.form_cookie, browser)
    return response


async def _finish_sign_on(runtime: Runtime, sign_on: "SignOn", request: Request) -> Response:
    from ...adapters.oidc.rechecking import keep_grant

    given, store, back = request.query_params, runtime.service.store, ""
    try:
        seal, state = await access.load_seal(store), given.get("state", "")
        browser = request.cookies.get(seal.form_cookie)
        attempt = _attempt(seal, browser or "", state.rpartition(".")[0])
        if not (browser and state.isascii() and hmac.compare_digest(state, attempt.state)):
            raise Refusal("UNAUTHENTICATED", _START_AGAIN)
        name, until, packed, _ = state.split(".")
        back, now = urlsafe_b64decode(f"{packed}==").decode(), await store.log.now()
        if now.timestamp() > int(until) or await store.records.get(_USED_STATES, name):
            raise Refusal("UNAUTHENTICATED", _START_AGAIN)
        issuer = sign_on.provider.issuer
        if "code" not in given or given.get("iss", issuer).rstrip("/") != issuer.rstrip("/"):
            raise Refusal(
                "UNAUTHENTICATED", "The provider did not sign you in. Try again, or ask the operator."
            )
        found = await sign_on.finish(attempt, given["code"])
        if not await store.records.put(_USED_STATES, name, True, expires_at=now + _SIGN_ON_LASTS):
            raise Refusal("UNAUTHENTICATED", _START_AGAIN)
        (subject, *aliases), approvers = found.subjects, runtime.settings.oidc_approvers
        secret = await sign_ins.with_provider(store, approvers, found.address, subject, found.groups, aliases)
        await keep_grant(store, secret, found.grant)
    except Refusal as refusal:
        return await _sign_on_failed(runtime, request, back, refusal)
    return await _start_session(runtime, request, secret, back)


def _attempt(seal: access.Seal, browser: str, about: str) -> "Attempt":
    from ...adapters.oidc.sign_on import Attempt

    state, nonce, verifier = (seal.sign(each, browser, about) for each in ("state", "nonce", "verifier"))
    return Attempt(f"{about}.{state}", nonce, verifier)


async def _sign_on_failed(runtime: Runtime, request: Request, back: str, refusal: Refusal) -> Response:
    logger.info("a sign-on failed", extra={"facts": {"code": refusal.code}})
    if not isinstance(refusal, ExplainedRefusal) and refusal.code not in ("UNAUTHENTICATED", "NOT_ALLOWED"):
        raise store_is_unavailable()
    return await _sign_in_page(runtime, request, back, STATUS[refusal.code], problem=refusal.message)
