"""Finds a directory's repository, and lets a temporary GIT_DIR read its index, ignore rules and objects.

A repository's config and hooks can make git start any program. So git is run in a temporary GIT_DIR that has
only the few settings that affect what counts as changed.
"""

import os
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ....core.errors import Refusal
from ..names import home, readable
from ..sensitive import is_secret
from .process import Git, in_background, new_git_dir

_USER_VARIABLES = ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
_COPIED_SETTINGS = ("core.filemode", "core.symlinks", "core.ignorecase", "core.precomposeunicode")
_FALSE = ("false", "no", "off", "0", "")
UNDER_WAY = {
    "rebase-merge": "A rebase",
    "rebase-apply": "A rebase",
    "MERGE_HEAD": "A merge",
    "CHERRY_PICK_HEAD": "A cherry-pick",
    "REVERT_HEAD": "A revert",
    "BISECT_LOG": "A bisection",
}


class Checkout(NamedTuple):
    """A plain directory has no `git_dir`, and is read as if it were an empty repository."""

    root: Path
    prefix: str = ""
    git_dir: Path | None = None
    common_dir: Path | None = None
    config: Mapping[str, str] = {}
    refs: Mapping[str, str] = {}
    branch: str | None = None
    excludes: tuple[str, ...] = ()

    @property
    def head(self) -> str | None:
        return self.refs.get("HEAD")

    @property
    def object_format(self) -> Literal["sha1", "sha256"]:
        return "sha256" if self.config.get("extensions.objectformat") == "sha256" else "sha1"

    @property
    def autocrlf(self) -> Literal["true", "false", "input"]:
        value = self.config.get("core.autocrlf", "false").lower()
        return "input" if value == "input" else "false" if value in _FALSE else "true"

    @property
    def filemode(self) -> bool:
        return os.name != "nt" and self.config.get("core.filemode", "true").lower() not in _FALSE

    @property
    def objects(self) -> Path | None:
        return self.common_dir and self.common_dir / "objects"

    @property
    def pathspec(self) -> tuple[str, ...]:
        return ("--", f"{self.prefix}/") if self.prefix else ()


def locate(directory: Path) -> Checkout:
    """A directory that its repository ignores counts as a plain one."""
    if (root := find_root(directory)) is None:
        return Checkout(directory)
    found = read_checkout(root, directory)
    return Checkout(directory) if found.prefix and _is_ignored(found) else found


def find_root(directory: Path) -> Path | None:
    """Stops below the home directory, so that keeping dotfiles in git does not affect every folder."""
    ceiling = home()
    for root in (directory, *directory.parents):
        if root == ceiling:
            break
        if (root / ".git").is_file() or (root / ".git" / "HEAD").is_file():
            return root
    return None


@contextmanager
def borrow(checkout: Checkout, within: Path | None = None) -> Generator[Git]:
    """Yield a git that reads the checkout from a temporary GIT_DIR, made `within` a scratch folder."""
    config = {key: checkout.config[key] for key in _COPIED_SETTINGS if key in checkout.config}
    config |= {"core.autocrlf": checkout.autocrlf, "core.longpaths": "true"}
    with nullcontext(within) if within else _scratch() as folder:
        git = new_git_dir(folder / "git", checkout.object_format)
        (git.directory / "info/exclude").write_bytes(os.fsencode("\n".join(checkout.excludes)))
        if checkout.git_dir and checkout.common_dir:
            for index in (checkout.git_dir / "index", *checkout.git_dir.glob("sharedindex.*")):
                with suppress(FileNotFoundError):
                    _copy_index(index, git.directory / index.name)
            if commits := _read(checkout.common_dir / "shallow"):
                (git.directory / "shallow").write_bytes(commits)
            if attributes := _read(_user_file(checkout.config, "attributes")):
                config["core.attributesFile"] = str(git.directory / "attributes")
                (git.directory / "attributes").write_bytes(attributes)
            if attributes := _read(checkout.common_dir / "info/attributes"):
                (git.directory / "info/attributes").write_bytes(attributes)
        yield git._replace(work_tree=checkout.root, config=config).borrowing(checkout.objects)


def _scratch() -> AbstractContextManager[Path]:
    from ..locks import scratch  # The hook brings a folder of its own, and has no time for this import.

    return scratch()


def is_registered(checkout: Checkout) -> bool:
    """Whether the repository, which may be elsewhere, lists this directory as one of its work trees."""
    if checkout.git_dir is None:
        return True
    linked = checkout.git_dir / _read_line(checkout.git_dir / "gitdir")
    configured = checkout.git_dir / checkout.config.get("core.worktree", "..")
    return checkout.root in (linked.resolve().parent, configured.resolve())


def shallow(checkout: Checkout) -> list[str]:
    return _read_line(checkout.common_dir / "shallow").split() if checkout.common_dir else []


def _git_dir(root: Path) -> Path:
    entry = root / ".git"
    if entry.is_file():
        target = root / _read_line(entry).removeprefix("gitdir: ")
        if not (target / "HEAD").is_file():
            raise Refusal(
                "INVALID_REQUEST",
                f"{readable(str(entry))} names a repository that is gone. Run `git worktree repair`.",
            )
        return target.resolve()
    return entry.resolve()


def read_checkout(root: Path, directory: Path, deadline: float | None = None) -> Checkout:
    """The only place where a capture runs git in the real repository, and only to print config and refs."""
    git = Git(git_dir := _git_dir(root), deadline=deadline)
    as_user = git._replace(environment={name: os.environ.get(name) for name in _USER_VARIABLES})
    with in_background(lambda: git.run("show-ref", "--head", ok=(0, 1))) as shown:
        settings = (each.partition("\n") for each in os.fsdecode(as_user.run("config", "-lz")).split("\0"))
    config = {key: value if valued else "true" for key, valued, value in settings}
    listed = os.fsdecode(shown())
    refs = {name: oid for oid, _, name in (line.partition(" ") for line in listed.split("\n")) if name}
    head = _read_line(git_dir / "HEAD").removeprefix("ref: ")
    if config.get("extensions.refstorage", "files") != "files":
        head = os.fsdecode(git.run("symbolic-ref", "-q", "HEAD", ok=(0, 1))).rstrip("\n")
    common_dir = (git_dir / _read_line(git_dir / "commondir")).resolve()
    patterns = b"\n".join(_read(each) for each in (_user_file(config, "ignore"), common_dir / "info/exclude"))
    lines = (line.removesuffix("\r") for line in os.fsdecode(patterns).split("\n"))
    return Checkout(
        root,
        "/".join(directory.relative_to(root).parts),
        git_dir,
        common_dir,
        config,
        refs,
        head.removeprefix("refs/heads/") if head.startswith("refs/heads/") else None,
        tuple(line for line in lines if line and line[0] != "#" and "\0" not in line),
    )


def _is_ignored(checkout: Checkout) -> bool:
    with borrow(checkout) as git:
        # `check-ignore` takes plain names, and fails if GIT_LITERAL_PATHSPECS is set.
        plain = git._replace(environment={**git.environment, "GIT_LITERAL_PATHSPECS": None})
        name = os.fsencode(f"./{checkout.prefix}\0")
        return bool(plain.run("check-ignore", "-z", "--stdin", input=name, ok=(0, 1)))


def _copy_index(index: Path, to: Path) -> None:
    """Keeps its modification time, which git uses to spot files that changed just as it was written."""
    import shutil  # Slow to load, and most hooks find the copy already made.

    with index.open("rb") as source, to.open("wb") as copy:
        written = os.fstat(source.fileno()).st_mtime_ns
        shutil.copyfileobj(source, copy)
    os.utime(to, ns=(written, written))


def _user_file(config: Mapping[str, str], name: Literal["ignore", "attributes"]) -> Path:
    if named := config.get("core.excludesfile" if name == "ignore" else "core.attributesfile"):
        return Path(os.path.expanduser(named))  # noqa: PTH111 - Path raises for an unknown user
    return Path(os.environ.get("XDG_CONFIG_HOME") or home() / ".config", "git", name)


def _read_line(path: Path) -> str:
    return os.fsdecode(_read(path)).rstrip("\r\n")


def _read(path: Path) -> bytes:
    """A missing file reads as empty, as in git. So does a credential that a setting points to."""
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""
    return b"" if is_secret(path.name, content) else content
