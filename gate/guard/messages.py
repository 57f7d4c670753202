"""Parses and writes JSON-RPC messages.

A host's message is accepted only if no server could read it differently from the guard. Otherwise the guard
might judge one call while the server runs another. For the same reason, numbers keep all of their digits.
"""

import json
import re
import secrets
from collections.abc import Callable, Collection
from decimal import Decimal, InvalidOperation
from itertools import chain, repeat
from typing import Any, NoReturn, cast

from ..json_data import dict_at

Message = dict[str, Any]
Id = int | str

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
MAX_LINE_BYTES = 256 * 2**20
TOO_LONG = f"TOO_LARGE: the line is longer than {MAX_LINE_BYTES} bytes. Send less."

REVISION = "io.modelcontextprotocol/protocolVersion"
CLIENT = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"

_LONG_NUMBER = rb"[\d.]{17}|\d[eE][+-]?\d{3}"
_PLACEHOLDER = secrets.token_hex(16)
_MEMBERS = ("jsonrpc", "id", "method", "params", "result", "error")
_ONE_OBJECT = 'Not a JSON-RPC 2.0 message. Send one object with "jsonrpc", "id" and "method", and no batch.'


class RejectedMessage(Exception):
    def __init__(self, code: int, problem: str) -> None:
        super().__init__(problem)
        self.code = code


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Message:
    if len(members := dict(pairs)) < len(pairs):
        raise RejectedMessage(INVALID_REQUEST, "An object has the same key twice. Give each key once.")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


class ExactNumber(float):
    """A number that keeps its original text, because Python would write it differently or drop digits."""

    text: str

    @property
    def fits_a_float(self) -> bool:
        try:
            return Decimal(self.text) == Decimal(repr(float(self)))
        except InvalidOperation:
            return False

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ExactNumber) and self.text == other.text:
            return True
        return self.fits_a_float and float(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def _number(text: str) -> float:
    if repr(plain := float(text)) == text:
        return plain
    number = ExactNumber(plain)
    number.text = text
    return number


def _map_numbers(value: Any, replace: Callable[[ExactNumber], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _map_numbers(each, replace) for name, each in cast("Message", value).items()}
    if isinstance(value, list):
        return [_map_numbers(each, replace) for each in cast("list[Any]", value)]
    return replace(value) if isinstance(value, ExactNumber) else value


def as_stored(value: Any) -> Any:
    """The value as it is judged, stored and shown. A number that does not fit a float becomes a string."""
    return _map_numbers(value, lambda number: float(number) if number.fits_a_float else number.text)


def with_edits(given: Any, approved: Any) -> Any:
    """The approved value, in which every part that nobody edited is exactly as the host gave it."""
    if isinstance(given, dict) and isinstance(approved, dict):
        ours, theirs = cast("Message", given), cast("Message", approved)
        return {name: with_edits(ours.get(name), each) for name, each in theirs.items()}
    if isinstance(given, list) and isinstance(approved, list):
        return list(
            map(with_edits, chain(cast("list[Any]", given), repeat(None)), cast("list[Any]", approved))
        )
    is_kept = (
        isinstance(given, ExactNumber) and not isinstance(approved, bool) and as_stored(given) == approved
    )
    return cast("Any", given if is_kept else approved)


_STRICT = json.JSONDecoder(
    object_pairs_hook=_without_duplicates, parse_constant=_refuse_constant, parse_float=_number
)


def from_host(line: bytes) -> Message:
    """Parse and check a line from the host. Raises `RejectedMessage`."""
    try:
        message = dict_at(_STRICT.decode(line.decode("utf-8")))
    except (ValueError, RecursionError):
        raise RejectedMessage(PARSE_ERROR, "Not JSON. Send one JSON-RPC message a line, in UTF-8.") from None
    if message.get("jsonrpc") != "2.0" or sum(each in message for each in ("method", "result", "error")) != 1:
        raise RejectedMessage(INVALID_REQUEST, _ONE_OBJECT)
    _require_spelling(message, _MEMBERS)
    if "method" not in message:
        return message
    method, params = message["method"], message.get("params")
    if not isinstance(method, str) or not isinstance(params, dict | None):
        raise RejectedMessage(INVALID_REQUEST, _ONE_OBJECT)
    if not (is_id(message["id"]) if "id" in message else method.startswith("notifications/")):
        raise RejectedMessage(INVALID_REQUEST, "A request needs an id: a string or an integer.")
    _require_spelling([method], ["tools/call"])
    if method == "tools/call":
        _require_spelling(params := dict_at(message, "params"), ("name", "arguments"))
        if not isinstance(params.get("name"), str) or not isinstance(params.get("arguments"), dict | None):
            raise RejectedMessage(INVALID_PARAMS, "A tool call needs a `name`, and `arguments` as an object.")
    return message


def _require_spelling(given: Collection[str], known: Collection[str]) -> None:
    """Some servers, such as those that use Go's decoder, read "Method" as "method"."""
    for name in given:
        if name not in known and (meant := name.strip().casefold()) in known:
            raise RejectedMessage(INVALID_REQUEST, f'Spell "{meant}" exactly so, and give it once.')


def from_server(line: bytes) -> Message:
    """Parse a line from the server. Empty if it cannot be parsed, in which case the host gets it as it is."""
    try:
        return dict_at(json.loads(line, parse_float=_number))
    except (ValueError, RecursionError):
        return {}


def pick(message: Message, *names: str) -> Message:
    return {name: message[name] for name in names if name in message}


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def encode(message: Message, *, sort_keys: bool = False) -> bytes:
    marked = with_placeholders({"jsonrpc": "2.0", **message})
    return without_placeholders(
        json.dumps(marked, separators=(",", ":"), sort_keys=sort_keys).encode("ascii")
    )


def with_placeholders(message: Message) -> Message:
    """Replace each `ExactNumber` with an unguessable string, as no JSON library writes one verbatim."""
    return _map_numbers(message, lambda number: _PLACEHOLDER + number.text)


def with_long_numbers_marked(text: bytes) -> bytes:
    """Put placeholders into JSON that is still text, if it has a number that may not fit a float."""
    if not re.search(_LONG_NUMBER, text):
        return text
    mark = _PLACEHOLDER.encode("ascii")
    strings_or_numbers = rb'"(?>[^"\\]+|\\.)*"|(-?\d+[.eE][\d.eE+-]+)'
    return re.sub(
        strings_or_numbers, lambda found: b'"%s%s"' % (mark, found[1]) if found[1] else found[0], text
    )


def without_placeholders(text: bytes) -> bytes:
    first, *rest = text.split(f'"{_PLACEHOLDER}'.encode("ascii"))
    return first + b"".join(each.replace(b'"', b"", 1) for each in rest)


def error(id: Id | None, code: int, problem: str) -> Message:
    return {"id": id, "error": {"code": code, "message": problem}}


def cancellation(id: Id) -> Message:
    return {"method": "notifications/cancelled", "params": {"requestId": id}}
