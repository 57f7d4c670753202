"""Inspects a target's repository, and gives it the commits, index and branch of a snapshot.

Only commands that start no hook or filter run in its GIT_DIR.
"""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import Refusal
from .. import disk
from ..disk import Span
from ..git import objects
from ..git.checkout import UNDER_WAY
from ..git.objects import lines, records
from ..git.process import Git, new_git_dir
from ..manifest import GITLINK, Blob, IndexEntry, Repository
from ..names import list_some, parents, printable
from .survey import has_other_work
from .wanted import needs_clone

_DURABLE = {"core.fsync": "all", "core.fsyncMethod": "fsync"}
_REMOTE_NAME = re.compile(r"\w[\w-]*", re.ASCII)
# This excludes `ext::` and similar URLs, which would start a program at the next fetch.
_PLAIN_URL = re.compile(r"((https?|ssh|git|file)://(?!-)|/|\w[\w.@-]*:(?![:-]|//))[^\x00-\x1f]*")


@dataclass(frozen=True, slots=True)
class Clone:
    git: Git
    common: Path
    """The GIT_DIR that linked work trees share."""
    ref: str | None
    commit: str | None
    refs: Mapping[str, str]
    config: Mapping[str, str]

    def read(self, name: str) -> bytes:
        return (self.common / name).read_bytes() if (self.common / name).is_file() else b""


@dataclass(frozen=True, slots=True)
class MissingObjects:
    """The packs and the shallow commits that the target needs."""

    packs: list[Path]
    shallow: set[str]


def find_clone(into: Path) -> Clone | None:
    directory = common = into / ".git"
    if (seen := disk.lstat(directory)) is None:
        return None
    if stat.S_ISREG(seen.st_mode):
        directory = _follow(directory, "gitdir: ")
        # Anyone can write such a file, so the repository must list this as its work tree too.
        if not (directory / "gitdir").is_file() or _follow(directory / "gitdir") != into.resolve() / ".git":
            raise has_other_work(into, "its .git leads to a repository of which it is no linked work tree")
        common = _follow(directory / "commondir")
    elif not disk.is_folder(seen) or disk.lstat(directory / "commondir"):
        raise has_other_work(into, "its .git leads elsewhere")
    for folder in ("objects/pack", "refs/heads", "logs/refs/heads"):
        if link := disk.find_obstacle(common, folder):
            raise has_other_work(into, f".git/{link} is a symlink, where a folder would go")
    git = Git(directory, into, _DURABLE)
    try:
        refs = _text(git.run("for-each-ref", "--format=%(refname) %(objectname)"))
    except Refusal as refusal:
        raise has_other_work(into, f"its .git cannot be read ({refusal.message})") from None
    settings = (each.partition("\n") for each in records(git.run("config", "-lz")))
    return Clone(
        git,
        common,
        _text(git.run("symbolic-ref", "-q", "HEAD", ok=(0, 1))) or None,
        _text(git.run("rev-parse", "-q", "--verify", "HEAD", ok=(0, 1))) or None,
        {name: oid for name, _, oid in (each.partition(" ") for each in refs.split("\n") if each)},
        {key: value for key, _, value in settings},
    )


def gather_objects(
    git: Git, repository: Repository, clone: Clone | None, pack: Path | None
) -> tuple[Git, MissingObjects]:
    """Return a git that sees every object of the snapshot, and a pack of those that the target lacks."""
    own = clone.common / "objects" if clone else None
    git = git.borrowing(own)
    staged = [each.oid for each in repository.index if each.mode != GITLINK]
    needed = [*filter(None, [repository.commit]), *staged, *(() if clone else repository.bases)]
    had = {*clone.refs.values(), *filter(None, [clone.commit])} if clone else set[str]()
    revisions = objects.revisions(needed, had)
    shallow = set(clone.read("shallow").decode("ascii").split()) if clone else set[str]()
    _set_shallow(git, shallow)
    with suppress(Refusal):
        git.run("rev-list", "--objects", "--quiet", "--stdin", input=revisions)
        return git, MissingObjects([], set())

    cut = set[str](repository.shallow) - objects.sizes(git, repository.shallow).keys()
    _set_shallow(git, shallow | cut)
    if pack:
        objects.add_pack(git.borrowing(), pack)
    if any(each.intent_to_add for each in repository.index):
        # An intent to add refers to the empty blob, which may not be in any pack.
        git.run("hash-object", "-w", "--stdin")
    original = Path(repository.objects)
    with_original = git.borrowing(
        own, original if original.is_absolute() and os.access(original, os.R_OK) else None
    )
    made = git.directory / "objects" / "pack" / "pack"
    try:
        names = _text(
            with_original.run(
                "pack-objects", "-q", "--revs", "--delta-base-offset", str(made), input=revisions
            )
        )
        git.run("rev-list", "--objects", "--quiet", "--stdin", input=revisions)
    except Refusal as refusal:
        if refusal.code == "INVALID_REQUEST" and repository.bases and "No space" not in refusal.message:
            raise needs_clone(repository) from None
        raise
    # Git uses a pack as soon as its `.idx` exists, so that file is installed last.
    packs = [Path(f"{made}-{name}.{kind}") for name in names.split() for kind in ("pack", "idx")]
    return git, MissingObjects(packs, shallow | objects.sizes(git, cut).keys() if cut else set())


def check_refs(into: Path, git: Git, repository: Repository, clone: Clone) -> None:
    for name in UNDER_WAY:
        if disk.lstat(clone.git.directory / name):
            raise has_other_work(into, f"a merge, rebase or the like is under way ({name})")

    def would_lose(commit: str, prefix: str) -> bool:
        keeping = [oid for name, oid in clone.refs.items() if name.startswith(prefix)]
        revisions = objects.revisions([commit], filter(None, (*keeping, repository.commit)))
        return bool(git.run("rev-list", "-1", "--stdin", input=revisions))

    if clone.ref is None and clone.commit and would_lose(clone.commit, "refs/"):
        raise has_other_work(into, "its detached HEAD has commits that no branch has")
    if (ref := ref_of(repository)) is None:
        return
    branch, tip = printable(repository.branch or ""), clone.refs.get(ref)
    # A fresh clone's branch may have moved on with its remote. Those commits stay, on the remote's branch.
    if tip and tip != repository.commit and (not repository.commit or would_lose(tip, "refs/remotes/")):
        raise has_other_work(into, f"its branch {branch} has other commits")
    if clashing := [name for name in clone.refs if name.startswith(f"{ref}/") or ref.startswith(f"{name}/")]:
        raise has_other_work(
            into, f"{list_some(clashing, show=printable)} is in the way of the branch {branch}"
        )
    work_trees = _text(clone.git.run("worktree", "list", "--porcelain")) if clone.ref != ref else ""
    if f"branch {ref}" in work_trees.split("\n"):
        raise has_other_work(into, f"the branch {branch} is checked out in another of its work trees")


def index_differs(into: Path, git: Git, clone: Clone, tree: list[IndexEntry], empty_tree: str) -> bool:
    """Whether the target's index differs from the one built in `git`. Refuses if it has staged changes."""
    current = records(clone.git.run("ls-files", "--stage", "-v", "-z"))
    if current == records(git.run("ls-files", "--stage", "-v", "-z")):
        # That listing cannot tell an intent to add from an empty file.
        added = ("diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", empty_tree)
        if clone.git.run(*added) == git.run(*added):
            return False
    if staged := {each[2:] for each in current} ^ {f"{each.mode} {each.oid} 0\t{each.path}" for each in tree}:
        paths = {each.partition("\t")[2] for each in staged}
        raise has_other_work(into, f"changes are staged in {list_some(paths, show=printable)}")
    return True


def ref_of(repository: Repository) -> str | None:
    return repository.branch and f"refs/heads/{repository.branch}"


def stale_locks(into: Path, clone: Clone, repository: Repository, *, crashed: bool) -> list[Path]:
    """Return git's lock files that a killed restore left. Any other lock means that git is running."""
    ref = ref_of(repository)
    locks = [clone.git.directory / "index.lock", clone.git.directory / "HEAD.lock"]
    left = [each for each in (*locks, *([clone.common / f"{ref}.lock"] if ref else [])) if disk.lstat(each)]
    ours = (b"", os.fsencode(repository.commit or ""), os.fsencode(f"ref: {ref}"))
    for each in left:
        if not crashed or each.read_bytes().strip() not in ours:
            raise Refusal(
                "BUSY",
                f"Git is running in {printable(str(into))}. Try again when it has ended, "
                f"or remove {printable(str(each))} if it crashed.",
            )
    return left


def create(into: Path, staging: Path, repository: Repository, missing: MissingObjects) -> Clone:
    """Create `.git` atomically, with every object but nothing checked out, so that it is a clean clone."""
    directory = staging / "git"
    git = new_git_dir(directory, repository.object_format)
    settings = {"core.filemode": str(repository.filemode and os.name != "nt").lower()}
    if repository.autocrlf != "false":
        settings["core.autocrlf"] = repository.autocrlf
    remotes = [each for each in repository.remotes if _REMOTE_NAME.fullmatch(each.name)]
    for each in remotes:
        if _PLAIN_URL.fullmatch(each.url):
            settings[f"remote.{each.name}.url"] = each.url
            settings[f"remote.{each.name}.fetch"] = f"+refs/heads/*:refs/remotes/{each.name}/*"
    for key, value in settings.items():
        git.run("config", "--", key, value)
    add_objects(directory, missing)
    if remotes and repository.bases:
        # Without these refs, the next snapshot of this copy would treat all of history as unpushed.
        marks = (
            f"update refs/remotes/{remotes[0].name}/restored-{oid[:12]} {oid}" for oid in {*repository.bases}
        )
        git.run("update-ref", "--stdin", input=lines(marks))
    for path in (*directory.rglob("*"), directory):
        disk.sync(path)
    directory.rename(into / ".git")
    disk.sync(into)
    return Clone(Git(into / ".git", into, _DURABLE), into / ".git", "refs/heads/unborn", None, {}, settings)


def add_objects(common: Path, missing: MissingObjects) -> None:
    if missing.shallow:
        disk.write_atomically(common / "shallow", [lines(sorted(missing.shallow))])
    for each in missing.packs:
        (common / "objects" / "pack").mkdir(exist_ok=True)
        if not (path := common / "objects" / "pack" / each.name).exists():
            disk.write_atomically(path, Span.of_file(each).chunks())


def missing_lfs(clone: Clone | None, repository: Repository) -> list[Blob]:
    def is_there(content: Blob) -> bool:
        found = clone and disk.lstat(clone.common / "lfs" / objects.lfs_path(content))
        return found is not None and found.st_size == content.size

    return [each for each in repository.lfs if not is_there(each)]


def add_lfs(clone: Clone, content: Blob, file: Path) -> None:
    path = f"lfs/{objects.lfs_path(content)}"
    disk.make_folder(clone.common, path.rpartition("/")[0])
    disk.write_atomically(clone.common / path, Span.of_file(file).chunks())
    for each in (*parents(path), ""):
        disk.sync(clone.common / each)


def set_index(into: Path, git: Git, clone: Clone, before: os.stat_result | None) -> None:
    # Refreshing saves git from reading every file again. This GIT_DIR has no filters to run.
    refresh = ("update-index", "-q", "--unmerged", "--ignore-missing", "--ignore-submodules", "--refresh")
    git._replace(work_tree=into).run(*refresh, ok=(0, 1, 128))
    index, lock = clone.git.directory / "index", clone.git.directory / "index.lock"
    staged = ("ls-files", "--stage", "-z")
    lock.touch(exist_ok=False)
    try:
        now = disk.lstat(index)
        # An editor's `git status` rewrites the index too, so a new file need not mean new work.
        is_rewritten = now and not (before and os.path.samestat(before, now))
        if is_rewritten and clone.git.run(*staged) != git.run(*staged):
            against = ("diff-index", "--cached", "--name-only", clone.commit) if clone.commit else staged
            if clone.git.run(*against):
                raise changed_meanwhile("the index")
        disk.write_atomically(index, Span.of_file(git.directory / "index").chunks())
    finally:
        lock.unlink()


def set_head(clone: Clone, repository: Repository) -> None:
    ref, commit, why = ref_of(repository), repository.commit, ("-m", "pausemesh restore")
    if ref is None:
        if commit and (clone.ref, clone.commit) != (None, commit):
            clone.git.run("update-ref", *why, "--no-deref", "HEAD", commit)
    else:
        if commit and clone.refs.get(ref) != commit:
            clone.git.run("update-ref", *why, "--no-deref", ref, commit, clone.refs.get(ref, ""))
        if clone.ref != ref:
            clone.git.run("symbolic-ref", *why, "HEAD", ref)
    # Git does not sync folders, and before 2.36 it does not sync refs either.
    loose = clone.common / (ref or "HEAD")
    above = [each for each in loose.parents if each.is_relative_to(clone.common)]
    for each in (loose, *above, clone.git.directory / "HEAD", clone.git.directory):
        if each.exists():
            disk.sync(each)


def changed_meanwhile(what: str) -> Refusal:
    return Refusal(
        "BUSY",
        f"Something changed {printable(what)} while the restore ran, and it was not overwritten. "
        "Put that change aside, and repeat the restore.",
    )


def _text(output: bytes) -> str:
    return os.fsdecode(output).strip("\r\n")


def _follow(file: Path, prefix: str = "") -> Path:
    return (file.parent / _text(file.read_bytes()).removeprefix(prefix)).resolve()


def _set_shallow(git: Git, commits: set[str]) -> None:
    if commits:
        (git.directory / "shallow").write_bytes(lines(sorted(commits)))
