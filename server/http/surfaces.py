"""The table of surfaces: which paths each has, who gets in, and how it turns a request away."""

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
"""`key-or-token` lets a caller with no key in as the token holder. With `own` the surface signs people in
itself, and since a browser sends its cookies unasked, no other origin gets in, not even a listed one."""

Opener = Callable[[Runtime], AbstractAsyncContextManager[Sequence[BaseRoute]]]


@dataclass(frozen=True)
class Paths:
    path: str
    """A regular expression for the whole path."""
    policy: Policy = "key"
    shape: Shape = rejections.as_problem
    method: str | None = None


@dataclass(frozen=True)
class Surface:
    module: str
    """Has `open_door`. It is imported only when the server starts."""
    paths: Sequence[Paths]
    """The first that fits counts."""
    extra: str | None = None
    needs: Sequence[str] = ()
    """The top-level modules that the extra brings."""

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.needs)

    def opener(self) -> Opener:
        return import_module(self.module, __package__).open_door


SURFACES: Mapping[str, Surface] = {
    "rest": Surface(
        ".rest",
        [
            Paths(r"/openapi\.json", "open"),
            Paths(r"/v1/continuations/[^/]+/resume", "key-or-token", method="POST"),
            Paths(r"/v1(/.*)?"),
        ],
    ),
    "mcp": Surface(".mcp", [Paths(r"/mcp/?", shape=rejections.as_mcp)]),
    "a2a": Surface(
        ".a2a",
        [
            Paths(r"/\.well-known/agent-card\.json", "open"),
            Paths(r"/a2a/rest(/.*)?", shape=rejections.as_a2a_rest),
            Paths(r"/a2a/?", shape=rejections.as_a2a),
        ],
        extra="a2a",
        needs=["a2a"],
    ),
    "ag-ui": Surface(
        ".ag_ui", [Paths(r"/ag-ui/?", shape=rejections.as_ag_ui)], extra="ag-ui", needs=["ag_ui"]
    ),
    "inbox": Surface(".inbox", [Paths(r"/|/inbox(/.*)?", "own")]),
}


def paths_for(surface: Surface, method: str, path: str) -> Paths | None:
    for paths in surface.paths:
        if paths.method in (None, method) and re.fullmatch(paths.path, path, re.DOTALL):
            return paths
    return None
