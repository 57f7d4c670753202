"""A tool's arguments as hosts and models really send them, read as what they meant."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from ...core import Continuation, Refusal, arguments, values
from ...core.text import shorten, visible

_NOTHING = ("", "null", "none", "undefined")
# In any other text, these words could be what the model had to say.
_FREE_TEXT = ("note", "reason", "result")
_COUNTS_FROM_ONE = ("approvals", "if_version", "limit")
_NEUTRAL = {"status": "recent", "work": "any"}
"""A strict API makes the model pick from an enum, so each optional one has a word for no filter."""


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _vocabulary() -> frozenset[str]:
    shapes = [each for each in vars(arguments).values() if isinstance(each, type)]
    ours = [Continuation, *(shape for shape in shapes if issubclass(shape, arguments.Arguments))]
    names = [field.name for shape in ours for field in fields(shape)]
    return frozenset(map(_bare, [*names, "via", "name", "arguments", "args", "comment", "options"]))


# To ignore one of these would be to do something else than the model asked for.
_MEANINGFUL = _vocabulary()


@dataclass(frozen=True)
class Admitted:
    arguments: dict[str, Any]
    ignored: list[str]
    """What the tool has no use for, such as an id that the host adds to every call."""


def admit(tool: str, schema: Mapping[str, Any], given: Mapping[str, Any]) -> Admitted:
    """The service takes more than `schema` lists, such as a takeover. A model does not get to use that."""
    known, required = schema["properties"], schema.get("required", ())
    unknown = [name for name in given if name not in known]
    for name in unknown[:100]:
        if given[name] not in (None, ""):
            _refuse_if_meant(tool, name, known)
    kept = {
        name: _as_spelled(value, known[name])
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
    is_open = kept.get("kind", "input") == "input" and kept.keys().isdisjoint(("choices", "action", "url"))
    if not is_open and values.decoded(kept.get("schema")) == {}:
        del kept["schema"]
    return Admitted(kept, [shorten(visible(name, one_line=True), 60) for name in unknown[:20]])


def _as_spelled(value: Any, schema: Mapping[str, Any]) -> Any:
    """Models write a switch or one of a few words in any letter case."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if schema.get("type") == "boolean":
        return {"true": True, "false": False}.get(word, value)
    return word if word in schema.get("enum", ()) else value


def _refuse_if_meant(tool: str, name: str, known: Collection[str]) -> None:
    if name == "workspace" and tool in ("pause", "claim"):
        raise Refusal(
            "INVALID_REQUEST",
            "Workspaces are off. Leave out `workspace`, or ask the user to set `workspace_roots`.",
        )
    spellings = {_bare(each): each for each in known}
    close = get_close_matches(bare := _bare(name[:60]), spellings, 1, 0.75)
    if close or bare in _MEANINGFUL:
        guess = f" Did you mean {spellings[close[0]]}?" if close else ""
        raise Refusal(
            "INVALID_REQUEST", f"{tool} has no argument {name[:60]!r}.{guess} It takes: {', '.join(known)}."
        )


def _is_placeholder(name: str, value: Any, required: Collection[str]) -> bool:
    """Whether it is what a model fills in where it must send every field, and can mean nothing else."""
    if value is None or name in required:
        return value is None
    if isinstance(value, str):
        word = value.strip().lower()
        if name in _FREE_TEXT:
            return not word
        if word in _NOTHING or word == _NEUTRAL.get(name):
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
