"""The repository in a target: what it holds, and giving it the commits, index and branch of a snapshot.

Only commands that start no hook or filter run in its GIT_DIR.
"""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ....core.errors import Refusal
from ..git import objects
from ..git.process import Git
from ..manifest import Blob, IndexEntry, Repository
from .placing import install, is_folder, look, make_folder, obstacle, parents, sync, whole
from .survey import holds_work, listed
from .wanted import borrowing, fields, lay_out, lines, must_clone, named

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply")
_DURABLE = {"core.fsync": "all", "core.fsyncMethod": "fsync"}
_REMOTE_NAME = re.compile(r"\w[\w-]*", re.ASCII)
# Not `ext::` and the like, which would start a program at the person's next fetch.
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
    """What the target's objects lack."""

    packs: list[Path]
    shallow: set[str]


def find_clone(into: Path) -> Clone | None:
    directory = common = into / ".git"
    if (seen := look(directory)) is None:
        return None
    if stat.S_ISREG(seen.st_mode):
        directory = _followed(directory, "gitdir: ")
        # Anybody can write such a file. Only the repository's own word makes this its work tree.
        if not (directory / "gitdir").is_file() or _followed(directory / "gitdir") != into.resolve() / ".git":
            raise holds_work(into, "its .git leads to a repository of which it is no linked work tree")
        common = _followed(directory / "commondir")
    elif not is_folder(seen) or look(directory / "commondir"):
        raise holds_work(into, "its .git leads elsewhere")
    for folder in ("objects/pack", "refs/heads", "logs/refs/heads"):
        if link := obstacle(common, folder):
            raise holds_work(into, f".git/{link} is a symlink, where a folder would go")
    git = Git(directory, into, _DURABLE)
    try:
        refs = _text(git.run("for-each-ref", "--format=%(refname) %(objectname)"))
    except Refusal as refusal:
        raise holds_work(into, f"its .git cannot be read ({refusal.message})") from None
    return Clone(
        git,
        common,
        _text(git.run("symbolic-ref", "-q", "HEAD", ok=(0, 1))) or None,
        _text(git.run("rev-parse", "-q", "--verify", "HEAD", ok=(0, 1))) or None,
        {name: oid for name, _, oid in (each.partition(" ") for each in refs.split("\n") if each)},
        {key: value for key, _, value in (each.partition("\n") for each in fields(git.run("config", "-lz")))},
    )


def gather(
    git: Git, repository: Repository, clone: Clone | None, pack: Path | None
) -> tuple[Git, MissingObjects]:
    """Returns a git that sees every object of the snapshot, and a pack of those that the target lacks."""
    own = clone.common / "objects" if clone else None
    git = borrowing(git, own)
    staged = [each.oid for each in repository.index if each.mode != "160000"]
    needed = [*filter(None, [repository.commit]), *staged, *(() if clone else repository.bases)]
    had = {*clone.refs.values(), *filter(None, [clone.commit])} if clone else set[str]()
    revisions = lines([*needed, *(f"^{each}" for each in had)])
    shallow = set(clone.read("shallow").decode("ascii").split()) if clone else set[str]()
    _set_shallow(git, shallow)
    with suppress(Refusal):
        git.run("rev-list", "--objects", "--quiet", "--stdin", input=revisions)
        return git, MissingObjects([], set())

    cut = set[str](repository.shallow) - _present(git, repository.shallow)
    _set_shallow(git, shallow | cut)
    if pack:
        with pack.open("rb") as file:
            borrowing(git).run("index-pack", "--stdin", input=file)
    if any(each.intent_to_add for each in repository.index):
        # An intent names the empty blob, which nothing else need have brought along.
        git.run("hash-object", "-w", "--stdin")
    original = Path(repository.objects)
    lent = borrowing(git, own, original if original.is_absolute() and os.access(original, os.R_OK) else None)
    made = git.directory / "objects" / "pack" / "pack"
    try:
        names = _text(
            lent.run("pack-objects", "-q", "--revs", "--delta-base-offset", str(made), input=revisions)
        )
        git.run("rev-list", "--objects", "--quiet", "--stdin", input=revisions)
    except Refusal as refusal:
        if refusal.code == "INVALID_REQUEST" and repository.bases and "No space" not in refusal.message:
            raise must_clone(repository) from None
        raise
    # A pack counts once its index is there, so that comes last.
    packs = [Path(f"{made}-{name}.{kind}") for name in names.split() for kind in ("pack", "idx")]
    return git, MissingObjects(packs, shallow | _present(git, tuple(cut)) if cut else set())


def check_refs(into: Path, git: Git, repository: Repository, clone: Clone) -> None:
    for name in _UNDER_WAY:
        if look(clone.git.directory / name):
            raise holds_work(into, f"a merge, rebase or the like is under way ({name})")

    def would_lose(commit: str, prefix: str) -> bool:
        keeping = [oid for name, oid in clone.refs.items() if name.startswith(prefix)]
        revisions = [commit, *(f"^{each}" for each in (*keeping, repository.commit) if each)]
        return bool(git.run("rev-list", "-1", "--stdin", input=lines(revisions)))

    if clone.ref is None and clone.commit and would_lose(clone.commit, "refs/"):
        raise holds_work(into, "its detached HEAD has commits that no branch has")
    if (ref := ref_of(repository)) is None:
        return
    branch, tip = named(repository.branch or ""), clone.refs.get(ref)
    # A fresh clone's branch may have moved on with its remote. Those commits stay, on the remote's branch.
    if tip and tip != repository.commit and (not repository.commit or would_lose(tip, "refs/remotes/")):
        raise holds_work(into, f"its branch {branch} has other commits")
    if clashing := [name for name in clone.refs if name.startswith(f"{ref}/") or ref.startswith(f"{name}/")]:
        raise holds_work(into, f"{listed(clashing)} is in the way of the branch {branch}")
    if clone.ref != ref and f"branch {ref}" in _text(clone.git.run("worktree", "list", "--porcelain")).split(
        "\n"
    ):
        raise holds_work(into, f"the branch {branch} is checked out in another of its work trees")


def index_differs(into: Path, git: Git, clone: Clone, tree: list[IndexEntry], empty_tree: str) -> bool:
    """Whether the index must be replaced by that of `git`. Refuses if that would lose what is staged."""
    held = fields(clone.git.run("ls-files", "--stage", "-v", "-z"))
    if held == fields(git.run("ls-files", "--stage", "-v", "-z")):
        # That listing shows an intent to add as it shows an empty file.
        added = ("diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", empty_tree)
        if clone.git.run(*added) == git.run(*added):
            return False
    if staged := {each[2:] for each in held} ^ {f"{each.mode} {each.oid} 0\t{each.path}" for each in tree}:
        paths = {each.partition("\t")[2] for each in staged}
        raise holds_work(into, f"changes are staged in {listed(paths)}")
    return True


def ref_of(repository: Repository) -> str | None:
    return repository.branch and f"refs/heads/{repository.branch}"


def left_locks(into: Path, clone: Clone, repository: Repository, *, crashed: bool) -> list[Path]:
    """Git's lock files that a killed restore left. Any other means that git is at work there."""
    ref = ref_of(repository)
    locks = [clone.git.directory / "index.lock", clone.git.directory / "HEAD.lock"]
    left = [each for each in (*locks, *([clone.common / f"{ref}.lock"] if ref else [])) if look(each)]
    ours = (b"", os.fsencode(repository.commit or ""), os.fsencode(f"ref: {ref}"))
    for each in left:
        if not crashed or each.read_bytes().strip() not in ours:
            raise Refusal(
                "BUSY",
                f"Git is at work in {named(str(into))}. Try again when it has ended, "
                f"or remove {named(str(each))} if it crashed.",
            )
    return left


def create(into: Path, staging: Path, repository: Repository, supply: MissingObjects) -> Clone:
    """It appears whole, with every object but no commit checked out: a clean clone like any other."""
    directory = staging / "git"
    lay_out(directory, repository.object_format)
    git = Git(directory)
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
    add_objects(directory, supply)
    if remotes and repository.bases:
        # Without these, the next snapshot of this copy would take all of history for unpushed.
        marks = (
            f"update refs/remotes/{remotes[0].name}/restored-{oid[:12]} {oid}" for oid in {*repository.bases}
        )
        git.run("update-ref", "--stdin", input=lines(marks))
    for path in (*directory.rglob("*"), directory):
        sync(path)
    directory.rename(into / ".git")
    sync(into)
    return Clone(Git(into / ".git", into, _DURABLE), into / ".git", "refs/heads/unborn", None, {}, settings)


def add_objects(common: Path, supply: MissingObjects) -> None:
    if supply.shallow:
        install(common / "shallow", [lines(sorted(supply.shallow))])
    for each in supply.packs:
        (common / "objects" / "pack").mkdir(exist_ok=True)
        if not (path := common / "objects" / "pack" / each.name).exists():
            install(path, whole(each).chunks())


def lacking_lfs(clone: Clone | None, repository: Repository) -> list[Blob]:
    return [
        each
        for each in repository.lfs
        if not (
            clone and (seen := look(clone.common / "lfs" / objects.place(each))) and seen.st_size == each.size
        )
    ]


def add_lfs(clone: Clone, content: Blob, file: Path) -> None:
    path = f"lfs/{objects.place(content)}"
    make_folder(clone.common, path.rpartition("/")[0])
    install(clone.common / path, whole(file).chunks())
    for each in (*parents(path), ""):
        sync(clone.common / each)


def set_index(into: Path, git: Git, clone: Clone, before: os.stat_result | None) -> None:
    # With the files' times in it, git need not read them all again. This GIT_DIR knows no filter.
    refresh = ("update-index", "-q", "--unmerged", "--ignore-missing", "--ignore-submodules", "--refresh")
    replace(git, work_tree=into).run(*refresh, ok=(0, 1, 128))
    index, lock = clone.git.directory / "index", clone.git.directory / "index.lock"
    staged = ("ls-files", "--stage", "-z")
    lock.touch(exist_ok=False)
    try:
        now = look(index)
        # An editor's `git status` rewrites the index too, so a new file need not mean new work.
        if (
            now
            and not (before and os.path.samestat(before, now))
            and clone.git.run(*staged) != git.run(*staged)
        ):
            against = ("diff-index", "--cached", "--name-only", clone.commit) if clone.commit else staged
            if clone.git.run(*against):
                raise changed_meanwhile("the index")
        install(index, whole(git.directory / "index").chunks())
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
    # Git syncs no folder, and before 2.36 no ref.
    loose = clone.common / (ref or "HEAD")
    above = [each for each in loose.parents if each.is_relative_to(clone.common)]
    for each in (loose, *above, clone.git.directory / "HEAD", clone.git.directory):
        if each.exists():
            sync(each)


def changed_meanwhile(what: str) -> Refusal:
    return Refusal(
        "BUSY",
        f"Something changed {named(what)} while the restore ran, and it was not overwritten. "
        "Put that change aside, and repeat the restore.",
    )


def _text(output: bytes) -> str:
    return os.fsdecode(output).strip("\r\n")


def _followed(file: Path, prefix: str = "") -> Path:
    return (file.parent / _text(file.read_bytes()).removeprefix(prefix)).resolve()


def _set_shallow(git: Git, commits: set[str]) -> None:
    if commits:
        (git.directory / "shallow").write_bytes(lines(sorted(commits)))


def _present(git: Git, oids: tuple[str, ...]) -> set[str]:
    answers = _text(git.run("cat-file", "--batch-check", input=lines(oids))).split("\n") if oids else []
    return {each.split()[0] for each in answers if not each.endswith(" missing")}
