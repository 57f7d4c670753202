"""Turns a request into an operation's raw arguments. Their meaning is for `core` to check."""

import re
from collections.abc import Collection
from typing import Any, cast

import pydantic_core
from starlette.requests import Request

from ....core import Refusal
from ....core.text import shorten
from ...turns import turn

_JSON = re.compile(r"application/(?:[\w.-]+\+)?json")
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


class NotJson(Refusal):
    def __init__(self) -> None:
        super().__init__("INVALID_REQUEST", "The body must be JSON. Send `Content-Type: application/json`.")


def query(request: Request, known: Collection[str]) -> dict[str, str]:
    """A misspelt filter or a misplaced `if_version` must not pass as if it had been obeyed."""
    given: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if name not in known:
            advice = f"There are: {', '.join(known)}." if known else "This route takes none."
            label = shorten(ascii(name).strip("'"), 50)
            raise Refusal("INVALID_REQUEST", f"`{label}` is not a query parameter. {advice}")
        if name in given:
            raise Refusal("INVALID_REQUEST", f"`{name}` is in the query twice. Give it once.")
        given[name] = value
    return given


async def arguments(request: Request) -> dict[str, Any]:
    """The body, with the path's id and the header's idempotency key."""
    query(request, ())
    given = await _body(request)
    for value in request.headers.getlist("idempotency-key"):
        _add(given, "idempotency_key", _key(value), "The Idempotency-Key header")
    if "id" in request.path_params:
        _add(given, "id", request.path_params["id"], "The id in the path")
    return given


async def _body(request: Request) -> dict[str, Any]:
    raw = await request.body()
    if not raw:
        return {}
    if not _JSON.fullmatch(request.headers.get("content-type", "").partition(";")[0].strip().lower()):
        raise NotJson
    try:
        # Windows PowerShell writes a byte order mark before UTF-8.
        raw = raw.removeprefix(b"\xef\xbb\xbf")
        body = await turn().after(pydantic_core.from_json, raw, allow_inf_nan=False)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise Refusal("TOO_LARGE", "The body is nested too deeply. Flatten it.") from None
        raise Refusal("INVALID_REQUEST", f"The body is not JSON: {error}. Send JSON in UTF-8.") from None
    if not isinstance(body, dict):
        raise Refusal("INVALID_REQUEST", "The body must be a JSON object. Send the arguments by name.")
    return cast("dict[str, Any]", body)


def _key(header: str) -> str:
    """The IETF draft quotes the key, and most clients do not. Both spellings are one key."""
    try:
        key = header.encode("latin-1").decode("utf-8")
    except UnicodeError:
        raise Refusal("INVALID_REQUEST", "The Idempotency-Key header is not UTF-8. Use ASCII.") from None
    quoted = _QUOTED.fullmatch(key)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else key


def _add(given: dict[str, Any], name: str, value: str, source: str) -> None:
    if given.get(name) not in (None, value):
        raise Refusal("INVALID_REQUEST", f"{source} differs from the `{name}` also given. Send only one.")
    given[name] = value
