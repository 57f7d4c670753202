"""`pausemesh serve`: runs the app until the process is told to stop."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

from ...core.identity import keys
from ..inbox import discovery
from ..settings import Settings
from ..web.listening import listening
from .app import create_app

logger = logging.getLogger("pausemesh.http")

_SPARE_FILES, _FEWEST_SPARE_FILES = 4096, 64


async def serve_http(
    settings: Settings, listener: socket.socket, no_auth: bool, announce: Callable[[str, bool], None]
) -> None:
    """Serve every surface on `listener` until SIGINT or SIGTERM.

    Args:
        no_auth: Lets every loopback caller do everything, without a key.
        announce: Called once the server is ready, with its URL and whether any key exists.
    """
    app = create_app(_fitted_to_open_files(settings), no_auth=no_auth)
    with told_to_stop() as told:
        async with (
            app.lifespan(),
            listening(app, listener, app.stop) as url,
            discovery.listed(app.service.store, url),
        ):
            announce(url, bool(await keys.every(app.service.store)))
            logger.info("serving", extra={"facts": {"url": url, "no_auth": no_auth}})
            await told.wait()
            logger.info("stopping")


@contextmanager
def told_to_stop() -> Generator[asyncio.Event]:
    """Yield an event that is set when the process gets a signal to stop."""
    loop, told = asyncio.get_running_loop(), asyncio.Event()

    def tell(*_: object) -> None:
        loop.call_soon_threadsafe(told.set)

    # Windows lacks `loop.add_signal_handler`.
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    before = {number: signal.signal(number, tell) for number in numbers}
    try:
        yield told
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _fitted_to_open_files(settings: Settings) -> Settings:
    """Lower `max_open_waits` if waits could use up every file descriptor and keep other callers out."""
    files = _allow_open_files(2 * settings.max_open_waits + _SPARE_FILES)
    fitting = max(1, int((files - _FEWEST_SPARE_FILES) / (1 + settings.key_wait_share)))
    if fitting >= settings.max_open_waits:
        return settings
    logger.info("few open files are allowed", extra={"facts": {"files": files, "max_open_waits": fitting}})
    return settings.model_copy(update={"max_open_waits": fitting})


def _allow_open_files(wanted: int) -> int:
    """Try to raise the limit on open files to `wanted`, and return the limit.

    Each wait needs a socket, and the usual soft limit is 1,024, or 256 on macOS.
    """
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        # Older macOS refuses anything above 10,240, whatever the hard limit says.
        for limit in (most, min(most, 10_240)):
            if 0 <= soft < limit:
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                    return limit
        return wanted if soft == resource.RLIM_INFINITY else soft
    return wanted
