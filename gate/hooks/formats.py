"""What a host's table holds."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

Data = dict[str, Any]
Ending = tuple[Literal["done", "failed"], Data | None]
"""An outcome and its result."""

UNKNOWN: Ending = ("done", {"outcome": "unknown", "detail": "It ran. The host does not say how it went."})


class Tool(NamedTuple):
    """One of a host's own tools. Each field of its input that is not named here keeps its name."""

    action: str
    place: str | None = None
    """The field that names its file, or for a command its directory."""
    renamed: Mapping[str, str] = {}
    """From the host's name for a field to the action's."""
    searches: bool = False
    """Whether it may name no place, and then reads the working directory."""
    keeps_name: bool = False
    """Whether a rule may also match it by the host's name for it."""


class Format(NamedTuple):
    title: str
    before: str
    after: tuple[str, ...]
    tools: Mapping[str, Tool]
    allow: Callable[[Data | None, str], Data | None]
    """The reply, from the edited input if there is one, and what the model is to be told if anything."""
    deny: Callable[[str], Data]
    ending: Callable[[Data], Ending]
    """From the event after the tool."""
    tells_after: bool = False
    """Whether only the reply to the event after the tool reaches the model."""
    merges_edits: bool = False
    """Whether a field that an edit leaves out may keep its old value."""
    respells: bool = False
    """Whether it writes `_` for whatever is no letter or digit in the name of an MCP server or tool."""


def specific(event: str, **fields: Any) -> Data:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return {"hookSpecificOutput": {"hookEventName": event, **given}}
