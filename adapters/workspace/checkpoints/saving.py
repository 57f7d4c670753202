"""Takes a checkpoint: saves what a survey has found, in the order of its importance, within the budget."""

import hashlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ....core.errors import Refusal
from .. import disk
from ..git.process import Git
from ..sensitive import is_secret
from .records import Checkpoint, PathState, RepositoryBefore, state_of
from .scan import MAX_FILES, RepositoryScan, ignored_data, index_stamp, refs_of
from .storage import CheckpointStore
from .survey import CREDENTIAL, TOO_MANY, Survey, absolute, never_saved

OUT_OF_TIME = "there was no time left to save it"

_TICK_NS = 20_000_000
"""A file system's clock may stand still for this long. If it keeps only seconds, for a hundred times that."""
_GRACE_SECONDS = 0.1
_STAGED = "staged"


def take(survey: Survey, store: CheckpointStore, id: str, key: str, *, owns_only_named: bool) -> Checkpoint:
    """What could not be saved is noted in `survey.unsaved`."""
    saver = _Saver(survey, store)
    named = [*survey.named, *survey.also_named]
    with store.transaction():
        for path in named:
            saver.save(path, is_named=True)
        scans, unknown = survey.scans.values(), {root: list[str]() for root in survey.scans}
        groups = [(found, list(found.changed)) for found in scans]
        staged = {found.root: saver.save_staged(found) for found in scans}
        groups += sorted(
            ((found, each) for found in scans for each in found.untracked), key=lambda g: len(g[1])
        )
        groups += [(found, found.converted) for found in scans]
        for found, names in [] if owns_only_named else groups:
            for name in names:
                if len(saver.files) < 2 * MAX_FILES:
                    saver.save(absolute(found.root, name), is_named=False)
                elif names is not found.converted:
                    unknown[found.root].append(name)
                    survey.unsaved[found.root] = TOO_MANY
        repositories = {
            found.root: _repository(survey, found, staged[found.root], unknown[found.root]) for found in scans
        }
        for found in scans:
            saver.leave_to_git(found)
        checkpoint = Checkpoint(
            survey.started_ns, survey.project, saver.files, named, owns_only_named, repositories
        )
        store.begin(id, key, checkpoint, saver.contents, saver.seen)
    return checkpoint


def _repository(
    survey: Survey, found: RepositoryScan, staged: dict[str, str], unknown: list[str]
) -> RepositoryBefore:
    checkout = survey.checkout(found.root)
    assert checkout is not None
    survey.unsaved |= {absolute(found.root, name): TOO_MANY for name in found.skipped}
    return RepositoryBefore(
        str(found.git.directory.parent),
        index_stamp(checkout),
        refs_of(checkout),
        staged,
        [name for name, change in found.changed.items() if change.code == ".A"],
        [*unknown, *found.ignored, *found.skipped, *found.nested],
        ignored_data(found),
    )


class _Saver:
    def __init__(self, survey: Survey, store: CheckpointStore) -> None:
        self._survey, self._store, self._bytes_left = survey, store, survey.limits.max_bytes
        self._named_deadline = max(survey.deadline, time.monotonic() + _GRACE_SECONDS)
        self._folders = RealFolders()
        self.files: dict[str, PathState | None] = {}
        self.contents: dict[str, bytes] = {}
        self.seen: dict[str, tuple[str, str]] = {}

    def save(self, path: str, *, is_named: bool) -> None:
        if path in self.files:
            return
        try:
            about = self._folders.lstat(path)
            self.files[path] = state = about and state_of(about)
            if about is None or state is None or state.kind not in ("file", "link"):
                return
            tick = _TICK_NS if about.st_ctime_ns % 10**9 else 100 * _TICK_NS
            state = state._replace(
                is_recent=time.time_ns() - max(about.st_ctime_ns, about.st_mtime_ns) < tick
            )
            why = self._save_content(path, state, self._named_deadline if is_named else self._survey.deadline)
        except OSError:
            self.files.setdefault(path, PathState("other"))
            why = "it cannot be read"
        if why:
            self._survey.unsaved[path] = why

    def _save_content(self, path: str, state: PathState, deadline: float) -> str:
        """Return why it was not saved, if so."""
        if (
            state.kind == "file"
            and state.size
            and (why := never_saved(path, state.size, self._survey.limits))
        ):
            return why
        if (digest := self._store.seen(path, state.stamp)) is None:
            if time.monotonic() > deadline:
                return OUT_OF_TIME
            if state.size > self._bytes_left:
                return "it is past the size that one checkpoint takes"
            read = disk.read(path, self._survey.limits.max_file_bytes)
            if read is None or read.content is None or read.symlink != (state.kind == "link"):
                return "it changed while it was read"
            if read.content and not read.symlink and is_secret(path.replace(os.sep, "/"), read.content):
                return CREDENTIAL
            digest = self._keep(read.content, read.sha256)
            if not state.is_recent:
                self.seen[path] = state.stamp, digest
        self.files[path] = state._replace(digest=digest, is_saved=True)
        return ""

    def save_staged(self, found: RepositoryScan) -> dict[str, str]:
        """Git would prune a staged content as soon as the index no longer has it."""
        oids = {name: each.oid for name, each in found.changed.items() if each.code[0] in "AMT"}
        digests = {oid: self._store.seen(oid, _STAGED) or "" for oid in oids.values()}
        wanted = {oid: name for name, oid in oids.items() if not digests[oid] and not is_secret(name)}
        git = found.git._replace(deadline=self._named_deadline)
        with suppress(Refusal, OSError):
            for oid, content in read_blobs(git, wanted, self._survey.limits.max_file_bytes, self._bytes_left):
                if not is_secret(wanted[oid], content):
                    digests[oid] = self._keep(content, hashlib.sha256(content).hexdigest())
                    self.seen[oid] = _STAGED, digests[oid]
        for name in (name for name, oid in oids.items() if not digests[oid]):
            why = CREDENTIAL if is_secret(name) else "its staged content could not be saved"
            self._survey.unsaved[absolute(found.root, name)] = why
        return {name: digests[oid] for name, oid in oids.items()}

    def leave_to_git(self, found: RepositoryScan) -> None:
        """Forget the unchanged files that were not saved. The scan after the call finds them in the index."""
        for path, state in list(self.files.items()):
            is_unsaved = state is not None and state.kind == "file" and not state.is_saved
            if is_unsaved and self._survey.root_of(os.path.dirname(path)) == found.root:  # noqa: SIM102
                if self._survey.is_committed(path):
                    del self.files[path]
                    self._survey.unsaved.pop(path, None)

    def _keep(self, content: bytes, digest: str) -> str:
        if digest not in self.contents and not self._store.has(digest):
            self.contents[digest] = zlib.compress(content, 1)
            self._bytes_left -= len(content)
        return digest


class RealFolders:
    """Treats a path as absent if a folder above it has become a link, since it then names another file."""

    def __init__(self) -> None:
        self._is_real: dict[str, bool] = {}

    def lstat(self, path: str) -> os.stat_result | None:
        return disk.lstat(Path(path)) if self.is_real(os.path.dirname(path)) else None

    def is_real(self, folder: str) -> bool:
        if folder not in self._is_real:
            above = os.path.dirname(folder)
            self._is_real[folder] = above == folder or (self.is_real(above) and not _is_link(folder))
        return self._is_real[folder]


def _is_link(path: str) -> bool:
    return os.path.islink(path) or (os.name == "nt" and os.path.realpath(path).lower() != path.lower())


def read_blobs(git: Git, names: Iterable[str], largest: int, total: int) -> Iterator[tuple[str, bytes]]:
    """Yield the content for each object's name, except those that are missing or do not fit."""
    asked = [name for name in names if "\n" not in name]
    if not asked:
        return
    listed = git.run("cat-file", "--batch-check=%(objecttype) %(objectsize)", input=_lines(asked))
    sizes: dict[str, int] = {}
    for name, line in zip(asked, listed.split(b"\n"), strict=False):
        if (
            line.startswith(b"blob ")
            and line[5:].isdigit()
            and (size := int(line[5:])) <= min(largest, total)
        ):
            sizes[name], total = size, total - size
    printed, at = git.run("cat-file", "--batch=", "--buffer", input=_lines(sizes)) if sizes else b"", 1
    for name, size in sizes.items():
        yield name, printed[at : at + size]
        at += size + 2


def _lines(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\n" for name in names))
