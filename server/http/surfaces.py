"""The table of doors: which paths each has, who gets in, and how it turns a request away."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

from starlette.routing import BaseRoute

from . import rejections
from .rejections import Shape
from .runtime import Runtime

Policy = Literal["key", "key-or-token", "open", "own"]
"""`key-or-token` lets a caller with no key in as the token holder. With `own` the door signs people in
itself, and since a browser sends its cookies unasked, no other origin gets in, not even a listed one."""

Opener = Callable[[Runtime], AbstractAsyncContextManager[Sequence[BaseRoute]]]


@dataclass(frozen=True)
class Entrance:
    path: str
    """A regular expression for the whole path."""
    policy: Policy = "key"
    shape: Shape = rejections.as_problem
    method: str | None = None


@dataclass(frozen=True)
class Door:
    module: str
    """Has `open_door`. It is imported only when the server starts."""
    entrances: Sequence[Entrance]
    """The first that fits counts."""
    extra: str | None = None
    needs: Sequence[str] = ()
    """The top-level modules that the extra brings."""

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.needs)

    def opener(self) -> Opener:
        return import_module(self.module, __package__).open_door


DOORS: Mapping[str, Door] = {
    "rest": Door(
        ".rest",
        [
            Entrance(r"/openapi\.json", "open"),
            Entrance(r"/v1/continuations/[^/]+/resume", "key-or-token", method="POST"),
            Entrance(r"/v1(/.*)?"),
        ],
    ),
    "mcp": Door(".mcp", [Entrance(r"/mcp/?", shape=rejections.as_mcp)]),
    "a2a": Door(
        ".a2a",
        [
            Entrance(r"/\.well-known/agent-card\.json", "open"),
            Entrance(r"/a2a/rest(/.*)?", shape=rejections.as_a2a_rest),
            Entrance(r"/a2a/?", shape=rejections.as_a2a),
        ],
        extra="a2a",
        needs=["a2a"],
    ),
    "ag-ui": Door(
        ".ag_ui", [Entrance(r"/ag-ui/?", shape=rejections.as_ag_ui)], extra="ag-ui", needs=["ag_ui"]
    ),
    "inbox": Door(".inbox", [Entrance(r"/inbox(/.*)?", "own")]),
}


def entrance_to(door: Door, method: str, path: str) -> Entrance | None:
    for entrance in door.entrances:
        if entrance.method in (None, method) and re.fullmatch(entrance.path, path, re.DOTALL):
            return entrance
    return None
