"""Turns a template into a response, under the inbox's content policy."""

import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ....core import values
from ....core.text import visible

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    # Under `no-referrer` a browser posts our own forms with `Origin: null`, which the middleware turns away.
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-robots-tag": "noindex",
    "cache-control": "no-store",
}
STATIC = {"inbox.css": "text/css", "inbox.js": "text/javascript", "icon.svg": "image/svg+xml"}


def base_of(request: Request) -> str:
    """The inbox's path, under any mount or public prefix, as it goes into a URL."""
    return quote(request.scope.get("root_path", "").rstrip("/")) + "/inbox"


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    """With a `visitor` in the context, the page's header has their name and a way to sign out."""
    given = {"base": base_of(request), "visitor": None, "stamp": _stamp()} | context
    return HTMLResponse(_templates().get_template(template).render(given), status, HEADERS)


@cache
def static_file(name: str) -> bytes:
    return (files(__package__ or "") / "static" / name).read_bytes()


@cache
def _stamp() -> str:
    """Goes in the static files' addresses, so that browsers may keep them until they change."""
    return hashlib.sha256(b"".join(map(static_file, STATIC))).hexdigest()[:12]


def _as_text(value: Any) -> Any:
    """Everything that a template prints passes here before it is escaped, so none can forget to."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value.replace("\r\n", "\n"))
    return value


def as_json(value: Any, indent: int | None = 2) -> str:
    """JSON with hidden characters as escapes: they can be seen, and come back from a text field unchanged."""
    text = values.indented(value) if indent else json.dumps(value, ensure_ascii=False)
    return visible(text, spell=lambda c: json.dumps(c)[1:-1])


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["json"] = as_json  # pyright: ignore[reportUnknownMemberType]
    return environment
