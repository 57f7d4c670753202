"""Which Host and Origin headers are let in. They keep a stranger's web page from using the server."""

import re

from starlette.datastructures import Headers
from starlette.types import Scope

from ...core.credentials import is_loopback
from ..addresses import origin_of
from ..settings import Settings
from .rejections import Rejection

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{0,5})?")


def check_host(scope: Scope, headers: Headers, settings: Settings) -> None:
    given = headers.getlist("host")
    match = _HOST.fullmatch(given[0].lower()) if len(given) == 1 else None
    if match is None:
        raise Rejection(400, "INVALID_REQUEST", "The Host header is missing or malformed. Send one.")
    host = (match[1] or match[2]).removesuffix(".")
    # The address that the connection came in on is no name, so nobody can have rebound it.
    if is_loopback(host) or host == (scope.get("server") or [None])[0]:
        return
    for name in settings.host_names:
        if host.endswith(name[1:]) if name.startswith("*") else host == name:
            return
    raise Rejection(
        403, "NOT_ALLOWED", "This server does not answer to this Host. List it in PAUSEMESH_ALLOWED_HOSTS."
    )


def check_origin(scope: Scope, headers: Headers, settings: Settings, *, cors: bool) -> None:
    given = headers.getlist("origin")
    if not given:
        return
    host = headers["host"]
    # A proxy that ends TLS may not say so, hence https too.
    ours = [f"{scope.get('scheme', 'http')}://{host}", f"https://{host}", settings.public_url or ""]
    allowed = {*map(origin_of, ours), *(settings.cors_origins if cors else ())} - {None}
    if any(origin_of(origin) not in allowed for origin in given):
        advice = "List it in PAUSEMESH_CORS_ORIGINS." if cors else "Open this server's own page."
        raise Rejection(403, "NOT_ALLOWED", f"Pages from this Origin may not call this path. {advice}")
