"""The published interfaces, and which changes to them break a client. As a script, it records them."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from pausemesh.core import formats
from pausemesh.server.http.rest.openapi import document
from pausemesh.server.mcp.catalog import tools_for

FOLDER = Path(__file__).parent.parent / "fixtures" / "interfaces"
UPDATE = "python -P tests/support/interfaces.py"

_PROSE = ("description", "summary", "title", "examples")
_SYNONYMS = {"x-default": "default"}
_NAMED = ("properties", "schemas", "headers")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CHOICES = ("enum", "type", "anyOf", "oneOf", "security")
_LIMITS = (*_CEILINGS, *_FLOORS, *_CHOICES, "const", "pattern", "format", "items", "additionalProperties")
# A record that holds one of these says so in its `schema_version`.
_OF_LATER_FORMATS = [name.partition(":")[2] for name in formats.ADDED if ":" in name]
# Only a key with such a role is told of it, and no earlier release could make one.
_NEW_ROLES = ["auditor"]


def _tools(roots):
    tools = tools_for(SimpleNamespace(workspace_roots=roots))
    return {tool.name: tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools}


def present():
    """Without prose, which may change freely."""
    openapi = {name: part for name, part in document().items() if name != "info"}
    found = {"tools": _tools([]), "tools-with-workspaces": _tools(["root"]), "openapi": openapi}
    return {name: _bare(json.loads(json.dumps(each))) for name, each in found.items()}


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def _bare(value, named=False):
    if isinstance(value, list):
        return [_bare(each) for each in value]
    if isinstance(value, dict):
        kept = (key for key in value if named or key not in _PROSE)
        return {_SYNONYMS.get(key, key): _bare(value[key], not named and key in _NAMED) for key in kept}
    return value


def breaks(old, new):
    """Where a client of `old` could fail against `new`."""
    return list(_compare(_inlined(old, old), _inlined(new, new), "", sent=False))


def _inlined(value, root, within=()):
    """A shared schema is judged where it is used, since only there is it known who sends it."""
    if isinstance(value, list):
        return [_inlined(each, root, within) for each in value]
    if not isinstance(value, dict):
        return value
    if (ref := value.get("$ref")) and ref not in within:
        target = root["components"]["schemas"][ref.rpartition("/")[2]]
        return _inlined(target | {k: v for k, v in value.items() if k != "$ref"}, root, (*within, ref))
    if value is root and "components" in root:
        value = root | {"components": root["components"] | {"schemas": {}}}
    if isinstance(value.get("parameters"), list):
        value = value | {"parameters": {f"{p['in']} {p['name']}": p for p in value["parameters"]}}
    if isinstance(value.get("allOf"), list):
        value = value | {"allOf": {str(number): each for number, each in enumerate(value["allOf"])}}
    return {key: _inlined(each, root, within) for key, each in value.items()}


def _compare(old, new, at, *, sent, named=False):
    """What a client sends may only widen. What it is sent may only narrow, or gain fields."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            yield f"{at} was {old}, and is {new}"
        return
    for key in old | new:
        here, before, after = f"{at}/{key}", old.get(key), new.get(key)
        wide, narrow = (after, before) if sent else (before, after)
        if before == after and (key in old) == (key in new):
            continue
        if not named and key == "required":
            if _demands(wide) - _demands(narrow):
                yield f"{here} was {before}, and is {after}"
        elif not named and key in _LIMITS and not (isinstance(before, dict) and isinstance(after, dict)):
            if not _admits(key, wide, narrow, sent):
                yield f"{here} was {before}, and is {after}"
        elif key not in new:
            yield f"{here} is gone"
        elif key in old:
            sends = sent or (not named and key in ("inputSchema", "requestBody", "parameters"))
            if at.startswith("/webhooks"):  # There the server sends the request.
                sends = False
            yield from _compare(before, after, here, sent=sends, named=not named and key in _NAMED)
        elif not named and isinstance(after, dict):
            added = after.values() if key == "parameters" else [after]
            if (sent or key in ("requestBody", "parameters")) and any(
                a.get("required") is True for a in added
            ):
                yield f"{here} is new, and required"


def _demands(required):
    return set(required) if isinstance(required, list) else {True} if required else set()


def _admits(key, wide, narrow, sent):
    """Whether the one limit lets through all that the other does. None is no limit."""
    if key == "security":  # The client sends its credentials, though this stands outside of the request.
        return all(way in (narrow or [{}]) for way in wide or [{}])
    if wide is None or wide is True or narrow is None:
        return wide is None or wide is True
    if key in _CEILINGS or key in _FLOORS:
        return wide >= narrow if key in _CEILINGS else wide <= narrow
    if key not in _CHOICES:
        return False
    wide, narrow = ([each] if isinstance(each, str) else each for each in (wide, narrow))
    if key == "enum" and not sent:
        narrow = [word for word in narrow if word not in _NEW_ROLES]
        narrow = [word for word in narrow if str(word).removeprefix("continuation.") not in _OF_LATER_FORMATS]
    return all(
        any(not list(_compare(*((n, w) if sent else (w, n)), "", sent=sent)) for w in wide) for n in narrow
    )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, interface in present().items():
        file = FOLDER / f"{name}.json"
        if file.exists() and (broken := breaks(recorded(name), interface)):
            sys.exit("\n".join([f"This would break clients of {name}:", *broken[:20]]))
        file.write_bytes(json.dumps(interface, indent=1, sort_keys=True).encode() + b"\n")
