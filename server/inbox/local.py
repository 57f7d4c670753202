"""The inbox for someone at this machine: a loopback server that starts when it is first needed."""

import asyncio
import math
import socket
import time
from typing import TYPE_CHECKING, Self
from urllib.parse import urlencode

import anyio

from ...core import Continuations, Refusal, Store
from ...core.identity import sign_ins
from ..local_user import person
from ..settings import Settings
from . import browser

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUTTON_SECONDS = 10
_OUTCOME_SECONDS = 2.0


async def one_time_link(store: Store, url: str, path: str = "") -> str:
    """A link that signs the OS user in to the server at `url`, and then opens `path` in its inbox."""
    query = {"link": await sign_ins.new_link(store, person().name)} | ({"next": path} if path else {})
    return f"{url}/inbox/sign-in?{urlencode(query, safe='/')}"


class _OwedPages:
    """Tracks the pages that browsers are about to fetch, because a form that they sent redirects to one.

    An answer ends the wait of the very process that serves the page, which would otherwise exit first.
    """

    def __init__(self, app: "ASGIApp") -> None:
        self._app = app
        self._forms = 0
        self._owed: dict[bytes, float] = {}
        """Until when each address is waited for."""

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        is_form = scope.get("method") == "POST"

        async def noting(message: "Message") -> None:
            if is_form and (location := dict(message.get("headers", ())).get(b"location")):
                now = time.monotonic()
                self._owed = {page: until for page, until in self._owed.items() if until > now}
                self._owed[location] = now + _OUTCOME_SECONDS
            await send(message)

        self._forms += is_form
        try:
            await self._app(scope, receive, noting)
        finally:
            self._forms -= is_form
            if not is_form:
                self._owed.pop(b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])), None)

    async def served(self) -> None:
        """Return once no page is owed, and after `_OUTCOME_SECONDS` at the latest."""
        with anyio.move_on_after(_OUTCOME_SECONDS):
            while self._forms or any(until > time.monotonic() for until in self._owed.values()):  # noqa: ASYNC110
                await anyio.sleep(0.01)


class LocalInbox:
    """Serves the inbox of `service` on demand. Enter it with `async with`, then use it from any task."""

    def __init__(self, settings: Settings, service: Continuations) -> None:
        self._settings = settings
        self._service = service
        self._starting = anyio.Lock()
        self._closing = anyio.Event()
        self._server: tuple[str, asyncio.Task[None]] | None = None
        self._button_free_at = -math.inf

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        with anyio.CancelScope(shield=True):
            async with self._starting:
                if self._server is not None:
                    await self._server[1]

    @property
    def can_open(self) -> bool:
        return browser.can_open(self._settings)

    @property
    def url(self) -> str | None:
        return self._service.inbox_url

    async def link(self, id: str) -> str:
        """The URL of the page for `id`, which signs nobody in. Raises `OSError` if no port can be bound."""
        return f"{self._settings.public_url or await self.start()}/inbox/{id}"

    async def open(self, id: str) -> bool:
        """Open the page for `id` in the browser, and return whether that worked.

        The one-time sign-in link goes only to the browser, never to the caller.
        """
        return await self._open(f"/{id}")

    async def start(self, port: int = 0) -> str:
        """Start the loopback server on `port` unless it is already running, and return its URL."""
        async with self._starting:
            if self._closing.is_set():
                raise RuntimeError("This LocalInbox is closed.")
            if self._server is None:
                from ..web.listening import bind, url_of

                listener, ready = bind("127.0.0.1", port), anyio.Event()
                # It gets its own task, because the server outlives the call that needs it.
                url, task = url_of(listener), asyncio.create_task(self._serve(listener, ready))
                task.add_done_callback(lambda _: ready.set())
                with anyio.CancelScope(shield=True):
                    await ready.wait()
                if task.done():
                    listener.close()
                    task.result()
                self._server = url, task
            return self._server[0]

    async def _serve(self, listener: socket.socket, ready: anyio.Event) -> None:
        """Serve only the inbox.

        The full app would also sweep and send notices, as our process already does.
        """
        from starlette.routing import Router

        from ..web.listening import listening
        from ..web.middleware import Middleware, Paths, Target
        from ..web.runtime import Runtime
        from .pages import TEMPORARY
        from .routes import mount_surface
        from .signing_in import OPENER

        settings = self._settings.model_copy(update={"public_url": None, "allowed_hosts": ()})
        runtime = Runtime(settings, self._service)
        opener = {OPENER: self._on_button} if self.can_open else {}
        async with mount_surface(runtime) as routes:
            target = Target(Paths(".*", "own"), Router(routes, redirect_slashes=False), runtime)
            middleware = _OwedPages(Middleware(settings, lambda _: target))

            async def app(scope: "Scope", receive: "Receive", send: "Send") -> None:
                await middleware({**scope, "app": app, TEMPORARY: True, **opener}, receive, send)

            async with listening(app, listener, runtime.shutdown.begin):
                ready.set()
                await self._closing.wait()
                await middleware.served()

    async def _open(self, path: str) -> bool:
        if not self.can_open:
            return False
        try:
            url = await self.start()
        except OSError:
            return False
        return await browser.open_url(await one_time_link(self._service.store, url, path))

    async def _on_button(self, path: str) -> None:
        # Any local program can press this button, so limit how often it opens a tab.
        if (seconds := math.ceil(max(self._button_free_at - time.monotonic(), 0))) > 0:
            raise Refusal("BUSY", f"A tab was opened a moment ago. Look for it, or try again in {seconds} s.")
        self._button_free_at = time.monotonic() + _BUTTON_SECONDS
        if not await self._open(path):
            raise Refusal("NOT_FOUND", "No browser would open. Run `pausemesh inbox --print` for a link.")
