"""Keeps credentials out of authorizations: out of the URL that a person is sent to, and out of the answer."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

from . import masking
from .errors import Refusal
from .text import shorten

_MAX_URL_LENGTH = 8192


def names_a_credential(name: str) -> bool:
    return masking.names_a_credential(name, likely=True)


def credential_in(value: Any) -> str | None:
    """The first key, at any depth, that names a credential."""
    inner: Iterable[Any] = ()
    if isinstance(value, dict):
        members = cast("dict[str, Any]", value)
        if named := next(filter(names_a_credential, members), None):
            return named
        inner = members.values()
    elif isinstance(value, list):
        inner = cast("list[Any]", value)
    return next(filter(None, map(credential_in, inner)), None)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_url(url: str) -> None:
    if problem := _url_problem(url):
        raise Refusal("INVALID_REQUEST", f"`url` {problem}.")


def may_show(url: str, hosts: Iterable[str]) -> bool:
    """Whether a person may be offered this link. `hosts` are names, or `*.name` for all below one."""
    if _url_problem(url):
        return False
    host = urlsplit(url).hostname or ""
    listed = (each.lower().strip("[]") for each in hosts)
    return any(host.endswith(each[1:]) if each.startswith("*.") else host == each for each in listed)


def _url_problem(url: str) -> str | None:
    if len(url) > _MAX_URL_LENGTH:
        return f"is over {_MAX_URL_LENGTH:,} characters. Shorten it"
    # Browsers read a backslash as a slash, and so would see another host than this check does.
    if not re.fullmatch(r"[!-\[\]-~]+", url):
        return "holds a space, a backslash or a character outside ASCII. Percent-encode it"
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname or "", parts.port
    except ValueError:
        return "is not a valid URL. Check its host and port"
    if not re.fullmatch(r"[a-z0-9._:-]+", host):
        return "has no valid host. Give a whole https:// address"
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(host)):
        return "must be https:// (or http:// on loopback). Change it"
    if "@" in parts.netloc or "#" in url:
        return "holds a user name or a fragment. Leave it out"
    for name, _ in parse_qsl(parts.query.replace(";", "&"), keep_blank_values=True):
        if names_a_credential(name):
            return (
                f"holds what looks like a credential, {shorten(name, 40)!r}. Use a link that signs nobody in"
            )
    return None


def is_secure(url: str) -> bool:
    """Whether a secret may be sent there."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
