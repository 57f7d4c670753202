"""Reads the state of one repository, within a deadline, without writing to it or running its programs.

Git runs in a GIT_DIR of ours that has a copy of the index. That folder is kept and used again until the index
or HEAD changes. So the scan after a call compares the files with the index as it was *before* the call, and
shows what the call changed whatever it did to the repository.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from .. import disk
from ..git.checkout import UNDER_WAY, Checkout, borrow
from ..git.process import Git, in_background
from .places import is_build_output, is_cache

MAX_FILES = 5000
"""The most files that one checkpoint looks at, apart from those that git finds unchanged."""

_MAX_IGNORED_FILES = 500
_READY = "ready.json"
_UNUSUAL = re.compile(rb"\0(?!H 1[02])(.) (\d+) \w+ \d\t([^\0]+)")
_FILES = re.compile(rb"\0. 100\d+ (\w+) 0\t([^\0]+)")


class TrackedChange(NamedTuple):
    code: str
    """As in `git status`: a letter or a dot for the index, and one for the file."""
    mode: str
    oid: str
    """With `mode`, its entry in the index."""


class RepositoryScan(NamedTuple):
    """Paths are relative to `root`, with forward slashes."""

    root: str
    git: Git
    changed: dict[str, TrackedChange]
    untracked: list[list[str]]
    """The files and folders within each untracked entry, beginning with the entry that has the fewest."""
    ignored: list[str]
    skipped: list[str]
    """Untracked folders that were not listed, because of the budget or an error."""
    nested: list[str]
    """Submodules and other repositories."""
    converted: list[str]
    """Unchanged files whose bytes are not git's, as with `autocrlf`."""


class Refs(NamedTuple):
    head: str | None
    branch: str | None
    is_under_way: bool
    """Whether a merge, a rebase or the like has begun."""
    branches: dict[str, str]
    stashes: dict[str, str]
    """Each stash's message by its commit, oldest first."""


def refs_of(checkout: Checkout) -> Refs:
    assert checkout.git_dir is not None
    assert checkout.common_dir is not None
    stashes: dict[str, str] = {}
    if newest := checkout.refs.get("refs/stash"):
        with suppress(OSError):
            for line in (checkout.common_dir / "logs/refs/stash").read_bytes().splitlines():
                ids, _, message = os.fsdecode(line).partition("\t")
                stashes[ids.split()[1]] = message
        stashes.setdefault(newest, "stash")
    branches = {name[11:]: oid for name, oid in checkout.refs.items() if name.startswith("refs/heads/")}
    is_under_way = any((checkout.git_dir / name).exists() for name in UNDER_WAY)
    return Refs(checkout.head, checkout.branch, is_under_way, branches, stashes)


def index_stamp(checkout: Checkout) -> str:
    with suppress(FileNotFoundError):
        return stamp_of(os.stat(os.path.join(checkout.git_dir or "", "index")))
    return ""


def stamp_of(about: os.stat_result) -> str:
    return f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns} {about.st_ino}"


def git_folder_for(checkout: Checkout, within: str, deadline: float) -> str:
    """Return a folder `within` that has a GIT_DIR for the repository as it is now."""
    state = [str(checkout.root), index_stamp(checkout), checkout.head, checkout.excludes, checkout.config]
    digests = (
        hashlib.sha256(json.dumps(each).encode("ascii")).hexdigest()[:16] for each in (state[0], state)
    )
    folder = os.path.join(within, "-".join(digests))
    with suppress(FileNotFoundError):
        os.utime(os.path.join(folder, _READY))
        os.utime(folder)  # Cleaning spares a folder that has just been used.
        return folder
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:  # Another hook is filling it, or was killed while it did.
        os.mkdir(folder := f"{folder}-{os.urandom(4).hex()}", 0o700)
    try:
        _fill(folder, checkout, deadline)
    except BaseException:  # Or each call that runs out of time would leave another copy of the index.
        disk.remove_tree(Path(folder))
        raise
    return folder


def _fill(folder: str, checkout: Checkout, deadline: float) -> None:
    with borrow(checkout, Path(folder)) as git:
        if checkout.head:
            (git.directory / "HEAD").write_bytes(f"{checkout.head}\n".encode())
        ready = _examine_index(git._replace(deadline=deadline), checkout)
    ready |= {"root": str(checkout.root), "config": git.config, "environment": git.environment}
    Path(folder, "part").write_text(json.dumps(ready), encoding="ascii")
    os.replace(os.path.join(folder, "part"), os.path.join(folder, _READY))


def _examine_index(git: Git, checkout: Checkout) -> dict[str, Any]:
    listed, root = b"\0" + git.run("ls-files", "-svz"), os.fsencode(checkout.root) + b"/"
    unusual: list[tuple[bytes, bytes, bytes]] = _UNUSUAL.findall(listed)
    # Git was told to overlook the changes in these files, but it would still write over them.
    hidden = {
        "--no-assume-unchanged": [path for tag, _, path in unusual if tag.islower()],
        "--no-skip-worktree": [
            path for tag, _, path in unusual if tag in b"Ss" and os.path.lexists(root + path)
        ],
    }
    for option, paths in hidden.items():
        if paths:
            git.run("update-index", option, "-z", "--stdin", input=b"\0".join(paths) + b"\0")
    converted: list[str] = []
    may_convert = checkout.autocrlf != "false" or b".gitattributes\0" in listed
    if may_convert and listed.count(b"\0") <= MAX_FILES:
        files: list[tuple[bytes, bytes]] = _FILES.findall(listed)
        asked = b"".join(oid + b"\n" for oid, _ in files)
        sizes = git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", input=asked).splitlines()
        for (_, path), size in zip(files, sizes, strict=True):
            with suppress(OSError):
                converted += [os.fsdecode(path)] if b"%d" % os.lstat(root + path).st_size != size else []
    return {
        "converted": converted,
        "submodules": [os.fsdecode(p) for _, mode, p in unusual if mode == b"160000"],
    }


def scan(folder: str, deadline: float, *, refreshes: bool) -> RepositoryScan:
    """Raises `Refusal` or `OSError` if git fails.

    With `refreshes`, git may update the times in our copy of the index, so that it need not read the same
    unchanged file again. After a call it must not, because the sizes in that copy are needed.
    """
    ready = json.loads(Path(folder, _READY).read_bytes())
    root: str = ready["root"]
    environment = ready["environment"] | {"GIT_OPTIONAL_LOCKS": str(int(refreshes))}
    git = Git(Path(folder, "git"), Path(root), ready["config"], environment, deadline)
    status = ("status", "--porcelain=v2", "-z", "-uno", "--no-renames", "--ignore-submodules=all")
    found = RepositoryScan(root, git, {}, [], [], [], [], ready["converted"])
    with in_background(lambda: git.run(*status)) as printed:
        others = _records(git.run("ls-files", "-z", "--others", "--directory"))
        _list_untracked(found, [name.rstrip("/") for name in others])
        for line in _records(printed()):
            if line[0] == "1":
                _, code, _, _, mode, _, _, oid, path = line.split(" ", 8)
                found.changed[path] = TrackedChange(code, mode, oid)
            elif line[0] == "u":
                found.changed[line.split(" ", 10)[10]] = TrackedChange("UU", "0", "0")
    # Git does not list a folder that stands where it tracks a file.
    missing = (path for path, change in islice(found.changed.items(), MAX_FILES) if change.code[1] in "DT")
    _list_untracked(found, [path for path in missing if f"{path}/" not in others and _is_folder(root, path)])
    found.nested.extend(path for path in ready["submodules"] if os.path.lexists(f"{root}/{path}/.git"))
    found.untracked.sort(key=len)
    return found


def _list_untracked(found: RepositoryScan, entries: list[str]) -> None:
    """Go down a level at a time. No folder takes more than half of the budget that is left on one level."""
    groups: dict[str, list[str]] = {}
    level, left = {entry: entry for entry in entries[:MAX_FILES]}, MAX_FILES
    found.skipped.extend(entries[MAX_FILES:])
    while level:
        ignored = _ignored_among(found.git, list(level))
        listings: list[tuple[list[str], str, str]] = []
        for path, top in level.items():
            if path in ignored or is_cache(path.rpartition("/")[2]):
                found.ignored.append(path)
            elif os.path.lexists(f"{found.root}/{path}/.git") and _is_folder(found.root, path):
                found.nested.append(path)
            else:
                groups.setdefault(top, []).append(path)
                left -= 1
                if _is_folder(found.root, path):
                    listings.append(([], path, top))
        level, listed = dict[str, str](), 0
        taken = dict.fromkeys(groups, 0)
        for names, path, _ in listings:
            listing = _names_in(f"{found.root}/{path}", left // 2) if listed < 4 * MAX_FILES else None
            names += listing or ()
            listed += left // 2 if listing is None else len(listing)
            found.skipped.extend([path] if listing is None else ())
        for names, path, top in sorted(listings, key=lambda each: len(groups[each[2]]) + len(each[0])):
            if names and (taken[top] + len(names) > left // 2 or len(level) + len(names) > left):
                found.skipped.append(path)
            else:
                taken[top] += len(names)
                level |= {f"{path}/{name}": top for name in names}
    found.untracked.extend(groups.values())


def ignored_data(found: RepositoryScan) -> list[str]:
    """The ignored files that are no build output, as far as a quick look finds them."""
    ahead, files = [path for path in found.ignored if not is_build_output(path)], list[str]()
    for path in islice(ahead, _MAX_IGNORED_FILES):
        inside = _is_folder(found.root, path) and _names_in(f"{found.root}/{path}", _MAX_IGNORED_FILES // 5)
        ahead += [
            f"{path}/{name}" for name in inside or () if not is_build_output("", name) and name != ".git"
        ]
        files += [] if inside else [path]
    return files


def _ignored_among(git: Git, paths: list[str]) -> set[str]:
    # `check-ignore` takes plain names, and fails if GIT_LITERAL_PATHSPECS is set.
    plain = git._replace(environment={**git.environment, "GIT_LITERAL_PATHSPECS": None})
    asked = os.fsencode("".join(f"./{path}\0" for path in paths))
    printed = plain.run("check-ignore", "--no-index", "-z", "--stdin", input=asked, ok=(0, 1))
    return {path[2:] for path in _records(printed)}


def _names_in(folder: str, most: int) -> list[str] | None:
    """None if it has more, or cannot be read."""
    with suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name for entry in islice(entries, max(most, 0) + 1)]
        return sorted(names) if len(names) <= most else None
    return None


def _is_folder(root: str, path: str) -> bool:
    with suppress(OSError):
        return disk.is_folder(os.lstat(f"{root}/{path}"))
    return False


def _records(printed: bytes) -> list[str]:
    return os.fsdecode(printed).split("\0")[:-1]
