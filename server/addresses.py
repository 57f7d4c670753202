"""Validates host names, origins and URLs, and normalises them so that they can be compared."""

import ipaddress
import re
from urllib.parse import urlsplit

from ..core.credentials import is_secure

_DEFAULT_PORTS = {"http": 80, "https": 443}


def origin_of(url: str) -> str | None:
    """The origin of `url` as a browser would send it, or None if it has no valid origin."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    if not parts.scheme or "@" in parts.netloc or not re.fullmatch(r"[a-z0-9._:-]+", host):
        return None
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}" + (
        "" if port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{port}"
    )


def host_pattern(given: str) -> str:
    name = given.lower().removesuffix(".")
    if re.fullmatch(r"\*|(\*\.)?[a-z0-9._-]+", name):
        return name
    try:
        return str(ipaddress.IPv6Address(name.strip("[]")))
    except ValueError:
        raise ValueError("give names such as pause.example.com or *.example.com, with no port") from None


def whole_origin(given: str) -> str:
    origin = origin_of(given)
    if origin is None or not re.fullmatch(r"[^/]+//[^/?#]+/?", given):
        raise ValueError("give each origin in full, such as https://app.example.com, with no path and no *")
    return origin


def base_url(given: str) -> str:
    origin = origin_of(given)
    if origin is None or not re.fullmatch(r"(?i)https?://[^/?#\s]+(/[a-z0-9._~%/-]*)?", given):
        raise ValueError("give an http:// or https:// address with no user, query or fragment")
    return origin + urlsplit(given).path.rstrip("/")


def secure_url(given: str) -> str:
    """Validate the URL of a service that receives a secret.

    The URL is not normalised, because an OIDC issuer is compared exactly as it was written.
    """
    base_url(given := given.strip())
    if not is_secure(given):
        raise ValueError("give an https:// address. Only loopback may be http://")
    return given
