"""The table of surfaces: which paths each has, who gets in, and how it turns a request away."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from starlette.routing import BaseRoute

from ..web import rejections
from ..web.middleware import Paths
from ..web.runtime import Runtime

Opener = Callable[[Runtime], AbstractAsyncContextManager[Sequence[BaseRoute]]]


@dataclass(frozen=True)
class Surface:
    module: str
    """Has `mount_surface`. It is imported only when the server starts."""
    paths: Sequence[Paths]
    """The first that fits counts."""
    extra: str | None = None
    needs: Sequence[str] = ()
    """The top-level modules that the extra brings."""

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.needs)

    def opener(self) -> Opener:
        return import_module(self.module, __package__).mount_surface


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
    "inbox": Surface("..inbox.routes", [Paths(r"/|/inbox(/.*)?", "own")]),
}


def paths_for(surface: Surface, method: str, path: str) -> Paths | None:
    for paths in surface.paths:
        if paths.method in (None, method) and re.fullmatch(paths.path, path, re.DOTALL):
            return paths
    return None
