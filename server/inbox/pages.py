"""Renders the inbox's templates into responses, with its security headers."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.resources import files
from itertools import groupby
from typing import Any, cast

import anyio.to_thread
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ...core import remembering
from ...core.display import actions, losses, tool_calls
from ...core.display.diffs import DiffLine
from ...core.masking import masked
from ...core.text import shorten, shorten_paths, visible
from ..web.runtime import mount_path
from . import message, wording

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    # With `no-referrer`, browsers would post our own forms with `Origin: null`, which the middleware refuses.
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-robots-tag": "noindex",
    "cache-control": "no-store",
}
TEMPORARY = "pausemesh.temporary"
"""A key in the ASGI scope, if the server lasts only as long as the program that opened the page."""
_CONTEXT = 2
STATIC = {
    "inbox.css": "text/css",
    "live.js": "text/javascript",
    "keys.js": "text/javascript",
    "forms.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


def base_of(request: Request) -> str:
    """The inbox's path, including any mount or public prefix, quoted for use in a URL."""
    return mount_path(request.scope) + "/inbox"


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    """Render `template` with `context`. If that has a `visitor`, the header shows their name and Sign out."""
    given = {"base": base_of(request), "visitor": None, "stamp": _stamp()} | context
    given["is_temporary"] = TEMPORARY in request.scope
    pieces = _templates().get_template(template).generate(given)
    return HTMLResponse(b"".join(piece.encode("utf-8") for piece in pieces), status, HEADERS)


async def render_in_thread(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    """Like `render`, but on a thread, so that a long page does not block the event loop."""
    return await anyio.to_thread.run_sync(partial(render, request, template, status, **context))


@cache
def static_file(name: str) -> bytes:
    return (files(__package__ or "") / "static" / name).read_bytes()


@cache
def _stamp() -> str:
    """A hash for the static files' URLs, so that browsers can cache the files until they change."""
    return hashlib.sha256(b"".join(map(static_file, STATIC))).hexdigest()[:12]


def _as_text(value: Any) -> Any:
    """Reveal hidden characters. Jinja calls this on everything that it prints, so no template can forget."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value.replace("\r\n", "\n"))
    return value


def _folded(lines: Sequence[DiffLine]) -> Iterator[tuple[bool, Sequence[DiffLine]]]:
    """Split a diff into runs of lines, each with whether to fold it because it is far from any change."""
    runs = [(same, list(run)) for same, run in groupby(lines, lambda line: line.tone == "same")]
    for index, (same, run) in enumerate(runs):
        start, end = _CONTEXT * (index > 0), len(run) - _CONTEXT * (index < len(runs) - 1)
        if same and len(runs) > 1 and end - start > _CONTEXT:
            yield from ((False, run[:start]), (True, run[start:end]), (False, run[end:]))
        else:
            yield False, run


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
    filters = {"json": actions.as_json, "folded": _folded, "one_line": partial(visible, one_line=True)}
    cast("Any", environment).filters.update(filters)
    cast("Any", environment).globals.update(
        actions=actions,
        losses=losses,
        message=message,
        remembering=remembering,
        tool_calls=tool_calls,
        wording=wording,
        masked=masked,
        shorten=shorten,
        shorten_paths=shorten_paths,
    )
    return environment
