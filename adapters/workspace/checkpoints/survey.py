"""Looks at what a tool call may destroy, and plans its checkpoint. It saves nothing itself."""

import os
import stat
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ....core.errors import Refusal
from .. import disk
from ..git.checkout import Checkout, find_root, read_checkout
from ..git.process import Git
from ..names import parents, readable
from ..sensitive import is_secret
from . import places
from .limits import CheckpointLimits
from .scan import MAX_FILES, RepositoryScan, git_folder_for, refs_of, scan

CREDENTIAL = "it looks like a credential"
TOO_MANY = "it has more files than a checkpoint takes"
SWITCHED_OFF = "checkpoints are switched off"

_SCAN_SHARE = 0.7
"""Of the time. The rest is kept for the files that the call names."""
_MAY_HOLD_A_KEY = (".pem", ".npmrc", ".yarnrc.yml")
_LARGEST_KEY = 20_000
_MOST_READ_AHEAD = 40
_SAVED_IN_GIT_DIR = ("hooks", "info", "config", "COMMIT_EDITMSG", "MERGE_MSG")
_MAX_COMMITS = 1000


class AtRisk(NamedTuple):
    """Something that git could not give back."""

    path: str
    size: int = 0
    is_folder: bool = False
    why_unsaved: str = ""
    """Empty if a checkpoint can save it."""


class CommitInfo(NamedTuple):
    oid: str
    author: str
    subject: str


class Survey:
    """Paths are absolute, and only their last part may be a link."""

    def __init__(self, directory: str, limits: CheckpointLimits) -> None:
        self.limits, self.started_ns = limits, time.time_ns()
        self.deadline = time.monotonic() + limits.seconds
        self._scan_deadline = self.deadline - (1 - _SCAN_SHARE) * limits.seconds
        self.project = project_of(directory)
        self.named: dict[str, None] = {}
        """The paths to save first, in order. One that does not exist is recorded as absent."""
        self.also_named: dict[str, None] = {}
        """Paths that the call changes without destroying them. They are saved next."""
        self.scans: dict[str, RepositoryScan] = {}
        self.unsaved: dict[str, str] = {}
        """Why saving a path has failed, once that has been tried. The key "" stands for every path."""
        self.problems: dict[str, str] = {}
        """Why a repository could not be read, by its root."""
        self._checkouts: dict[str, Checkout | None] = {}
        self._roots: dict[str, str | None] = {}
        self._outside_git: dict[str, set[str]] = {}
        self._bytes_left, self._sized = limits.max_bytes, set[str]()
        self._remove_scratch: Callable[[], object] = lambda: None

    def close(self) -> None:
        self._remove_scratch()

    def root_of(self, directory: str) -> str | None:
        if directory not in self._roots:
            self._roots[directory] = root_of(directory)
        return self._roots[directory]

    def checkout(self, root: str) -> Checkout | None:
        if root not in self._checkouts:
            self._checkouts[root] = None
            with self._noting_problems(root):
                self._checkouts[root] = read_checkout(Path(root), Path(root), self._scan_deadline)
        return self._checkouts[root]

    def cover(self, directory: str) -> RepositoryScan | None:
        """Add the repository around a directory to the checkpoint. None if there is none that can be read."""
        if (root := self.root_of(directory)) is None:
            return None
        if root not in self.scans and root not in self.problems and (checkout := self.checkout(root)):
            with self._noting_problems(root):
                try:
                    folder = git_folder_for(checkout, self._git_folders, self._scan_deadline)
                except OSError:  # Our own disk may be full, and the question still needs its facts.
                    folder = git_folder_for(checkout, self._scratch, self._scan_deadline)
                self.scans[root] = scan(folder, self._scan_deadline, refreshes=True)
        return self.scans.get(root)

    def is_committed(self, path: str) -> bool:
        """Whether git has this file as it is."""
        if (found := self.cover(os.path.dirname(path))) is None:
            return False
        return (name := relative(path, found.root)) not in found.changed and self._place(found, name) is None

    def name(self, path: str) -> None:
        """Save a file, or the files in a folder, as far as the budget allows."""
        if self.is_temporary(path) and _is_folder(path):
            return
        self.also_named[path] = None
        if _is_folder(path) and not places.is_cache(os.path.basename(path)):
            found = self.cover(path)
            if found is None or self._place(found, relative(path, found.root)) == "unlisted":
                self.also_named |= dict.fromkeys(self._walk(path, MAX_FILES // 5)[0])

    def is_temporary(self, path: str) -> bool:
        return places.is_temporary(path, self.project)

    def at_risk(self, path: str) -> list[AtRisk]:
        """What deleting or overwriting a path would destroy. It is saved before anything else."""
        if ".git" in (parts := path.split(os.sep)):
            inside = parts[parts.index(".git") + 1 :]
            if path.endswith(".lock") or not os.path.lexists(path) or self.is_temporary(path):
                return []
            if not inside or inside[0] not in _SAVED_IN_GIT_DIR:
                return [AtRisk(path, 0, _is_folder(path), "it is git's own data")]
        if self.is_temporary(path):
            self.name(path)
            return []
        if _is_folder(path):
            return self._in_folder(path)
        found = [
            each for name in (path, *filter(os.path.lexists, [f"{path}-wal"])) for each in self._file(name)
        ]
        if any(each.why_unsaved for each in found) and (self.is_committed(path) or self._is_built(path)):
            return []
        return found

    def uncommitted(self, path: str, *, tracked: bool, untracked: bool, ignored: bool) -> list[AtRisk]:
        """Those of the given kinds of files, at or below a path, that git could not give back."""
        directory = path if _is_folder(path) else os.path.dirname(path)
        if (root := self.root_of(directory)) is None:
            return []
        if (found := self.cover(directory)) is None:
            if not _is_folder(path):
                return self.at_risk(path)
            return [] if self.is_temporary(path) else [AtRisk(path, 0, True, self.problems[root])]
        prefix, risks = relative(path, root), list[AtRisk]()

        def within(names: Iterable[str]) -> Iterator[str]:
            return (
                absolute(root, name) for name in names if not prefix or f"{name}/".startswith(f"{prefix}/")
            )

        if untracked:
            risks += self._files(within(name for group in found.untracked for name in group))
            risks += [each for name in within(found.skipped) for each in self._anything(name)]
            risks += [each for name in within(found.nested) for each in self._repository(name)]
        if ignored:
            data = within(name for name in found.ignored if not places.is_build_output(name))
            risks += [each for name in data for each in self._anything(name)]
        if tracked:
            changed = list(within(name for name, change in found.changed.items() if change.code != "D."))
            risks += self._files(changed)
            # Its file is gone, so only the index has it.
            staged = (name for name in changed if found.changed[relative(name, root)].code in ("AD", "MD"))
            risks += [AtRisk(name, 0, False, self._why_unsaved(name, 0)) for name in staged]
        return [] if self.is_temporary(path) else risks

    def commits(self, root: str, include: Iterable[str], exclude: Iterable[str]) -> list[CommitInfo] | None:
        """The commits that only `include` reaches, newest first. None if git cannot tell."""
        if (checkout := self.checkout(root)) is None or checkout.git_dir is None:
            return None
        asked = os.fsencode(
            "".join([*(f"{each}\n" for each in include), *(f"^{each}\n" for each in exclude)])
        )
        shape = ("--format=%x00%H%x00%an <%ae>%x00%s%x00", f"--max-count={_MAX_COMMITS}")
        with suppress(Refusal, OSError):
            git = Git(checkout.git_dir, deadline=max(self.deadline, time.monotonic() + 0.1))
            fields = (
                git.run("rev-list", *shape, "--stdin", input=asked).decode("utf-8", "replace").split("\0")
            )
            return list(map(CommitInfo, fields[1::4], fields[2::4], fields[3::4]))
        return None

    def as_saved(self, risks: Iterable[AtRisk]) -> Iterator[AtRisk]:
        """The same risks, corrected by what saving has shown since they were found."""
        for risk in risks:
            why = self.unsaved.get(risk.path) or self.unsaved.get("")
            if risk.why_unsaved or not why:
                yield risk
            elif not (self.is_committed(risk.path) or self._is_built(risk.path)):
                yield risk._replace(why_unsaved=why)

    def why_no_checkpoint(self) -> str:
        return self.unsaved.get("", "") if self.limits.is_on else SWITCHED_OFF

    def _in_folder(self, path: str) -> list[AtRisk]:
        if places.is_cache(os.path.basename(path)) and not self._has_tracked_changes(path):
            return []
        if self.root_of(path) == path:
            return self._repository(path)
        if self._is_built(path):
            return []
        found = self.cover(path)
        if found is None or self._place(found, relative(path, found.root)) == "unlisted":
            return self._anything(path)
        self.named[path] = None
        return self.uncommitted(path, tracked=True, untracked=True, ignored=True)

    def _has_tracked_changes(self, folder: str) -> bool:
        found = self.scans.get(self.root_of(folder) or "")
        return found is not None and any(
            n.startswith(relative(folder, found.root) + "/") for n in found.changed
        )

    def _repository(self, root: str) -> list[AtRisk]:
        """A checkpoint holds no repository, so one is no loss only if its remotes have everything."""
        checkout = self.checkout(root)
        if checkout is None or self.cover(root) is None:
            return [AtRisk(root, 0, True, self.problems.get(root, "git cannot read it"))]
        risks = self.uncommitted(root, tracked=True, untracked=True, ignored=True)
        refs, git_dir = refs_of(checkout), os.path.join(root, ".git")
        # A linked work tree or a submodule keeps its branches elsewhere.
        is_whole = _is_folder(git_dir)
        kept = [
            oid
            for name, oid in checkout.refs.items()
            if name.startswith("refs/remotes/" if is_whole else "refs/")
        ]
        own = [*filter(None, [refs.head]), *([*refs.branches.values(), *refs.stashes] if is_whole else ())]
        if root == self.project and is_whole:
            risks.append(AtRisk(git_dir, 0, True, "it is git's own data"))
        elif own and self.commits(root, own, kept) != []:
            risks.append(AtRisk(git_dir, 0, True, "it has commits that were never pushed"))
        elif risks and is_whole:
            risks.append(AtRisk(git_dir, 0, True, "it is a repository with uncommitted work"))
        return risks

    def _anything(self, path: str) -> list[AtRisk]:
        """What is in a place that git has not listed."""
        if not _is_folder(path):
            return self._file(path)
        paths, repositories, is_whole = self._walk(path, MAX_FILES - len(self.named))
        if not is_whole:
            return [AtRisk(path, 0, True, TOO_MANY)]
        return [*self._files(paths), *(each for root in repositories for each in self._repository(root))]

    def _walk(self, top: str, most: int) -> tuple[list[str], list[str], bool]:
        """The folder and what is in it but caches, the repositories in it, and whether that is everything."""
        paths, repositories, ahead = [top], list[str](), [top]
        try:
            for folder in ahead:
                if folder != top and os.path.lexists(os.path.join(folder, ".git")):
                    repositories.append(folder)
                    continue
                with os.scandir(folder) as entries:
                    for entry in (each for each in entries if not places.is_cache(each.name)):
                        if len(paths) > most or time.monotonic() > self.deadline:
                            return paths, repositories, False
                        paths.append(entry.path)
                        ahead += [entry.path] if entry.is_dir(follow_symlinks=False) else []
        except OSError:
            return paths, repositories, False
        return sorted(paths), repositories, True

    def _files(self, paths: Iterable[str]) -> list[AtRisk]:
        risks: list[AtRisk] = []
        for count, path in enumerate(paths):
            if count > MAX_FILES:
                return [*risks, AtRisk(os.path.dirname(path), 0, True, TOO_MANY)]
            risks += self._file(path)
        return risks

    def _file(self, path: str) -> list[AtRisk]:
        try:
            about = disk.lstat(Path(path))
        except OSError:
            return [AtRisk(path, 0, False, "it cannot be read")]
        self.named[path] = None
        if about is None or not (
            stat.S_ISLNK(about.st_mode) or (stat.S_ISREG(about.st_mode) and about.st_size)
        ):
            return []
        why = (
            self.why_no_checkpoint()
            if stat.S_ISLNK(about.st_mode)
            else self._why_unsaved(path, about.st_size)
        )
        return [AtRisk(path, about.st_size, False, why)]

    def _why_unsaved(self, path: str, size: int) -> str:
        if why := never_saved(path, size, self.limits):
            return why
        # Saving reads every file, and so finds any other key before the call is let through.
        if path.endswith(_MAY_HOLD_A_KEY) or (size < _LARGEST_KEY and len(self._sized) < _MOST_READ_AHEAD):
            with suppress(OSError):
                if (read := disk.read(path, size)) and is_secret(path, read.content or b""):
                    return CREDENTIAL
        if path not in self._sized:
            self._sized.add(path)
            if (left := self._bytes_left - size) < 0:
                self.unsaved[path] = "it is past the size that one checkpoint takes"
            self._bytes_left = self._bytes_left if left < 0 else left
        return self.unsaved.get(path) or self.why_no_checkpoint()

    def _is_built(self, path: str) -> bool:
        if places.is_cache(os.path.basename(path)):
            return True
        if (found := self.cover(os.path.dirname(path))) is None:
            return False
        name = relative(path, found.root)
        ignored = {name, *parents(name)}.intersection(found.ignored)
        return any(places.is_build_output(each, name[len(each) + 1 :]) for each in ignored)

    def _place(self, found: RepositoryScan, name: str) -> str | None:
        """Whether a path is "untracked", or is somewhere that the scan has left "unlisted"."""
        if not {name, *parents(name)}.isdisjoint((*found.ignored, *found.skipped, *found.nested)):
            return "unlisted"
        if found.root not in self._outside_git:
            self._outside_git[found.root] = {each for group in found.untracked for each in group}
        return "untracked" if name in self._outside_git[found.root] else None

    @property
    def _git_folders(self) -> str:
        return self.limits.make_folder("git") if self.limits.folder and self.limits.is_on else self._scratch

    @cached_property
    def _scratch(self) -> str:
        import shutil
        import tempfile
        import weakref

        folder = tempfile.mkdtemp(prefix="pausemesh-")
        self._remove_scratch = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @contextmanager
    def _noting_problems(self, root: str) -> Generator[None]:
        try:
            yield
        except (Refusal, OSError, ValueError, LookupError) as error:
            is_slow = isinstance(error, Refusal) and error.code == "BUSY"
            self.problems[root] = "git took too long to read it" if is_slow else "git cannot read it"


def never_saved(path: str, size: int, limits: CheckpointLimits) -> str:
    """Why no checkpoint would hold a file, going by its name and size. Empty if one would."""
    if is_secret(path.replace(os.sep, "/")):
        return CREDENTIAL
    return "it is larger than the setting max_file_bytes" if size > limits.max_file_bytes else ""


def project_of(directory: str) -> str | None:
    """Its repository, or else the directory itself. The home directory and /tmp are no projects."""
    directory = os.path.realpath(directory)
    home = os.path.realpath(os.path.expanduser("~"))
    is_general = places.is_inside(home, directory) or directory in places.temporary_roots()
    return root_of(directory) or (None if is_general else directory)


def relative(path: str, root: str) -> str:
    return path[len(root) :].replace(os.sep, "/").lstrip("/")


def shown(path: str, project: str | None) -> str:
    """Relative to the project, if it is in there."""
    return readable((project and places.is_inside(path, project) and relative(path, project)) or path)


def absolute(root: str, name: str) -> str:
    return os.path.join(root, name.replace("/", os.sep))


def root_of(directory: str) -> str | None:
    with suppress(OSError, ValueError):
        return (root := find_root(Path(directory))) and str(root)
    return None


def _is_folder(path: str) -> bool:
    with suppress(OSError, ValueError):
        return disk.is_folder(os.lstat(path))
    return False
