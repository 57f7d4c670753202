"""The ASGI app, which can be served by itself or mounted in another app.

A surface is one way in: REST, MCP, A2A, AG-UI or the inbox. `SURFACES` lists the paths of each, and who may
call them. `App.lifespan` opens the store, imports each surface and asks its `mount_surface` for its routes,
and starts the sweep and the notice senders.

Every request goes through one `Middleware`, which checks it and passes it to the router of the surface that
owns its path. Outside the lifespan the surfaces reply 503, while `/healthz` still works.
"""

import asyncio
import inspect
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

import anyio
import anyio.to_thread
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ...core import Continuations, Refusal
from ...core.errors import is_outage
from ...core.quotas import Quotas
from ..notices import sending, slack_channel
from ..settings import Settings, load_settings
from ..web import oidc, problems
from ..web.middleware import Middleware, Paths, Target
from ..web.problems import Rejection, problem
from ..web.runtime import Runtime
from ..wiring import keep_sweeping, open_service

logger = logging.getLogger("pausemesh.http")

Probe = Callable[[], Awaitable[bool | None] | bool | None]
"""A readiness check. It fails by raising, by returning False or by taking too long."""

_READY_SECONDS = 2.0

Opener = Callable[[Runtime], AbstractAsyncContextManager[Sequence[BaseRoute]]]
_UNKNOWN_PATH = Paths(r".*", "open")
_NOT_RUNNING = (
    "PauseMesh is not running. If it is mounted, enter its `lifespan()` from the app that mounts it."
)


@dataclass(frozen=True)
class Surface:
    module: str
    """The module that defines `mount_surface`. It is imported only when the server starts."""
    paths: Sequence[Paths]
    """The first match is used."""
    extra: str | None = None
    needs: Sequence[str] = ()
    """The top-level modules that the extra installs."""

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.needs)

    def paths_for(self, method: str, path: str) -> Paths | None:
        for paths in self.paths:
            if paths.method in (None, method) and re.fullmatch(paths.path, path, re.DOTALL):
                return paths
        return None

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
    "mcp": Surface(".mcp", [Paths(r"/mcp/?", shape=problems.as_mcp)]),
    "a2a": Surface(
        ".a2a",
        [
            Paths(r"/\.well-known/agent-card\.json", "open"),
            Paths(r"/a2a/rest(/.*)?", shape=problems.as_a2a_rest),
            Paths(r"/a2a/?", shape=problems.as_a2a),
        ],
        extra="a2a",
        needs=["a2a"],
    ),
    "ag-ui": Surface(".ag_ui", [Paths(r"/ag-ui/?", shape=problems.as_ag_ui)], extra="ag-ui", needs=["ag_ui"]),
    "inbox": Surface("..inbox.routes", [Paths(r"/|/inbox(/.*)?", "own")]),
}


_HEALTH = Surface(
    "", [Paths("/healthz|/readyz", "open", any_host=True), Paths(re.escape(oidc.METADATA), "open")]
)


class App:
    """The ASGI app. Create one with `create_app`."""

    def __init__(
        self,
        settings: Settings,
        service: Continuations | None,
        ready: Probe | None,
        no_auth: bool,
        surfaces: Sequence[Surface],
        notices: bool,
    ) -> None:
        self.settings = settings
        self._service = service
        self._ready = ready
        self._is_check_failing = False
        self._no_auth = no_auth
        self._notices = notices
        self._surfaces = surfaces
        self._prefix = unquote(urlsplit(settings.public_url or "").path)
        self._runtime: Runtime | None = None
        self._running_service: Continuations | None = None
        self._routers = self._routers_while_stopped()
        self._middleware = Middleware(settings, self._find_target)

    @property
    def service(self) -> Continuations:
        """The service behind the surfaces, while the app is running."""
        if self._running_service is None:
            raise RuntimeError(_NOT_RUNNING)
        return self._running_service

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncGenerator[None]:
        """Open the store, sweep deadlines and send notices during the block.

        `app` is ignored. It is accepted so that this method can be passed as FastAPI's `lifespan=`.
        """
        if self._runtime is not None:
            raise RuntimeError("This app is running already. Enter its lifespan once.")
        async with AsyncExitStack() as stack:
            service = self._service or await stack.enter_async_context(open_service(self.settings))
            if self._notices:
                await stack.enter_async_context(sending(self.settings, service, commands=True))
            quotas = None if self._no_auth else Quotas(service.limits, asyncio.sleep, asyncio.Lock)
            shared = service.shared_by(
                self.settings.team if self.settings.team.by_address else service.team, quotas
            )
            authenticator, sign_on = oidc.from_settings(self.settings)
            runtime = Runtime(
                self.settings, shared, self._no_auth, authenticator=authenticator, sign_on=sign_on
            )
            routers = [(_HEALTH, self._health_router())]
            for surface in self._surfaces:
                if surface.installed:
                    routes = await stack.enter_async_context(surface.opener()(runtime))
                    routers.append((surface, Router(routes, redirect_slashes=False)))
                else:
                    message = f"This path needs an extra. On the server, install pausemesh[{surface.extra}]."
                    routers.append((surface, _app_that_refuses(501, message)))
            group = await stack.enter_async_context(anyio.create_task_group())
            group.start_soon(keep_sweeping, service)
            if self._notices and (slack := slack_channel(self.settings, shared)):
                group.start_soon(slack.take_clicks)
            self._runtime, self._running_service, self._routers = runtime, service, routers
            try:
                yield
            finally:
                self.stop()
                self._runtime = self._running_service = None
                self._routers = self._routers_while_stopped()
                group.cancel_scope.cancel()

    def stop(self) -> None:
        """End open waits and streams with the current state, and fail `/readyz`.

        Call it on the event loop.
        """
        if self._runtime is not None:
            self._runtime.shutdown.begin()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # With an `app` in the scope, routers raise their 404 and 405, so the middleware can format them.
            scope = {**scope, "app": self, **self._under_prefix(scope)}
            scope.pop("starlette.exception_handlers", None)
            await self._middleware(scope, receive, send)
        elif scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan)(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _under_prefix(self, scope: Scope) -> dict[str, str]:
        """The scope fields that make the app behave as if it were mounted at the path of `public_url`.

        A proxy may or may not strip that prefix, and no header tells a proxy from a direct visitor. So links
        always have the prefix, and requests work with or without it.
        """
        if not self._prefix or scope.get("root_path"):
            return {}
        path: str = scope["path"]
        # The prefix may itself be the name of a surface, such as /inbox.
        stripped = not path.startswith(self._prefix + "/") or any(
            surface.paths_for(scope["method"], path) for surface, _ in self._routers
        )
        return {"root_path": self._prefix, "path": self._prefix + path if stripped else path}

    def _find_target(self, scope: Scope) -> Target:
        path, root = scope["path"], scope.get("root_path", "")
        if path.startswith(root + "/"):
            path = path.removeprefix(root)
        for surface, app in self._routers:
            if paths := surface.paths_for(scope["method"], path):
                return Target(paths, app, self._runtime)
        return Target(_UNKNOWN_PATH, Router(redirect_slashes=False), None)

    def _health_router(self) -> ASGIApp:
        routes = [Route("/healthz", self._healthz), Route("/readyz", self._readyz)]
        return Router([*routes, *oidc.routes(self.settings)], redirect_slashes=False)

    async def _healthz(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _readyz(self, request: Request) -> Response:
        if self._runtime is not None and await self._is_ready(self._runtime):
            return JSONResponse({"status": "ready"})
        return problem(Refusal("STORE_UNAVAILABLE", "The server is not ready. Try again shortly."))

    async def _is_ready(self, runtime: Runtime) -> bool:
        """A check that keeps failing is logged once, since a probe comes every few seconds."""
        try:
            with anyio.fail_after(_READY_SECONDS):
                await runtime.service.store.check()
                passes = self._ready is None or await _probe_passes(self._ready)
        except Exception as error:
            if not self._is_check_failing and not is_outage(error):
                self._is_check_failing = True
                is_expected = isinstance(error, Refusal | TimeoutError)
                facts = {"reason": error.code if isinstance(error, Refusal) else type(error).__name__}
                logger.warning("the readiness check failed", exc_info=not is_expected, extra={"facts": facts})
            return False
        if passes and self._is_check_failing:
            self._is_check_failing = False
            logger.warning("the readiness check passes again")
        return passes and not runtime.shutdown.has_begun

    def _routers_while_stopped(self) -> list[tuple[Surface, ASGIApp]]:
        return [
            (_HEALTH, self._health_router()),
            *((surface, _app_that_refuses(503, _NOT_RUNNING)) for surface in self._surfaces),
        ]


def create_app(
    settings: Settings | None = None,
    *,
    service: Continuations | None = None,
    ready: Probe | None = None,
    no_auth: bool = False,
    doors: Iterable[str] | None = None,
    notices: bool = True,
) -> App:
    """Create one ASGI app that serves every HTTP path of PauseMesh.

    Frameworks do not pass their lifespan on to a mounted app, so enter `app.lifespan()` from your own.

    Args:
        settings: By default, those of the environment and `config.toml`.
        service: An open service of your own, which you must close. By default, the app opens the store that
            the settings name.
        ready: An extra check for `/readyz`, which runs after the store's.
        no_auth: Lets every loopback caller do everything, without a key.
        doors: The names of the surfaces to serve. By default, all of them.
        notices: Whether to send notices and run `on_settled`.
    """
    names = list(SURFACES if doors is None else doors)
    if unknown := [name for name in names if name not in SURFACES]:
        raise ValueError(f"{unknown[0]!r} is not a surface. Choose from {', '.join(SURFACES)}.")
    return App(
        settings or load_settings(), service, ready, no_auth, [SURFACES[name] for name in names], notices
    )


def _app_that_refuses(status: int, message: str) -> ASGIApp:
    async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
        raise Rejection(status, "STORE_UNAVAILABLE" if status == 503 else "INVALID_REQUEST", message)

    return refuse


async def _probe_passes(probe: Probe) -> bool:
    # A plain function may block, so it runs on a thread. An async one only creates its coroutine there.
    verdict = await anyio.to_thread.run_sync(probe, abandon_on_cancel=True)
    if inspect.isawaitable(verdict):
        verdict = await verdict
    return verdict is None or bool(verdict)
