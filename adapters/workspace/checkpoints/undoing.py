"""Puts back what one call changed. `plan` only looks, and `carry_out` does what the person has then seen.

Nothing is removed or overwritten unless the undo's own checkpoint has it, and that checkpoint is on disk
before the first change. Each file is replaced in one step. So an undo that is killed has lost nothing, and
repeating it skips what is already back.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....core.errors import Refusal
from .. import disk
from ..git.checkout import Checkout, read_checkout
from ..git.process import Git
from . import places
from .changes import index_entries, with_digest
from .limits import CheckpointLimits
from .records import Changes, Checkpoint, FileChange, IndexChange, PathState, RepositoryChange, state_of
from .saving import RealFolders, read_blobs
from .scan import refs_of
from .storage import CheckpointStore
from .survey import absolute, never_saved, relative, root_of

CHANGED_AGAIN = "it has changed again since"
MOVED_HERE = "it may have been moved here from a place that was not saved"
NOT_CERTAIN = "it may have been made after the call"
FORCE_HELPS = (CHANGED_AGAIN, MOVED_HERE, NOT_CERTAIN)

UNSAVED_NOW = "what is there now could not be saved"
_PART = ".pausemesh-undo"
_ANY_SIZE = 2**62


class FileStep(NamedTuple):
    path: str
    now: PathState | None
    wanted: PathState | None
    content: bytes = b""


class GitSteps(NamedTuple):
    checkout: Checkout
    entries: dict[str, tuple[str, bytes | None]]
    """For each path, the index entry to put back, and its content if that was staged."""
    branches: dict[str, str]
    stashes: dict[str, str]
    pack: bytes


class UndoPlan(NamedTuple):
    files: list[FileStep]
    git: dict[str, GitSteps]
    left: dict[str, str]
    """Why each of the other changes is left alone, by a path or a phrase."""


def obstacles(changes: Changes) -> list[str]:
    """Why the call can be undone only into a folder, as phrases that follow "It"."""
    found = [move for each in changes.repositories.values() for move in each.moves]
    for root in {root_of(os.path.dirname(path)) for path in changes.files} | changes.repositories.keys():
        with suppress(Refusal, OSError):
            if root and refs_of(read_checkout(Path(root), Path(root))).is_under_way:
                found.append("is in a repository where a merge or a rebase is under way")
    return list(dict.fromkeys(found))


def plan(
    changes: Changes, store: CheckpointStore, limits: CheckpointLimits, *, force: bool, doubts: dict[str, str]
) -> UndoPlan:
    """Raises `Damaged`. `doubts` has further reasons for leaving a path alone, which `force` overrides."""
    contents, folders = earlier_contents(changes, store), RealFolders()
    restored = {each.before.digest for each in changes.files.values() if each.before and each.before.is_saved}
    restored |= {hashlib.sha256(content).hexdigest() for content in contents.values()}
    steps, left = dict[str, FileStep](), dict[str, str]()
    for path, change in sorted(changes.files.items()):
        before, after, is_owned = change
        now = (about := folders.lstat(path)) and with_digest(path, state_of(about), limits)
        # A folder of tracked files has no state of its own, and comes back with them.
        is_their_folder = now and now.kind == "folder" and before is None and not now.is_same_as(after)
        if is_their_folder or _is_back(now, before, contents.get(path)):
            continue
        why = ""
        if not is_owned:
            why = "another call changed it at the same time"
        elif before and before.kind != "folder" and path not in contents:
            why = "its earlier content was not saved"
        elif now and now.kind != "folder" and not now.digest:
            why = f"{UNSAVED_NOW}: {never_saved(path, now.size, limits) or 'it cannot be read'}"
        elif not force and not _is_as_left(now, change):
            why = CHANGED_AGAIN
        elif not force and now and now.kind != "folder":
            is_older = now.modified_ns < changes.started_ns and now.digest not in restored
            why = doubts.get(path) or (MOVED_HERE if is_older and before is None else "")
        if why:
            left[path] = why
        else:
            steps[path] = FileStep(path, now, before, contents.get(path, b""))
    # A database and its write-ahead log make sense only together.
    for path in [path for path in steps if f"{path}-wal" in left or path.removesuffix("-wal") in left]:
        left[steps.pop(path).path] = left.get(f"{path}-wal") or left[path.removesuffix("-wal")]
    for path in [path for path in steps if _has_other_log(path, changes)]:
        left[steps.pop(path).path] = "a program has the database open, or has left a newer -wal file"
    git = {root: _git_steps(root, each, store, force, left) for root, each in changes.repositories.items()}
    return UndoPlan(list(steps.values()), {root: each for root, each in git.items() if each}, left)


def _is_as_left(now: PathState | None, change: FileChange) -> bool:
    """An undo that was killed may have removed a link, and not yet have put the file in its place."""
    before, after, _ = change
    return (
        now.is_same_as(after) if now else after is None or (before is not None and before.kind != after.kind)
    )


def _has_other_log(path: str, changes: Changes) -> bool:
    with suppress(OSError):
        about = os.lstat(log := f"{path}-wal")
        return log not in changes.files and about.st_size > 0 and about.st_mtime_ns > changes.started_ns
    return False


def _is_back(now: PathState | None, before: PathState | None, content: bytes | None) -> bool:
    if now is None or before is None or now.kind != before.kind:
        return now is before
    if content is None:
        return before.is_same_as(now)
    is_same_mode = now.mode == before.mode if before.is_saved else not (now.mode ^ before.mode) & 0o100
    return is_same_mode and now.digest == hashlib.sha256(content).hexdigest()


def earlier_contents(changes: Changes, store: CheckpointStore, *, from_git: bool = True) -> dict[str, bytes]:
    """The exact bytes that each changed file had, where those are known. Raises `Damaged`."""
    found: dict[str, bytes] = {}
    in_git: dict[str | None, dict[str, PathState]] = {}
    for path, (before, _, _) in changes.files.items():
        if before and before.is_saved:
            found[path] = store.content(before.digest)
        elif before and before.blob and from_git:
            in_git.setdefault(root_of(os.path.dirname(path)), {})[path] = before
    for root, files in in_git.items():
        with suppress(Refusal, OSError):
            oids = {state.blob for state in files.values()}
            git = root and Git(Path(root, ".git"), Path(root))  # In a linked work tree, `.git` is a file.
            blobs = dict(read_blobs(git, oids, _ANY_SIZE, _ANY_SIZE)) if git else {}
            for path, state in files.items():
                if (blob := blobs.get(state.blob)) is not None:
                    # Git may have converted its line endings. The size that the file had tells which it was.
                    candidates = (blob, blob.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
                    if fitting := [each for each in candidates if len(each) % 2**32 == state.size]:
                        found[path] = fitting[0]
    return found


def _git_steps(
    root: str, change: RepositoryChange, store: CheckpointStore, force: bool, left: dict[str, str]
) -> GitSteps | None:
    pack = store.content(change.pack) if change.pack else b""
    try:
        checkout = read_checkout(Path(root), Path(root))
        entries = index_entries(_real_git(checkout).run("ls-files", "-sz").split(b"\0"))
    except (Refusal, OSError):
        left[root] = "git cannot read it"
        return None
    refs, index = refs_of(checkout), dict[str, tuple[str, bytes | None]]()
    for name, entry in change.entries.items():
        if (now := entries.get(name, "")) != entry.before:
            if why := _why_not_staged(entry, now, refs.head != change.head, force):
                left[f"the staged {name}"] = why
            else:
                index[name] = entry.before, store.content(entry.digest) if entry.digest else None
    branches = {name: oid for name, oid in change.branches.items() if name not in refs.branches}
    for name, oid in change.branches.items():
        if refs.branches.get(name, oid) != oid:
            left[f"the branch {name}"] = f"there is another of that name. Its commit was {oid}"
    stashes = {oid: message for oid, message in change.stashes.items() if oid not in refs.stashes}
    return GitSteps(checkout, index, branches, stashes, pack) if index or branches or stashes else None


def _why_not_staged(change: IndexChange, now: str, has_moved: bool, force: bool) -> str:
    if has_moved:
        return "HEAD has moved since"
    if change.digest == "" or change.before.count(" ") > 1 or now.count(" ") > 1:
        return "its earlier content was not saved"
    return "" if force or now == change.after else CHANGED_AGAIN


def carry_out(plan: UndoPlan, saved: Checkpoint) -> dict[str, str]:
    """Return why any step was not taken. `saved` is the undo's own checkpoint, which is already on disk."""
    left: dict[str, str] = {}
    is_in_the_way = {
        step.path: step.now and (not step.wanted or step.wanted.kind != step.now.kind) for step in plan.files
    }
    for step in reversed(plan.files):
        if is_in_the_way[step.path] and (why := _attempt(_remove, step, saved)):
            left[step.path] = why
    for step in plan.files:
        if step.wanted and step.path not in left:
            current = step._replace(now=None) if is_in_the_way[step.path] else step
            left |= {step.path: why} if (why := _attempt(_restore, current, saved)) else {}
    for root, steps in plan.git.items():
        staged = saved.repositories[root].staged if root in saved.repositories else None
        left |= dict(_restore_in_git(steps, staged))
    # A folder that the call made stays for as long as anything is in it.
    made = {step.path for step in plan.files if step.now and step.now.kind == "folder" and not step.wanted}
    return {path: why for path, why in left.items() if path not in made}


def _attempt(act: Callable[[FileStep], None], step: FileStep, saved: Checkpoint) -> str:
    """Look once more, just before the change. Return why it was not made, if so."""
    try:
        folders = RealFolders()
        if not folders.is_real(os.path.dirname(step.path)):
            return "a folder above it is now a link"
        now = (about := folders.lstat(step.path)) and state_of(about)
        if now and now.kind != "folder":
            kept = saved.files.get(step.path)
            if not (kept and kept.is_saved):
                return UNSAVED_NOW
            if not (kept.stamp == now.stamp and kept.is_same_as(step.now)):
                return CHANGED_AGAIN
        elif now and not step.now:
            return CHANGED_AGAIN
        act(step)
    except OSError as error:
        return f"it could not be changed: {error.strerror}"
    return ""


def _remove(step: FileStep) -> None:
    path = Path(step.path)
    if step.now and step.now.kind == "folder":
        path.rmdir()
    else:
        disk.delete(path)


def _restore(step: FileStep) -> None:
    assert step.wanted is not None
    write(Path(step.path), step.wanted, step.content)


def write(path: Path, state: PathState, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(_PART)
    if state.kind == "folder":
        path.mkdir(exist_ok=True)
        path.chmod(state.mode | 0o700)
        return
    if state.kind == "link":
        disk.delete(part)
        os.symlink(os.fsdecode(content), part)
    else:
        # Git keeps only whether a file is executable, so for one of its files the umask decides the rest.
        mode = state.mode if state.is_saved else None
        disk.write_part(part, [content], mode=mode, executable=bool(state.mode & 0o100))
    try:
        disk.retry_if_read_only(part.replace, path)
    finally:
        disk.delete(part)
    disk.sync(path.parent)


def _restore_in_git(steps: GitSteps, staged_now: dict[str, str] | None) -> Iterator[tuple[str, str]]:
    """Yields what was not put back, and why. `staged_now` is from the undo's own checkpoint."""
    git, no_object = _real_git(steps.checkout), "0" * (64 if steps.checkout.object_format == "sha256" else 40)
    index = {
        name: each
        for name, each in steps.entries.items()
        if staged_now is not None and staged_now.get(name) != ""
    }
    yield from ((f"the staged {name}", UNSAVED_NOW) for name in steps.entries if name not in index)
    commands: dict[str, list[tuple[tuple[str, ...], bytes]]] = {}
    unpack = [(("unpack-objects", "-q"), steps.pack)] if steps.pack else []
    if index:
        write_blob = ("hash-object", "-w", "--no-filters", "--stdin")
        # Removals come first, since a file may have to make way for a folder of the same name.
        entries = sorted((entry or f"0 {no_object}", name) for name, (entry, _) in index.items())
        commands["the index"] = [
            *((write_blob, content) for _, content in index.values() if content is not None),
            (("update-index", "-z", "--index-info"), os.fsencode("".join(f"{e}\t{n}\0" for e, n in entries))),
        ]
    for name, oid in steps.branches.items():
        create = ("update-ref", "-m", "pausemesh undo", f"refs/heads/{name}", oid, "")
        commands[f"the branch {name}"] = [*unpack, (create, b"")]
    for oid, message in steps.stashes.items():
        store = ("update-ref", "--create-reflog", "-m", message or "stash", "refs/stash", oid)
        commands[f"the stash {oid[:12]}"] = [*unpack, (store, b"")]
    for what, its_commands in commands.items():
        try:
            for arguments, input in its_commands:
                git.run(*arguments, input=input)
        except Refusal as refusal:
            yield what, refusal.message


def _real_git(checkout: Checkout) -> Git:
    """Writing the index can start a filter, for a file that has just changed. So each is switched off."""
    filters = {key.rpartition(".")[0] for key in checkout.config if key.startswith("filter.")}
    off = {f"{name}.{key}": "" for name in filters for key in ("clean", "process", "required")}
    return Git(checkout.git_dir or Path(), checkout.root, {"core.fsync": "all", **off})


def saved_files(changes: Changes, store: CheckpointStore) -> dict[str, tuple[PathState, bytes]]:
    """What to write into a folder, by its path in there. Raises `Damaged`."""
    has_moved = any(each.moves for each in changes.repositories.values())
    found: dict[str, tuple[PathState, bytes]] = {}

    def place(path: str) -> str:
        if changes.project and places.is_inside(path, changes.project):
            return relative(path, changes.project)
        return "outside/" + path.replace(":", "").replace(os.sep, "/").lstrip("/")

    for path, content in earlier_contents(changes, store, from_git=not has_moved).items():
        found[place(path)] = changes.files[path].before or PathState("file"), content
    for root, repository in changes.repositories.items():
        for name, entry in repository.entries.items():
            path = place(absolute(root, name))
            if entry.digest and (content := store.content(entry.digest)) != found.get(path, (None, None))[1]:
                found[f"{path}.staged"] = PathState("file"), content
        if repository.pack:
            tips = [f"{oid} refs/heads/{name}\n" for name, oid in repository.branches.items()]
            tips += [f"{oid} refs/heads/stash-{oid[:12]}\n" for oid in repository.stashes]
            start = "# v2 git bundle\n" if tips[0][40] == " " else "# v3 git bundle\n@object-format=sha256\n"
            bundle = os.fsencode("".join([start, *tips, "\n"])) + store.content(repository.pack)
            found[place(os.path.join(root, "deleted-commits.bundle"))] = PathState("file"), bundle
    return found
