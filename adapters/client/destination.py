"""Where a client sends, and with which key: checked before anything leaves."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ...core import Refusal
from ...core.credentials import is_loopback

_URL = re.compile(r"(?i)https?://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[a-z0-9._~%/-]*)?")
_YES = ("1", "on", "t", "true", "y", "yes")


@dataclass(frozen=True, slots=True)
class ServerAddress:
    url: str
    key: str = field(repr=False)
    """Empty if there is none."""
    on_loopback: bool


def destination(url: str | None, key: str | None, allow_plain_http: bool | None) -> ServerAddress:
    """What is None comes from the environment. No refusal quotes a value, which might be a misplaced key."""
    url = (os.environ.get("PAUSEMESH_URL", "") if url is None else url).strip()
    key = (os.environ.get("PAUSEMESH_API_KEY", "") if key is None else key).strip()
    if allow_plain_http is None:
        allow_plain_http = os.environ.get("PAUSEMESH_ALLOW_PLAIN_HTTP", "").lower() in _YES
    if not url:
        raise Refusal("INVALID_REQUEST", "There is no server to call. Give its URL, or set PAUSEMESH_URL.")
    if (host := _host(url)) is None:
        raise Refusal(
            "INVALID_REQUEST",
            "The server's URL is not valid. Give an https:// address with no user, query or fragment.",
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise Refusal(
            "INVALID_REQUEST", "The API key holds a space or a character outside ASCII. Copy it again."
        )
    # Also with no key: a token is as much a secret.
    if url.lower().startswith("http:") and not is_loopback(host) and not allow_plain_http:
        raise Refusal(
            "INVALID_REQUEST",
            f"Keys and tokens would travel to {host} unencrypted. "
            "Use https://, or on a network that you trust set PAUSEMESH_ALLOW_PLAIN_HTTP=true.",
        )
    return ServerAddress(url.rstrip("/"), key, is_loopback(host))


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        return parts.hostname if _URL.fullmatch(url) and parts.port != 0 else None
    except ValueError:
        return None
