"""The approved command as a process group of its own, and the signals that `run` passes on to it."""

import os
import signal
import subprocess
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress

from .run_action import Command

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")


@contextmanager
def noting_signals() -> Generator[list[int]]:
    """Signals are only noted, so that none can fall between a claim, the start and the report."""
    noted: list[int] = []
    numbers: list[int] = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    before = {
        number: signal.signal(number, lambda number, _: noted.append(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # As under nohup.
    }
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _environment() -> dict[str, str]:
    """Ours without the API key, under any name: what was approved is the command, and not its use of that."""
    keys = {value.strip() for name, value in os.environ.items() if name.upper() == "PAUSEMESH_API_KEY"} - {""}
    return {name: value for name, value in os.environ.items() if value.strip() not in keys}


if sys.platform == "win32":

    class Job:
        """Raises OSError if the command cannot be started."""

        def __init__(self, command: Command) -> None:
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            self._process = subprocess.Popen(
                command.argv, cwd=command.cwd, env=_environment(), creationflags=flags
            )

        def poll(self) -> int | None:
            return self._process.poll()

        def is_over(self) -> bool:
            return self.poll() is not None

        def ask_to_end(self, number: int) -> None:
            with suppress(OSError):
                self._process.send_signal(signal.CTRL_BREAK_EVENT)

        def kill(self) -> None:
            taskkill = os.path.expandvars(r"%SystemRoot%\System32\taskkill.exe")
            with suppress(OSError):
                subprocess.run([taskkill, "/F", "/T", "/PID", str(self._process.pid)], capture_output=True)
            self._process.kill()

        def close(self) -> None:
            self._process.wait()

else:

    class Job:
        """Raises OSError if the command cannot be started.

        Only a terminal's foreground group may read it, so the command is lent the terminal as a shell would.
        """

        def __init__(self, command: Command) -> None:
            self._process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=_environment() | {"PWD": command.cwd},
                process_group=0,
                close_fds=False,  # Ours are not inheritable. Those that the shell gave us are the command's.
            )
            self._group = self._process.pid
            self._terminal: int | None = None
            with suppress(OSError):
                self._terminal = os.open("/dev/tty", os.O_RDWR)
            # In a pipeline a pager may be using the terminal, so there the command gets it only on demand.
            if os.isatty(0) and os.isatty(1) and self._move_terminal(os.getpgrp(), self._group):
                self._signal(signal.SIGCONT)

        def poll(self) -> int | None:
            """Its code once it has ended, which is negative for a signal."""
            if self._process.returncode is None:
                pid, status = os.waitpid(self._process.pid, os.WNOHANG | os.WUNTRACED)
                if pid and os.WIFSTOPPED(status):
                    self._suspended(os.WSTOPSIG(status))
                elif pid:
                    self._process.returncode = os.waitstatus_to_exitcode(status)
            return self._process.returncode

        def is_over(self) -> bool:
            """Whether all that it started has ended too."""
            return self.poll() is not None and not self._signal(0)

        def ask_to_end(self, number: int) -> None:
            self._signal(number)
            self._signal(signal.SIGCONT)

        def kill(self) -> None:
            self._signal(signal.SIGKILL)

        def close(self) -> None:
            self._move_terminal(self._group, os.getpgrp())
            if self._terminal is not None:
                os.close(self._terminal)

        def _suspended(self, number: int) -> None:
            if self._terminal is None or number == signal.SIGSTOP:
                return
            ours = os.getpgrp()
            if number == signal.SIGTSTP or not self._move_terminal(ours, self._group):
                # The shell knows only of our group. This returns at its `fg` or `bg`.
                self._move_terminal(self._group, ours)
                os.killpg(ours, number)
                self._move_terminal(ours, self._group)
            self._signal(signal.SIGCONT)

        def _move_terminal(self, holder: int, receiver: int) -> bool:
            if self._terminal is None:
                return False
            # Taking it back from the background would otherwise suspend us.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
            try:
                if os.tcgetpgrp(self._terminal) == holder:
                    os.tcsetpgrp(self._terminal, receiver)
                return os.tcgetpgrp(self._terminal) == receiver
            except OSError:
                return False
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def _signal(self, number: int) -> bool:
            try:
                os.killpg(self._group, number)
            except (ProcessLookupError, PermissionError):
                return False
            return True
