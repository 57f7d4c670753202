"""Decides who is visiting the inbox, and whether a form really came from one of its pages.

Signing in sets a cookie that holds a random secret, and `find_visitor` looks that secret up on every request.
Each form carries a `csrf` field, which is the secret signed with the store's `Seal`. `checked_form` accepts a
form only with that field, and only if the browser does not report it as coming from another origin. All of
this lives in the store, so any process can serve any request.

A server without authentication treats every loopback visitor as signed in, but still checks forms.
"""

import hmac
import re
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...core import Caller, Continuations, Refusal, Store
from ...core.credentials import is_loopback
from ...core.identity import sign_ins
from ...core.identity.authentication import Identity
from ...core.identity.authority import LOCAL
from ..local_user import person
from ..sealing import sealing_key
from ..web.problems import store_is_unavailable
from ..web.runtime import Runtime
from .pages import base_of

_RETURN = re.compile(r"(?!/sign-|/oidc)(/[0-9a-z-]{1,64}){0,4}(\?[\w%=&+.~-]{1,4000})?", re.ASCII)
_TYPED = re.compile(r"comment|reason|text|json|arguments|[af](\.\d+)*")
# The middleware already limits the body. The form parser's own limits are lower, and would refuse long forms.
_UNBOUNDED = 2**31
_MOST_FIELDS = 20_000


@dataclass(frozen=True, slots=True)
class Visitor:
    runtime: Runtime = field(repr=False)
    caller: Caller
    csrf: str = field(repr=False)
    """Goes into every form, as the field `csrf`."""
    identity: Identity | None = None
    """None on a server without authentication."""

    @property
    def service(self) -> Continuations:
        return self.runtime.service.acting_as(self.caller)

    @property
    def sign_in(self) -> str | None:
        return self.identity.sign_in if self.identity else None

    @property
    def is_local_user(self) -> bool:
        """Whether this is the OS user who runs the server, signed in with a one-time link.

        A key or single sign-on gives a verified name, so neither counts even if the name is the same.
        """
        return self.sign_in is not None and not self.caller.verified and self.caller.name == person().name

    async def is_still_signed_in(self) -> bool:
        return self.identity is None or await self.identity.stands()


@dataclass(frozen=True, slots=True)
class Seal:
    """A random key that signs forms. Every process on the same store has the same one."""

    secret: str = field(repr=False)

    def sign(self, *parts: str) -> str:
        message = "\n".join(parts).encode("utf-8", "replace")
        return hmac.new(self.secret.encode("ascii"), message, "sha256").hexdigest()

    @property
    def cookie(self) -> str:
        """The session cookie's name.

        It differs by store, because cookies ignore ports: two stores on one host would otherwise sign each
        other out.
        """
        return f"pausemesh-{self.sign('cookie')[:12]}"

    @property
    def form_cookie(self) -> str:
        """The name of the cookie that ties a form to its browser before anyone has signed in."""
        return f"{self.cookie}-form"


async def load_seal(store: Store) -> Seal:
    return Seal(await sealing_key(store.records, "inbox", "seal"))


async def find_visitor(runtime: Runtime, request: Request) -> Visitor | None:
    """The signed-in person behind `request`, or None."""
    if runtime.no_auth and request.client and not is_loopback(request.client.host):
        raise Refusal("NOT_ALLOWED", "Without keys, only loopback is served. Use keys.")
    try:
        seal = await load_seal(runtime.service.store)
        if runtime.no_auth:
            return Visitor(runtime, Caller(LOCAL, "unchecked", "inbox"), seal.sign("no-auth"))
        secret = request.cookies.get(seal.cookie)
        found = await runtime.authenticator.signed_in(runtime.service.store, secret) if secret else None
    except Refusal:
        raise store_is_unavailable() from None
    return Visitor(runtime, found.caller, seal.sign("signed-in", secret), found) if found and secret else None


async def with_checked_groups(visitor: Visitor, request: Request) -> Visitor | None:
    """The visitor as the provider knows them now. None if they must sign in again, or may not."""
    runtime, service = visitor.runtime, visitor.service
    if visitor.caller.vouched_by != sign_ins.SIGN_ON or runtime.sign_on is None:
        return visitor
    cookie, is_deciding = request.cookies[(await load_seal(service.store)).cookie], request.method == "POST"
    can_check = await runtime.group_checker.check(
        service.store, visitor.caller.name, cookie, is_urgent=is_deciding
    )
    if not can_check and await service.relies_on_groups(request.path_params.get("id")):
        await sign_ins.revoke(service.store, visitor.sign_in or "")
    return await find_visitor(runtime, request)


def redirect_to_sign_in(request: Request) -> Response:
    back = return_path_of(request)
    return RedirectResponse(
        f"{base_of(request)}/sign-in{'?' + urlencode({'next': back}) if back else ''}", 303
    )


def return_path_of(request: Request) -> str:
    """The page of `request`, to return to after signing in. Forms post to the address of their own page."""
    path = request.scope["path"].rpartition("/inbox")[2].rstrip("/")
    query = urlencode(request.query_params.multi_items())
    return safe_return_path(f"{path}?{query}") or safe_return_path(path)


def safe_return_path(given: object) -> str:
    """`given` if it is a path inside the inbox, to append to the inbox's URL. Otherwise an empty string."""
    return given if isinstance(given, str) and _RETURN.fullmatch(given) else ""


async def checked_form(request: Request, csrf: str | None) -> FormData:
    """The form in `request`, which is refused unless it came from our own page and carries `csrf`."""
    if csrf and (form := await _same_origin_form(request)):
        given = form.get("csrf")
        if isinstance(given, str) and given.isascii() and hmac.compare_digest(given, csrf):
            return form
    raise Refusal(
        "NOT_ALLOWED",
        "This form is out of date, or came from another site. Nothing was changed. Load the page again.",
    )


async def typed_texts(request: Request) -> list[tuple[str, str]]:
    """The texts in a form that was refused, so that its sender can copy them.

    Short numbers are left out, because they may be the indexes of options.
    """
    found = (await _same_origin_form(request)).multi_items() if request.method == "POST" else []
    texts = (str(text).strip() for name, text in found if _TYPED.fullmatch(name))
    return [("", text) for text in texts if not re.fullmatch(r"\d{0,2}( \d{1,2})*", text)]


async def _same_origin_form(request: Request) -> FormData:
    # `same-site` is not enough: it includes other ports of this host, to which our cookies are also sent.
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return FormData()
    return await request.form(max_files=0, max_fields=_MOST_FIELDS, max_part_size=_UNBOUNDED)


def set_cookie(runtime: Runtime, request: Request, response: Response, name: str, value: str) -> None:
    """Set the cookie `name` on `response`, or remove it if `value` is empty.

    SameSite is Lax rather than Strict, so that a link in a notice opens signed in.
    """
    age = int(sign_ins.LASTS.total_seconds()) if value else 0
    secure = _is_https(runtime, request)
    response.set_cookie(name, value, age, path=base_of(request), secure=secure, httponly=True, samesite="lax")


def may_sign_in(runtime: Runtime, request: Request) -> bool:
    """Whether the connection is safe. Over plain HTTP, anyone on the network could steal the cookie."""
    is_local = is_loopback(request.url.hostname or "")
    return is_local or runtime.settings.allow_plain_http or _is_https(runtime, request)


def _is_https(runtime: Runtime, request: Request) -> bool:
    """A proxy that terminates TLS may not say so, so also consult the public URL and the Origin header."""
    public = urlsplit(runtime.settings.public_url or "")
    return (
        request.url.scheme == "https"
        or request.headers.get("origin", "").startswith("https:")
        or (public.scheme == "https" and public.hostname == request.url.hostname)
    )
