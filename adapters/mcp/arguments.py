"""Cleans up tool arguments as hosts and models really send them, with placeholders and odd spellings."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from ...core import Continuation, Refusal, arguments, values
from ...core.text import shorten, visible

_PLACEHOLDER_WORDS = ("", "null", "none", "undefined")
# In these fields, a word such as "none" may be what the model means to say.
_FREE_TEXT = ("note", "reason", "result")
_COUNTS_FROM_ONE = ("approvals", "if_version", "limit")
_NO_FILTER = {"status": "recent", "work": "any"}
"""A strict API forces the model to pick from an enum, so each optional enum has a value for "no filter"."""


def _normalized(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _our_field_names() -> frozenset[str]:
    shapes = [each for each in vars(arguments).values() if isinstance(each, type)]
    ours = [Continuation, *(shape for shape in shapes if issubclass(shape, arguments.Arguments))]
    names = [field.name for shape in ours for field in fields(shape)]
    return frozenset(map(_normalized, [*names, "via", "name", "arguments", "args", "comment", "options"]))


# Ignoring an argument with one of these names would do something other than the model asked for.
_OUR_FIELD_NAMES = _our_field_names()


@dataclass(frozen=True)
class Admitted:
    arguments: dict[str, Any]
    ignored: list[str]
    """The names of arguments that the tool does not use, such as an id that the host adds to every call."""


def admit(tool: str, schema: Mapping[str, Any], given: Mapping[str, Any]) -> Admitted:
    """Keep only the arguments in `schema`. A model may not use the service's others, such as a takeover."""
    known, required = schema["properties"], schema.get("required", ())
    unknown = [name for name in given if name not in known]
    for name in unknown[:100]:
        if given[name] not in (None, ""):
            _refuse_if_intended(tool, name, known)
    kept = {
        name: _with_case_fixed(value, known[name])
        for name, value in given.items()
        if name in known and (name == "answer" or not _is_placeholder(name, value, required))
    }
    if "answer" in kept and "token" not in kept and _is_placeholder("answer", kept["answer"], ()):
        del kept["answer"]
    if (
        kept.get("kind", "approval" if "action" in kept else None) != "approval"
        and kept.get("approvals") == 1
    ):
        del kept["approvals"]
    # On its own, the empty schema asks for any JSON value.
    takes_any_json = kept.get("kind", "input") == "input" and kept.keys().isdisjoint(
        ("choices", "action", "url")
    )
    if not takes_any_json and values.decoded(kept.get("schema")) == {}:
        del kept["schema"]
    return Admitted(kept, [shorten(visible(name, one_line=True), 60) for name in unknown[:20]])


def _with_case_fixed(value: Any, schema: Mapping[str, Any]) -> Any:
    """Models write booleans and enum values in any letter case."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if schema.get("type") == "boolean":
        return {"true": True, "false": False}.get(word, value)
    return word if word in schema.get("enum", ()) else value


def _refuse_if_intended(tool: str, name: str, known: Collection[str]) -> None:
    if name == "workspace" and tool in ("pause", "claim"):
        raise Refusal(
            "INVALID_REQUEST",
            "Workspaces are off. Leave out `workspace`, or ask the user to set `workspace_roots`.",
        )
    spellings = {_normalized(each): each for each in known}
    close = get_close_matches(normalized := _normalized(name[:60]), spellings, 1, 0.75)
    if close or normalized in _OUR_FIELD_NAMES:
        guess = f" Did you mean {spellings[close[0]]}?" if close else ""
        raise Refusal(
            "INVALID_REQUEST", f"{tool} has no argument {name[:60]!r}.{guess} It takes: {', '.join(known)}."
        )


def _is_placeholder(name: str, value: Any, required: Collection[str]) -> bool:
    """Whether this can only be filler, which a model sends when its API requires every field."""
    if value is None or name in required:
        return value is None
    if isinstance(value, str):
        word = value.strip().lower()
        if name in _FREE_TEXT:
            return not word
        if word in _PLACEHOLDER_WORDS or word == _NO_FILTER.get(name):
            return True
    match name, values.decoded(value):
        case "choices" | "to", [*choices]:
            return all(choice == "" for choice in choices)
        case "action" | "escalate", {**parts}:
            return all(values.decoded(part) in (None, "", {}, []) for part in parts.values())
        case "metadata", decoded:
            return decoded == {}
        case _, decoded:
            return name in _COUNTS_FROM_ONE and decoded == 0
