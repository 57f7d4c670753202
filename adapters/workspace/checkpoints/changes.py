"""Finds what a call has changed, by comparing the files with its checkpoint."""

import hashlib
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....core.errors import Refusal
from .. import disk
from ..git.checkout import Checkout, read_checkout
from ..git.process import Git, in_background
from ..names import parents
from . import places
from .limits import CheckpointLimits
from .records import (
    Changes,
    Checkpoint,
    FileChange,
    IndexChange,
    PathState,
    RepositoryBefore,
    RepositoryChange,
    state_of,
)
from .saving import RealFolders, read_blobs
from .scan import MAX_FILES, RepositoryScan, index_stamp, refs_of, scan
from .storage import CheckpointStore
from .survey import absolute, never_saved, relative, root_of

_FAILURES = (Refusal, OSError, ValueError, LookupError)
_INDEXED_SIZE = re.compile(rb"([^\0]*)\0(?:  .*\n){4}  size: (\d+)\t.*\n")
_MOST_ARGUMENTS = 100
_MOST_COMPARED = 200


class Compared(NamedTuple):
    changes: Changes
    contents: dict[str, bytes]
    """Packs to store with it, compressed."""
    is_complete: bool
    """False if git could not be asked, so that only the saved files were compared."""


def compare(id: str, checkpoint: Checkpoint, store: CheckpointStore, limits: CheckpointLimits) -> Compared:
    return _Comparison(checkpoint, limits).run(id, store)


class _Comparison:
    def __init__(self, checkpoint: Checkpoint, limits: CheckpointLimits) -> None:
        self._checkpoint, self._limits = checkpoint, limits
        self._deadline = time.monotonic() + limits.seconds
        self._before = dict(checkpoint.files)
        self._folders, self._packs, self._is_complete = RealFolders(), dict[str, bytes](), True

    def run(self, id: str, store: CheckpointStore) -> Compared:
        checkpoint, repositories = self._checkpoint, dict[str, RepositoryChange]()
        for root, before in checkpoint.repositories.items():
            try:
                with in_background(lambda root=root, before=before: self._repository(root, before)) as in_git:
                    self._add_paths(root, before)
                    repositories |= {root: change} if (change := in_git()) else {}
            except _FAILURES:
                self._is_complete = False
        for path in checkpoint.named:
            if path in checkpoint.files and checkpoint.files[path] is None:
                self._before |= {each: None for each in _paths_in(path) if each not in self._before}
        own = set(checkpoint.named)
        claims = [] if checkpoint.owns_only_named else store.overlapping(id, checkpoint.started_ns)
        files: dict[str, FileChange] = {}
        for path, before in self._before.items():
            after = self._state_now(path, before)
            if (before is None and after is None) or (before and before.is_same_as(after)):
                continue
            # An edit that has not ended may have been refused. It cannot have deleted the file.
            is_claimed = any(path in each.paths and (after or not each.is_open_edit) for each in claims)
            files[path] = FileChange(before, after, path in own or not is_claimed)
        is_command = not checkpoint.owns_only_named
        changes = Changes(checkpoint.started_ns, checkpoint.project, files, repositories, is_command)
        return Compared(changes, self._packs, self._is_complete)

    def _state_now(self, path: str, before: PathState | None) -> PathState | None:
        try:
            if (about := self._folders.lstat(path)) is None:
                return None
        except OSError:
            return before
        state = state_of(about)
        if before and before.stamp and state.stamp == before.stamp and not before.is_recent:
            return before
        return with_digest(path, state, self._limits) if time.monotonic() < self._deadline else state

    def _add_paths(self, root: str, before: RepositoryBefore) -> None:
        """Add the paths that the checkpoint has not listed: tracked files, new ones, and ignored ones."""
        checkpoint, unknown = self._checkpoint, set(before.unknown)
        for name in [] if checkpoint.owns_only_named else before.ignored_data:
            if not os.path.lexists(path := absolute(root, name)):
                self._before.setdefault(path, PathState("file"))
        found = scan(before.git_folder, self._deadline, refreshes=False)

        def is_news(name: str) -> bool:
            path = absolute(root, name)
            is_owned = not checkpoint.owns_only_named or path in checkpoint.named
            return is_owned and path not in checkpoint.files and unknown.isdisjoint((name, *parents(name)))

        tracked = [name for name, change in found.changed.items() if change.code[1] != "." and is_news(name)]
        for name, size in _indexed_sizes(found, tracked).items():
            _, mode, oid = found.changed[name]
            kind, bits = ("link", 0) if mode == "120000" else ("file", int(mode, 8) & 0o777)
            self._before[absolute(root, name)] = PathState(kind, bits, size, blob=oid)
        for name in (name for group in found.untracked for name in group if is_news(name)):
            self._before.setdefault(absolute(root, name), None)

    def _repository(self, root: str, before: RepositoryBefore) -> RepositoryChange | None:
        checkout = read_checkout(Path(root), Path(root), self._deadline)
        old, new = before.refs, refs_of(checkout)
        moves = [
            f"moved the branch {name} from {oid[:12]}"
            for name, oid in old.branches.items()
            if new.branches.get(name, oid) != oid
        ]
        if old.branch != new.branch or (old.head != new.head and not moves):
            moves.append(f"moved HEAD from {old.branch or (old.head or '')[:12]}")
        if old.is_under_way or new.is_under_way:
            moves.append("ran during a merge or a rebase")
        branches = {name: oid for name, oid in old.branches.items() if name not in new.branches}
        stashes = {oid: message for oid, message in old.stashes.items() if oid not in new.stashes}
        index: dict[str, IndexChange] = {}
        if index_stamp(checkout) != before.index_stamp:
            with suppress(FileNotFoundError):
                index = self._index_changes(checkout, before)
        if moves:
            index = {name: change for name, change in index.items() if change.digest}
        pack = (
            self._pack(checkout, [*branches.values(), *stashes], list(new.stashes))
            if branches or stashes
            else ""
        )
        is_changed = moves or index or branches or stashes
        return RepositoryChange(old.head, moves, index, branches, stashes, pack) if is_changed else None

    def _index_changes(self, checkout: Checkout, before: RepositoryBefore) -> dict[str, IndexChange]:
        old, new = (
            set(Git(git_dir, deadline=self._deadline).run("ls-files", "-sz").split(b"\0"))
            for git_dir in (Path(before.git_folder, "git"), checkout.git_dir or Path())
        )
        was, now = (index_entries(lines) for lines in (old - new, new - old))
        was = {name: entry for name, entry in was.items() if name not in before.intents}
        names = sorted(was.keys() | now.keys())
        return {
            name: IndexChange(was.get(name, ""), now.get(name, ""), before.staged.get(name)) for name in names
        }

    def _pack(self, checkout: Checkout, tips: list[str], stashes: list[str]) -> str:
        """Git would prune these objects sooner or later."""
        kept = {*checkout.refs.values(), *stashes}
        asked = "".join([*(f"{oid}\n" for oid in tips), *(f"^{oid}\n" for oid in kept)]).encode("ascii")
        with suppress(Refusal):  # The objects may still be there when they are needed.
            git = Git(checkout.git_dir or Path(), deadline=time.monotonic() + 5 * self._limits.seconds)
            pack = git.run("pack-objects", "-q", "--revs", "--stdout", input=asked)
            if int.from_bytes(pack[8:12]) and len(pack) <= self._limits.max_bytes:
                self._packs[digest := hashlib.sha256(pack).hexdigest()] = zlib.compress(pack, 0)
                return digest
        return ""


def with_digest(path: str, state: PathState, limits: CheckpointLimits) -> PathState:
    if state.kind == "link" or (
        state.kind == "file" and not (state.size and never_saved(path, state.size, limits))
    ):
        with suppress(OSError):
            if read := disk.read(path, limits.max_file_bytes):
                return state._replace(digest=read.sha256)
    return state


def index_entries(lines: Iterable[bytes]) -> dict[str, str]:
    """From the records of `ls-files -s`. A conflict's entry is its last stage, with that number."""
    split = (os.fsdecode(line).partition("\t") for line in sorted(lines) if line)
    return {name: entry.removesuffix(" 0") for entry, _, name in split}


def _indexed_sizes(found: RepositoryScan, names: list[str]) -> dict[str, int]:
    """The size that each file had, which tells whether its line endings were converted."""
    if not names:
        return {}
    printed = found.git.run(
        "ls-files", "--debug", "-z", "--", *(names if len(names) <= _MOST_ARGUMENTS else ())
    )
    sizes = {os.fsdecode(name): int(size) for name, size in _INDEXED_SIZE.findall(printed)}
    return {name: sizes.get(name, 0) for name in names if found.changed[name].mode[:2] in ("10", "12")}


def _paths_in(folder: str) -> Iterator[str]:
    count = 0
    for parent, folders, files in () if os.path.islink(folder) else os.walk(folder):
        folders[:] = [name for name in folders if name != ".git" and not places.is_cache(name)]
        if (count := count + len(folders) + len(files)) > MAX_FILES:
            return
        yield from (os.path.join(parent, name) for name in (*folders, *files))


def destroyed_work(changes: Changes, store: CheckpointStore, limits: CheckpointLimits) -> list[str]:
    """The files that lost most of their uncommitted lines, unless those went into git or another file."""
    afters = [each.after for each in changes.files.values() if each.after]
    kept = {
        *(each.digest for each in afters if each.digest),
        *(_identity(each) for each in afters if each.stamp),
    }
    by_root: dict[str | None, dict[str, FileChange]] = {}
    for path, change in list(changes.files.items())[:MAX_FILES]:
        before = change.before
        if not (change.is_owned and before and before.kind == "file" and not before.blob):
            continue
        is_kept = before.digest in kept or (before.stamp and _identity(before) in kept)
        is_scrap = places.is_temporary(path, changes.project) or path.endswith((".log", ".tmp"))
        if not is_kept and not is_scrap and (before.size or not before.stamp):
            by_root.setdefault(root_of(os.path.dirname(path)), {})[path] = change
    lost: list[str] = []
    for root, files in by_root.items():
        committed = _committed_versions(root, list(files)[:_MOST_COMPARED], limits) if root else {}
        for path, (before, after, _) in list(files.items())[:_MOST_COMPARED]:
            assert before is not None
            if not before.is_saved:
                lost += [path] if after is None else []
            elif _is_mostly_gone(store.content(before.digest), path, committed.get(path, {}), limits):
                lost.append(path)
    return lost


def _identity(state: PathState) -> str:
    """What a renamed file keeps: its size, its modification time and its inode."""
    size, modified, _, inode = state.stamp.split()
    return f"{size} {modified} {inode}"


def _committed_versions(root: str, paths: list[str], limits: CheckpointLimits) -> dict[str, dict[str, bytes]]:
    """Each file as HEAD, the newest stash and the branch that was left last have it."""
    revisions = ("HEAD", "stash", "stash^3", "@{-1}")
    names = {f"{rev}:{relative(path, root)}": (path, rev) for path in paths for rev in revisions}
    found: dict[str, dict[str, bytes]] = {}
    with suppress(*_FAILURES):
        git = Git(Path(root, ".git"), Path(root), deadline=time.monotonic() + limits.seconds / 2)
        for name, content in read_blobs(git, names, limits.max_file_bytes, limits.max_bytes):
            found.setdefault(names[name][0], {})[names[name][1]] = content
    return found


def _is_mostly_gone(before: bytes, path: str, committed: dict[str, bytes], limits: CheckpointLimits) -> bool:
    def lines(content: bytes) -> list[bytes]:
        return [line.strip() for line in content.splitlines()]

    old, base, new = lines(before), lines(committed.get("HEAD", b"")), None
    if any(lines(content) == old for content in committed.values()):
        return False
    with suppress(OSError):
        new = (read := disk.read(path, limits.max_file_bytes)) and lines(
            before if read.content is None else read.content
        )
    uncommitted = set(old).difference(base)
    return new is None or new == base or 2 * len(uncommitted.difference(new)) > len(uncommitted)
