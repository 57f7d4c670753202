"""Runs the command that `pausemesh run` had approved, in a process group of its own, and forwards signals."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import anyio

from ...adapters.programs import environment_without_key, windows_command
from ...core import Outcome
from ...library.worker import Lease

_FORWARDED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_TICK_SECONDS = 0.05
_CANNOT_EXECUTE, _NOT_FOUND, _SIGNALLED = 126, 127, 128


@dataclass(frozen=True, slots=True)
class Program:
    argv: tuple[str, ...]
    cwd: str

    def __str__(self) -> str:
        return f"{shlex.join(self.argv)} (in {self.cwd})"

    def to_action(self) -> dict[str, Any]:
        return {"name": "run", "arguments": {"argv": list(self.argv), "cwd": self.cwd}}


@dataclass(frozen=True, slots=True)
class CommandOutcome:
    outcome: Outcome
    result: dict[str, Any]


@contextmanager
def collecting_signals() -> Generator[list[int]]:
    """Collect signals in a list instead of exiting, so that none can separate a claim from its report."""
    received: list[int] = []
    numbers: list[int] = [getattr(signal, name) for name in _FORWARDED_SIGNALS if hasattr(signal, name)]
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # As under nohup.
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


if sys.platform == "win32":

    class Job:
        """A running command. Raises `OSError` if it cannot be started."""

        def __init__(self, command: Program) -> None:
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            self._process = subprocess.Popen(
                windows_command(command.argv, command.cwd),
                cwd=command.cwd,
                env=environment_without_key(),
                creationflags=flags,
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
        """A running command. Raises `OSError` if it cannot be started.

        Only a terminal's foreground group may read from it, so we lend the terminal as a shell does.
        """

        def __init__(self, command: Program) -> None:
            self._process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=environment_without_key() | {"PWD": command.cwd},
                process_group=0,
                # Our own files are not inheritable. Those from the shell are for the command.
                close_fds=False,
            )
            self._group = self._process.pid
            self._terminal: int | None = None
            with suppress(OSError):
                self._terminal = os.open("/dev/tty", os.O_RDWR)
            # In a pipeline a pager may be using the terminal, so there the command gets it only when it
            # reads.
            if os.isatty(0) and os.isatty(1) and self._move_terminal(os.getpgrp(), self._group):
                self._signal(signal.SIGCONT)

        def poll(self) -> int | None:
            """The exit code once the command has ended. It is negative for a signal."""
            if self._process.returncode is None:
                pid, status = os.waitpid(self._process.pid, os.WNOHANG | os.WUNTRACED)
                if pid and os.WIFSTOPPED(status):
                    self._suspended(os.WSTOPSIG(status))
                elif pid:
                    self._process.returncode = os.waitstatus_to_exitcode(status)
            return self._process.returncode

        def is_over(self) -> bool:
            """Whether the command and every process that it started have ended."""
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
                # The shell knows only our group, so suspend that too. This returns at `fg` or `bg`.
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


@dataclass(frozen=True, slots=True)
class Supervisor:
    """Runs a command while renewing its lease, and ends it on a stop request or a signal."""

    lease: Lease
    signals: list[int]
    note: Callable[[str], None]

    async def run(self, command: Program, grace: timedelta) -> CommandOutcome:
        if self.signals:
            why = f"Got {signal_name(self.signals[0])} before the command was started."
            return CommandOutcome("stopped", {"error": why})
        try:
            job = Job(command)
        except (OSError, UnicodeError) as error:
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
            return CommandOutcome("failed", {"exit_code": code, "error": f"It could not be started: {error}"})
        stopped = None
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self.lease.keep)
                stopped = await self._supervise(job, grace)
                group.cancel_scope.cancel()
        except BaseException:
            job.kill()  # Nobody would be left to stop it.
            raise
        finally:
            job.close()
        code = job.poll()
        assert code is not None
        result: dict[str, Any] = {"exit_code": code}
        if code < 0:
            result = {"exit_code": _SIGNALLED - code, "signal": signal_name(-code)}
        if stopped:
            return CommandOutcome("stopped", result | {"reason": stopped})
        return CommandOutcome("failed" if code else "done", result)

    async def _supervise(self, job: Job, grace: timedelta) -> str | None:
        """Wait until the command has ended. If we ended it, return the reason."""
        while job.poll() is None:
            if self.lease.stop or self.signals:
                number = self.signals[0] if self.signals else signal.SIGTERM
                why = self.lease.stop or f"Got {signal_name(number)}."
                await self._end(job, number, why, grace)
                return why
            await anyio.sleep(_TICK_SECONDS)
        return None

    async def _end(self, job: Job, number: int, why: str, grace: timedelta) -> None:
        signals_before, until = len(self.signals), anyio.current_time() + grace.total_seconds()
        job.ask_to_end(number)
        self.note(f"{why} Ending the command.")
        while not job.is_over():
            if len(self.signals) > signals_before or anyio.current_time() >= until:
                job.kill()
                self.note("Killed what was left of the command.")
                break
            await anyio.sleep(_TICK_SECONDS)
        while job.poll() is None:  # noqa: ASYNC110
            await anyio.sleep(_TICK_SECONDS)
