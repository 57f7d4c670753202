"""JSON-RPC messages as plain JSON. A host's is understood only if no server could read it another way."""

import json
import re
import secrets
from collections.abc import Callable, Collection
from decimal import Decimal, InvalidOperation
from itertools import chain, repeat
from typing import Any, NoReturn, cast

Message = dict[str, Any]
Id = int | str

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
LONGEST_LINE = 256 * 2**20
TOO_LONG = f"TOO_LARGE: the line is longer than {LONGEST_LINE} bytes. Send less."

REVISION = "io.modelcontextprotocol/protocolVersion"
CLIENT = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"

_LONG_NUMBER = rb"[\d.]{17}|\d[eE][+-]?\d{3}"
_PLACEHOLDER = secrets.token_hex(16)
_MEMBERS = ("jsonrpc", "id", "method", "params", "result", "error")
_ONE_OBJECT = 'Not a JSON-RPC 2.0 message. Send one object with "jsonrpc", "id" and "method", and no batch.'


class NotUnderstood(Exception):
    def __init__(self, code: int, problem: str) -> None:
        super().__init__(problem)
        self.code = code


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Message:
    if len(members := dict(pairs)) < len(pairs):
        raise NotUnderstood(INVALID_REQUEST, "An object has the same key twice. Give each key once.")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


class Number(float):
    """A number that Python would write in another way, and perhaps with fewer digits. It keeps its text."""

    text: str

    @property
    def is_exact(self) -> bool:
        try:
            return Decimal(self.text) == Decimal(repr(float(self)))
        except InvalidOperation:
            return False

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Number) and self.text == other.text:
            return True
        return self.is_exact and float(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def _number(text: str) -> float:
    if repr(plain := float(text)) == text:
        return plain
    number = Number(plain)
    number.text = text
    return number


def _with_numbers(value: Any, replace: Callable[[Number], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _with_numbers(each, replace) for name, each in cast("Message", value).items()}
    if isinstance(value, list):
        return [_with_numbers(each, replace) for each in cast("list[Any]", value)]
    return replace(value) if isinstance(value, Number) else value


def as_stored(value: Any) -> Any:
    """As it is judged, stored and shown. A number with more digits than a float holds becomes text."""
    return _with_numbers(value, lambda number: float(number) if number.is_exact else number.text)


def with_edits(given: Any, approved: Any) -> Any:
    """What was approved, with each part that nobody edited exactly as the host gave it."""
    if isinstance(given, dict) and isinstance(approved, dict):
        ours, theirs = cast("Message", given), cast("Message", approved)
        return {name: with_edits(ours.get(name), each) for name, each in theirs.items()}
    if isinstance(given, list) and isinstance(approved, list):
        return list(
            map(with_edits, chain(cast("list[Any]", given), repeat(None)), cast("list[Any]", approved))
        )
    is_kept = isinstance(given, Number) and not isinstance(approved, bool) and as_stored(given) == approved
    return cast("Any", given if is_kept else approved)


_STRICT = json.JSONDecoder(
    object_pairs_hook=_without_duplicates, parse_constant=_refuse_constant, parse_float=_number
)


def from_host(line: bytes) -> Message:
    """Raises `NotUnderstood`."""
    try:
        message = table(_STRICT.decode(line.decode("utf-8")))
    except (ValueError, RecursionError):
        raise NotUnderstood(PARSE_ERROR, "Not JSON. Send one JSON-RPC message a line, in UTF-8.") from None
    if message.get("jsonrpc") != "2.0" or sum(each in message for each in ("method", "result", "error")) != 1:
        raise NotUnderstood(INVALID_REQUEST, _ONE_OBJECT)
    _require_spelling(message, _MEMBERS)
    if "method" not in message:
        return message
    method, params = message["method"], message.get("params")
    if not isinstance(method, str) or not isinstance(params, dict | None):
        raise NotUnderstood(INVALID_REQUEST, _ONE_OBJECT)
    if not (is_id(message["id"]) if "id" in message else method.startswith("notifications/")):
        raise NotUnderstood(INVALID_REQUEST, "A request needs an id: a string or an integer.")
    _require_spelling([method], ["tools/call"])
    if method == "tools/call":
        _require_spelling(params := table(message, "params"), ("name", "arguments"))
        if not isinstance(params.get("name"), str) or not isinstance(params.get("arguments"), dict | None):
            raise NotUnderstood(INVALID_PARAMS, "A tool call needs a `name`, and `arguments` as an object.")
    return message


def _require_spelling(given: Collection[str], known: Collection[str]) -> None:
    """Some servers, such as those that use Go's decoder, read "Method" as "method"."""
    for name in given:
        if name not in known and (meant := name.strip().casefold()) in known:
            raise NotUnderstood(INVALID_REQUEST, f'Spell "{meant}" exactly so, and give it once.')


def from_server(line: bytes) -> Message:
    """Empty if it cannot be read. What to make of such a line is the host's business."""
    try:
        return table(json.loads(line, parse_float=_number))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *path: str) -> Message:
    """The object at `path`. Empty if anything else is there."""
    for name in path:
        value = table(value).get(name)
    return cast("Message", value) if isinstance(value, dict) else {}


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def encode(message: Message, *, sort_keys: bool = False) -> bytes:
    marked = with_placeholders({"jsonrpc": "2.0", **message})
    return without_placeholders(
        json.dumps(marked, separators=(",", ":"), sort_keys=sort_keys).encode("ascii")
    )


def with_placeholders(message: Message) -> Message:
    """No JSON library writes a number's own text, so a string that nobody can guess holds its place."""
    return _with_numbers(message, lambda number: _PLACEHOLDER + number.text)


def with_long_numbers_marked(text: bytes) -> bytes:
    """The same for JSON that is still text, and only for numbers that a float may not hold."""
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
