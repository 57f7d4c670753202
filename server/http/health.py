"""Liveness, which touches nothing, and readiness, which fails closed and tells no internals."""

import inspect
import logging
from collections.abc import Awaitable, Callable

import anyio
import anyio.to_thread
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...core import Refusal
from ..web.problems import problem
from ..web.runtime import Runtime

logger = logging.getLogger("pausemesh.http")

Probe = Callable[[], Awaitable[bool | None] | bool | None]
"""Says "not ready" by raising, by returning False or by taking too long."""

_READY_SECONDS = 2.0


def health_routes(runtime: Runtime | None, probe: Probe | None) -> list[Route]:
    async def healthz(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(request: Request) -> Response:
        if runtime is not None and await _is_ready(runtime, probe):
            return JSONResponse({"status": "ready"})
        return problem(Refusal("STORE_UNAVAILABLE", "The server is not ready. Try again shortly."))

    return [Route("/healthz", healthz), Route("/readyz", readyz)]


async def _is_ready(runtime: Runtime, probe: Probe | None) -> bool:
    try:
        with anyio.fail_after(_READY_SECONDS):
            await runtime.service.store.check()
            return (probe is None or await _passes(probe)) and not runtime.stopping.is_set()
    except Exception as error:
        logger.warning("the readiness check failed", exc_info=error)
        return False


async def _passes(probe: Probe) -> bool:
    # A plain function may block. An async one only makes its coroutine there.
    verdict = await anyio.to_thread.run_sync(probe, abandon_on_cancel=True)
    if inspect.isawaitable(verdict):
        verdict = await verdict
    return verdict is None or bool(verdict)
