"""Running git so that it starts none of a repository's programs, writes nothing to it and stays offline."""

import os
import shutil
import subprocess
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Timer
from typing import IO, TypeVar, cast

from ....core.errors import Refusal
from ....core.text import shorten, visible
from ..locks import scratch

T = TypeVar("T")

_NAME = "git.exe" if os.name == "nt" else "git"
_TIMEOUT = 600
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
    # Git before 2.45 may not know the line above, but it cannot fetch with no protocol allowed.
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "0",
}
_CONFIG = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "gc.auto": "0"}


@dataclass(frozen=True, slots=True)
class Git:
    """Git in one GIT_DIR. Give it a real repository's only for commands that read refs or config."""

    directory: Path
    work_tree: Path | None = None
    config: Mapping[str, str] = field(default_factory=dict[str, str])
    environment: Mapping[str, str | None] = field(default_factory=dict[str, str | None])
    """Added to the scrubbed environment. None takes a variable out."""

    def run(
        self,
        *arguments: str,
        input: bytes | IO[bytes] = b"",
        output: IO[bytes] | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """What it prints, unless that goes to `output`. An exit code that is not `ok` is a refusal."""
        piped = isinstance(input, bytes)
        try:
            done = subprocess.run(
                self._command(arguments),
                input=input if piped else None,
                stdin=None if piped else input,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.work_tree or self.directory,
                env=self._environment(),
                timeout=_TIMEOUT,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Refusal("BUSY", f"`git {arguments[0]}` did not end within {_TIMEOUT} s.") from None
        if done.returncode not in ok:
            said = shorten(visible(done.stderr.decode("utf-8", "replace").strip(), one_line=True), 400)
            raise Refusal("INVALID_REQUEST", f"`git {arguments[0]}` failed: {said}")
        return done.stdout or b""

    def beginning(self, *arguments: str, input: IO[bytes], limit: int) -> bytes:
        """What it prints, up to `limit` bytes. A failure only makes that shorter."""
        with subprocess.Popen(
            self._command(arguments),
            stdin=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.directory,
            env=self._environment(),
        ) as process:
            (overdue := Timer(_TIMEOUT, process.kill)).start()
            try:
                return cast(IO[bytes], process.stdout).read(limit)
            finally:
                overdue.cancel()
                process.kill()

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
def beside(work: Callable[[], T]) -> Generator[Future[T]]:
    """For work that mostly waits for git. It has ended when the block has, even after a failure."""
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(work)


@contextmanager
def throwaway(
    work_tree: Path | None = None,
    *,
    objects: Iterable[Path] = (),
    object_format: str = "sha1",
    config: Mapping[str, str] | None = None,
    within: Path | None = None,
) -> Generator[Git]:
    """A GIT_DIR with no hooks, filters or remotes. It reads the folders of `objects`, and writes to its own.

    Its `directory` also serves for scratch files, and is gone afterwards. `within` is a scratch folder
    of the caller's, with which it goes instead.
    """
    with nullcontext(within) if within else scratch() as folder:
        directory = folder / "git"
        directory.mkdir()
        (directory / "objects").mkdir()
        (directory / "refs").mkdir()
        (directory / "HEAD").write_bytes(b"ref: refs/heads/unborn\n")
        if object_format == "sha256":
            settings = b"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
            (directory / "config").write_bytes(settings)
        borrowed = os.pathsep.join(quoted(each) for each in objects)
        yield Git(
            directory,
            work_tree,
            {} if config is None else config,
            {"GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed or None},
        )


def quoted(path: Path | str) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


@cache
def _program(search: str) -> str:
    """By absolute path, since a relative entry of PATH would be looked up in the workspace."""
    for folder in search.split(os.pathsep):
        if Path(folder).is_absolute() and (found := shutil.which(str(Path(folder, _NAME)))):
            return found
    raise Refusal("INVALID_REQUEST", "Snapshots need the `git` program. Install it, and put it on PATH.")
