"""Runs git so that it starts none of a repository's programs, writes nothing to it, and stays offline."""

import os
import subprocess
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Thread, Timer
from typing import IO, NamedTuple, TypeVar, cast

from ....core.errors import Refusal
from ....core.text import shorten, visible

T = TypeVar("T")

_NAME = "git.exe" if os.name == "nt" else "git"
_TIMEOUT_SECONDS = 600
_INHERITED = ("PATH", "SYSTEMROOT", "TMPDIR", "TEMP", "TMP")
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    # Git before 2.45 may ignore GIT_NO_LAZY_FETCH, but it cannot fetch if no protocol is allowed.
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "0",
}
_CONFIG = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "gc.auto": "0"}


class Git(NamedTuple):
    """Runs git in one GIT_DIR. Use a real repository's only for commands that start no hook or filter."""

    directory: Path
    work_tree: Path | None = None
    config: Mapping[str, str] = {}
    environment: Mapping[str, str | None] = {}
    """Added to a minimal environment. A value of None removes the variable."""
    deadline: float | None = None
    """In monotonic time. Git is killed then."""

    def run(
        self,
        *arguments: str,
        input: bytes | IO[bytes] = b"",
        output: IO[bytes] | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """Return git's output, unless it goes to `output`. An exit code that is not in `ok` is a refusal."""
        piped = isinstance(input, bytes)
        seconds = _TIMEOUT_SECONDS if self.deadline is None else max(self.deadline - time.monotonic(), 0)
        try:
            done = subprocess.run(
                self._command(arguments),
                input=input if piped else None,
                stdin=None if piped else input,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.work_tree or self.directory,
                env=self._environment(),
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Refusal("BUSY", f"`git {arguments[0]}` did not end in time.") from None
        if done.returncode not in ok:
            said = shorten(visible(done.stderr.decode("utf-8", "replace").strip(), one_line=True), 400)
            raise Refusal("INVALID_REQUEST", f"`git {arguments[0]}` failed: {said}")
        return done.stdout or b""

    def read_up_to(self, *arguments: str, input: IO[bytes], limit: int) -> bytes:
        """Return at most `limit` bytes of git's output. If git fails, the result is just shorter."""
        with subprocess.Popen(
            self._command(arguments),
            stdin=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.directory,
            env=self._environment(),
        ) as process:
            (overdue := Timer(_TIMEOUT_SECONDS, process.kill)).start()
            try:
                return cast(IO[bytes], process.stdout).read(limit)
            finally:
                overdue.cancel()
                process.kill()

    def borrowing(self, *object_folders: Path | None) -> "Git":
        """Return a git that can also read the objects in these folders, but writes only to its own."""
        folders = os.pathsep.join(quoted(each) for each in object_folders if each)
        return self._replace(environment={"GIT_ALTERNATE_OBJECT_DIRECTORIES": folders or None})

    def _command(self, arguments: Iterable[str]) -> list[str]:
        options = [
            part for key, value in {**self.config, **_CONFIG}.items() for part in ("-c", f"{key}={value}")
        ]
        return [_program(os.environ.get("PATH", os.defpath)), *options, *arguments]

    def _environment(self) -> dict[str, str]:
        given = {name: os.environ.get(name) for name in _INHERITED} | _ENVIRONMENT
        given |= {"GIT_DIR": str(self.directory), "GIT_WORK_TREE": self.work_tree and str(self.work_tree)}
        return {name: value for name, value in {**given, **self.environment}.items() if value is not None}


@contextmanager
def in_background(work: Callable[[], T]) -> Generator[Callable[[], T]]:
    """Run work that mostly waits for git on a thread, and yield a function that waits for its result.

    The block does not exit until the work has ended. `concurrent.futures` would cost the hook 10 ms to load.
    """
    results, errors = list[T](), list[Exception]()

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    def result() -> T:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    (thread := Thread(target=run)).start()
    try:
        yield result
    finally:
        thread.join()


def new_git_dir(directory: Path, object_format: str) -> Git:
    """Create a minimal GIT_DIR, with no hooks, filters or remotes."""
    for folder in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "info"):
        (directory / folder).mkdir(parents=True)
    (directory / "HEAD").write_bytes(b"ref: refs/heads/unborn\n")
    config = f"[core]\n\trepositoryformatversion = {int(object_format != 'sha1')}\n\tbare = false\n"
    if object_format != "sha1":
        config += f"[extensions]\n\tobjectformat = {object_format}\n"
    (directory / "config").write_bytes(config.encode())
    return Git(directory)


def quoted(path: Path | str) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


@cache
def _program(search: str) -> str:
    """Find git by absolute path, since a relative entry in PATH would be resolved in the workspace."""
    for folder in search.split(os.pathsep):
        if (found := Path(folder, _NAME)).is_absolute() and os.access(found, os.X_OK) and found.is_file():
            return str(found)
    raise Refusal("INVALID_REQUEST", "This needs the `git` program. Install it, and put it on PATH.")
