"""JSON-RPC messages as plain JSON. A host's is understood only if no server could read it another way."""

import json
from collections.abc import Collection
from typing import Any, NoReturn, cast

Message = dict[str, Any]
Id = int | str

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
LONGEST_LINE = 256 * 2**20
TOO_LONG = f"TOO_LARGE: the line is longer than {LONGEST_LINE} bytes. Send less."

REVISION = "io.modelcontextprotocol/protocolVersion"
CLIENT = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"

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


_STRICT = json.JSONDecoder(object_pairs_hook=_without_duplicates, parse_constant=_refuse_constant)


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
        return table(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *path: str) -> Message:
    """The object at `path`. Empty if anything else is there."""
    for name in path:
        value = table(value).get(name)
    return cast("Message", value) if isinstance(value, dict) else {}


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def encode(message: Message) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode("ascii")


def error(id: Id | None, code: int, problem: str) -> Message:
    return {"id": id, "error": {"code": code, "message": problem}}


def cancellation(id: Id) -> Message:
    return {"method": "notifications/cancelled", "params": {"requestId": id}}
