"""Opens a URL in this machine's graphical browser, without passing on our streams or settings."""

import os
import re
import subprocess
import sys
import threading

import anyio

from ..settings import PREFIX, Settings

# This runs in a child process. In ours, the browser would inherit a standard output that may carry MCP.
_OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.stdin.read(), 2))"
_TEXT_BROWSER = re.compile(r"(.*/)?(lynx|w3m|e?links2?|www-browser)(\s.*)?")
_FAILS_WITHIN_SECONDS = 3


def can_open(settings: Settings) -> bool:
    screen = (
        sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
    return settings.open_browser and bool(screen or _chosen())


async def open_url(url: str) -> bool:
    """Open `url`, and return whether a browser seems to have started."""
    # Without TERM, `webbrowser` does not fall back on a text browser that nobody would see.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(PREFIX) and name != "TERM"
    }
    try:
        process = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-I", "-S", "-c", _OPEN],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env | {"BROWSER": _chosen()},
            start_new_session=True,
        )
    except OSError:
        return False
    # An asyncio subprocess would be killed when the loop closes, and the browser must outlive us.
    threading.Thread(target=process.communicate, args=[url.encode("utf-8")], daemon=True).start()
    with anyio.move_on_after(_FAILS_WITHIN_SECONDS):
        while process.returncode is None:  # noqa: ASYNC110
            await anyio.sleep(0.02)
    # A command that is still running is the browser itself.
    return not process.returncode


def _chosen() -> str:
    commands = os.environ.get("BROWSER", "").split(os.pathsep)
    return os.pathsep.join(each for each in commands if each and not _TEXT_BROWSER.fullmatch(each))
