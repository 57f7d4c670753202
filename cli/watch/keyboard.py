"""Reads keys as they are pressed, in a way that lets a prompt be interrupted."""

import codecs
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Collection, Generator
from contextlib import contextmanager, suppress

from rich.cells import cell_len

from ...core.text import visible
from ..invocation import CommandFailed
from ..ui import terminal

TAB, ESCAPE = "\t", "\x1b"
_ERASE, _ERASE_WORD, _ERASE_LINE = "\x7f\b", "\x17", "\x15"
_ARROW_OR_THE_LIKE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)")
_POLL_SECONDS = 0.05
# Longer than the delay after which a held key begins to repeat.
_QUIET_SECONDS = 0.7

ReadKeys = Callable[[float], str]
"""Returns everything that has been typed, after waiting up to that many seconds for something."""


class Escaped(Exception):
    """The person pressed Esc in place of finishing a line."""


class Keyboard:
    """Each method that waits calls its `check` many times a second, which may raise to end the wait."""

    def __init__(self, read: ReadKeys) -> None:
        self._read = read
        self.last_key_at = -_QUIET_SECONDS
        """By `time.monotonic`."""

    def poll(self, seconds: float = _POLL_SECONDS) -> str:
        if typed := self._read(seconds):
            self.last_key_at = time.monotonic()
        return _ARROW_OR_THE_LIKE.sub("", typed).replace("\r\n", "\n").replace("\r", "\n")

    def discard(self) -> None:
        """Drop what has been typed so far."""
        while self._read(0):
            self.last_key_at = time.monotonic()

    def wait_for_quiet(self) -> None:
        """Drop keys until the person has stopped typing, and has let go of any key that they held."""
        self.discard()
        while time.monotonic() - self.last_key_at < _QUIET_SECONDS:
            self.poll()

    def read_key(self, prompt: str, keys: Collection[str], check: Callable[[], None]) -> str:
        """Wait for one of `keys`. Several characters that arrive at once were pasted, and are ignored."""
        self.discard()
        terminal.tell(prompt)
        while True:
            check()
            if (key := self.poll().rstrip("\n").lower()) in keys:
                return key

    def read_line(self, prompt: str, check: Callable[[], None]) -> str:
        """Read up to Enter. A line break inside pasted text is part of the line. Raises `Escaped`."""
        line = ""
        self.discard()
        try:
            while True:
                _draw(prompt, line)
                while not (typed := self.poll()):
                    check()
                if typed == ESCAPE:
                    raise Escaped
                line = _with_keys(line, typed.removesuffix("\n"))
                if typed.endswith("\n"):
                    return line
        finally:
            _draw("", "")
            terminal.tell(prompt + visible(line, one_line=True))


def _with_keys(line: str, typed: str) -> str:
    for key in typed:
        if key in _ERASE:
            line = line[:-1]
        elif key == _ERASE_WORD:
            line = line[: line.rstrip().rfind(" ") + 1]
        elif key == _ERASE_LINE:
            line = ""
        elif key >= " " or key in "\n\t":
            line += key
    return line


def _draw(prompt: str, line: str) -> None:
    """Show as much of the line's end as fits on one row, since a row that has wrapped cannot be redrawn."""
    room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
    shown = (prompt + visible(line[-room:], one_line=True)).expandtabs(1)[-room:]
    while cell_len(shown) > room:
        shown = shown[1:]
    sys.stderr.write(f"\r{' ' * room}\r{shown}")
    sys.stderr.flush()


if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def open_keyboard() -> Generator[Keyboard]:
        yield Keyboard(_read_console)

    def _read_console(seconds: float) -> str:
        if not msvcrt.kbhit():
            time.sleep(seconds)
        typed = ""
        while msvcrt.kbhit():
            key = msvcrt.getwch()
            if key == "\x03":
                raise KeyboardInterrupt
            # An arrow or a function key comes in two parts. The first part of some is also the letter à.
            if key == "\x00" or (key == "\xe0" and msvcrt.kbhit()):
                msvcrt.getwch()
            else:
                typed += key
        return typed.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

else:
    import select
    import termios
    import tty

    @contextmanager
    def open_keyboard() -> Generator[Keyboard]:
        """Take keys without echo or Enter, and put the terminal back however the command ends."""
        device = sys.stdin.fileno()
        before = termios.tcgetattr(device)
        decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")

        def read(seconds: float) -> str:
            try:
                # A shell resets the terminal after Ctrl-Z, so this is checked each time.
                if termios.tcgetattr(device)[tty.LFLAG] & termios.ICANON:
                    tty.setcbreak(device)
                if not select.select([device], [], [], seconds)[0]:
                    return ""
                if typed := os.read(device, 65_536):
                    return decoder.decode(typed)
            except (termios.error, OSError):
                pass
            raise CommandFailed("The terminal was closed.")

        on_terminate = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            tty.setcbreak(device)
            yield Keyboard(read)
        finally:
            signal.signal(signal.SIGTERM, on_terminate)
            with suppress(termios.error):
                termios.tcsetattr(device, termios.TCSAFLUSH, before)
