"""Compares two states of a workspace, each given as a manifest, and shows the differences as patches."""

import difflib
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...core.errors import Refusal
from ...core.workspaces import Changed
from . import sensitive
from .git import objects
from .git.process import Git, new_git_dir
from .locks import scratch
from .manifest import Blob, IndexEntry, Manifest, ManifestFile, ObjectId, Repository
from .names import list_some, readable

_MAX_COMMITS = 50
_MAX_PATCHES = 200
_MAX_PATCH_CHARACTERS = 512 * 1024
MAX_TEXT_BYTES = 256 * 1024
_MAX_LINES = 10_000
_TOO_LARGE = "It is over 256 KiB or 10,000 lines."


class _NoPatch(Exception):
    """Its message tells a person why a file's change cannot be shown."""


class Version(NamedTuple):
    """What is at a path. A skipped file has an empty mode, and its fingerprint as its `oid`."""

    mode: str
    oid: str
    blob: Blob | None = None


class Pair(NamedTuple):
    path: str
    before: Version | None
    after: Version | None


@dataclass(frozen=True, slots=True)
class Comparison:
    pairs: list[Pair]
    notes: list[str]

    def versions_to_patch(self) -> list[Version]:
        return [side for pair in self.pairs[:_MAX_PATCHES] for side in (pair.before, pair.after) if side]

    def blobs_to_patch(self) -> set[str]:
        blobs = (each.blob for each in self.versions_to_patch() if each.blob)
        return {blob.sha256 for blob in blobs if blob.size <= MAX_TEXT_BYTES}


def compare(before: Manifest, after: Manifest, packs: Iterable[Path]) -> Comparison:
    notes = _branch_and_commit_notes(before, after)
    # A restored copy is expected to lack the files that the snapshot skipped.
    is_copy = (before.workspace, before.inode) != (after.workspace, after.inode)
    old, new = _versions(before), _versions(after)
    old_tree = new_tree = _by_path(before, before.committed) | _by_path(after, after.committed)
    if before.commit != after.commit:
        try:
            with _git_with_objects((before, after), packs) as git:
                old_tree = _by_path(before, objects.tree(git, before.commit, before.prefix))
                new_tree = _by_path(after, objects.tree(git, after.commit, after.prefix))
        except Refusal:
            notes.append(
                "The commits are not on this machine, so files that only they change are not listed."
            )
            old_tree, new_tree = _by_path(before, before.committed), _by_path(after, after.committed)
            old_tree, new_tree = new_tree | old_tree, old_tree | new_tree
    pairs: list[Pair] = []
    for path in sorted({*old, *new, *old_tree, *new_tree}):
        was, now = old.get(path, old_tree.get(path)), new.get(path, new_tree.get(path))
        as_restored = is_copy and was is not None and not was.mode and now == old_tree.get(path)
        if not as_restored and not _same(was, now):
            pairs.append(Pair(path, was, now))
    if before.commit == after.commit:
        old_index, new_index = _staged(before), _staged(after)
        differing = {path for path in {*old_index, *new_index} if old_index.get(path) != new_index.get(path)}
        if differing := differing - {pair.path for pair in pairs}:
            notes.append(f"What is staged has changed: {list_some(differing)}.")
    return Comparison(pairs, notes)


def uncommitted(manifest: Manifest) -> Comparison:
    comparison = compare(replace(manifest, files=(), deleted=(), skipped=()), manifest, ())
    if (repository := manifest.repository) is None:
        return comparison
    if repository.commit != repository.head:
        comparison.notes.append("This includes the changes of the commits that the snapshot leaves out.")
    versions = _versions(manifest)
    staged = _by_path(manifest, filter(_is_staged_content, repository.index))
    if unseen := {path for path, version in staged.items() if not _same(version, versions.get(path))}:
        comparison.notes.append(f"Staged with other content than is shown here: {list_some(unseen)}.")
    return comparison


class UnpushedWork(NamedTuple):
    before: Manifest
    """The workspace as a remote has it."""
    notes: list[str]
    touched: dict[str, bool]
    """The paths that the commits themselves change, each with whether it is still there at the end."""

    def without_patch(self, comparison: Comparison) -> list[Changed]:
        """The files that the commits change and that no patch shows. Pushing still publishes them."""
        return [
            Changed(readable(path), "modified", None, "These commits change it, but it ends as it was.")
            if self.touched[path]
            else Changed(
                readable(path),
                "deleted",
                None,
                "These commits add it and then delete it. A push still publishes it.",
            )
            for path in sorted(self.touched.keys() - {pair.path for pair in comparison.pairs})
        ]


def unpushed(manifest: Manifest, packs: Sequence[Path]) -> UnpushedWork:
    """Describe the commits that `git log --not --remotes` listed at the capture. Raises if one is missing."""
    repository = manifest.repository
    assert repository is not None
    assert repository.commit is not None
    with _git_with_objects([manifest], packs) as git:
        # With no remote, the whole history is unpushed, so only the last commit is shown.
        most = () if repository.bases else ("--max-count=1",)
        asked = objects.revisions([repository.commit], repository.bases)
        printed = git.run("log", *most, "--format=%H %P%x09%s", "-z", "--stdin", input=asked)
        commits = [line.partition("\t") for line in objects.records(printed)]
        # After a merge, the latest pushed commit already has what the merge brought in.
        bases = commits[0][0].split()[1:2]
        if repository.bases:
            bases = git.run("merge-base", "--independent", *repository.bases).decode().split()
        shown = (
            [oids.split()[0] for oids, _, _ in commits]
            if repository.bases
            else [" ".join([repository.commit, *bases])]
        )
        # For a merge, `-c` lists only the files that differ from every parent.
        options = ("--stdin", "-r", "-c", "-z", "--root", "--no-renames", "--name-only", "--no-commit-id")
        listed = git.run("diff-tree", *options, input=objects.lines(shown))
        kept = _by_path(manifest, objects.tree(git, repository.commit, manifest.prefix))
    paths = (
        each.removeprefix(manifest.prefix)
        for each in objects.records(listed)
        if each.startswith(manifest.prefix)
    )
    notes = [f"{oids[:10]} {readable(subject)}" for oids, _, subject in commits[:_MAX_COMMITS]]
    if len(commits) > _MAX_COMMITS:
        notes.append(f"And {len(commits) - _MAX_COMMITS:,} earlier commits.")
    if bases and not repository.bases:
        notes.append("No remote has any commit of this repository, so only the last is shown.")
    if len(bases) > 1:
        notes.append("They merge several pushed branches, so a patch may include changes from those.")
    base = next(map(ObjectId, bases), None)
    before = replace(as_committed(manifest), repository=replace(repository, commit=base))
    return UnpushedWork(before, notes, {path: path in kept for path in paths})


def as_committed(manifest: Manifest) -> Manifest:
    """Return the same workspace with nothing uncommitted."""
    return replace(manifest, files=(), deleted=(), skipped=(), committed=())


def changes(comparison: Comparison, texts: Mapping[str, bytes] | None) -> list[Changed]:
    """Includes patches if `texts` is given. It has file contents, by SHA-256 or by git's id."""
    found: list[Changed] = []
    room = _MAX_PATCH_CHARACTERS
    for number, pair in enumerate(comparison.pairs):
        patch = why_not = None
        try:
            if texts is not None and (number >= _MAX_PATCHES or room <= 0):
                raise _NoPatch("The files before it use up the space for patches.")
            patch = None if texts is None else _patch(pair, texts)
        except _NoPatch as error:
            why_not = str(error)
        room -= len(patch or "")
        change = "added" if pair.before is None else "deleted" if pair.after is None else "modified"
        found.append(Changed(readable(pair.path), change, patch, why_not))
    return found


def texts_from_git(
    comparison: Comparison, sides: Sequence[Manifest], packs: Iterable[Path], known: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Read the committed versions that patches need and that are not `known` yet."""
    wanted = {each.oid for each in comparison.versions_to_patch() if each.mode and not each.blob}
    if not (wanted := wanted - known.keys()):
        return {}
    with _git_with_objects(sides, packs) as git:
        sizes = objects.sizes(git, wanted)
        return dict(objects.contents(git, {k: v for k, v in sizes.items() if v <= MAX_TEXT_BYTES}))


def _patch(pair: Pair, texts: Mapping[str, bytes]) -> str:
    contents: list[bytes | None] = []
    for side in (pair.before, pair.after):
        content = side and texts.get(side.blob.sha256 if side.blob else side.oid)
        if side and not side.mode:
            raise _NoPatch("It was left out of the snapshot.")
        if side and content is None:
            raise _NoPatch(_TOO_LARGE if side.blob else "It is too large, or not on this machine.")
        if content is not None and sensitive.is_secret(pair.path, content):
            raise _NoPatch("It looks like a credential.")
        # If git would convert the line endings, they are not part of the change.
        if side and content and b"\r\n" in content:
            plain = content.replace(b"\r\n", b"\n")
            if objects.blob_id(plain, "sha1" if len(side.oid) == 40 else "sha256") == side.oid:
                content = plain
        contents.append(content)
    modes = (pair.before.mode if pair.before else "", pair.after.mode if pair.after else "")
    return _unified_diff(readable(pair.path), contents[0], contents[1], modes)


def _unified_diff(path: str, before: bytes | None, after: bytes | None, modes: tuple[str, str]) -> str:
    """None means that the file does not exist. Raises `_NoPatch`."""
    old, new = _lines(before or b""), _lines(after or b"")
    name = path.replace("\n", "\\n").replace("\r", "\\r")
    names = ("/dev/null" if before is None else f"a/{name}", "/dev/null" if after is None else f"b/{name}")
    parts = [f"old mode {modes[0]}\nnew mode {modes[1]}\n"] if all(modes) and modes[0] != modes[1] else []
    if before is None and modes[1] != "100644":
        parts.append(f"new file mode {modes[1]}\n")
    for line in difflib.unified_diff(old, new, *names):
        parts.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    if not parts:
        raise _NoPatch("Only its line endings differ." if old else "It is empty.")
    return "".join(parts)


def _lines(content: bytes) -> list[str]:
    if b"\0" in content:
        raise _NoPatch("It is binary.")
    if len(content) > MAX_TEXT_BYTES or content.count(b"\n") > _MAX_LINES:
        raise _NoPatch(_TOO_LARGE)
    try:
        *whole, last = content.decode("utf-8").split("\n")
    except UnicodeDecodeError:
        raise _NoPatch("It is not UTF-8 text.") from None
    return [*(f"{line}\n" for line in whole), *filter(None, [last])]


def _same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.mode and other.mode and one.mode != other.mode:
        return False
    names = [{each.oid, *([each.blob.sha256] if each.blob else [])} for each in (one, other)]
    return bool(names[0] & names[1])


def _branch_and_commit_notes(before: Manifest, after: Manifest) -> list[str]:
    was, now = before.repository, after.repository
    if was is None or now is None:
        return [] if was is now else [f"It is {'now' if now else 'no longer'} a git repository."]
    notes: list[str] = []
    if was.branch != now.branch:
        notes.append(f"The branch was {_branch(was)}, and is now {_branch(now)}.")
    if now.head not in (was.head, was.commit):
        notes.append(f"The commit was {(was.head or 'none')[:12]}, and is now {(now.head or 'none')[:12]}.")
    return notes


def _branch(repository: Repository) -> str:
    return readable(repository.branch) if repository.branch else "a detached HEAD"


def _versions(manifest: Manifest) -> dict[str, Version | None]:
    found: dict[str, Version | None] = dict.fromkeys(manifest.deleted)
    found |= {each.path: Version(_mode(each), each.oid, each.blob) for each in manifest.files}
    found |= {each.path: Version("", each.fingerprint) for each in manifest.skipped}
    return {path.removeprefix(manifest.prefix): version for path, version in found.items()}


def _mode(file: ManifestFile) -> str:
    return "120000" if file.symlink else "100755" if file.mode & 0o100 else "100644"


def _by_path(manifest: Manifest, records: Iterable[IndexEntry]) -> dict[str, Version]:
    return {each.path.removeprefix(manifest.prefix): Version(each.mode, each.oid) for each in records}


def _is_staged_content(entry: IndexEntry) -> bool:
    return not (entry.intent_to_add or entry.stage or entry.assume_unchanged or entry.skip_worktree)


def _staged(manifest: Manifest) -> dict[str, list[IndexEntry]]:
    if (repository := manifest.repository) is None:
        return {}
    found: dict[str, list[IndexEntry]] = {
        path.removeprefix(manifest.prefix): [] for path in repository.removed
    }
    for record in repository.index:
        found.setdefault(record.path.removeprefix(manifest.prefix), []).append(record)
    return found


@contextmanager
def _git_with_objects(manifests: Sequence[Manifest], packs: Iterable[Path]) -> Generator[Git]:
    """Yield a temporary git that has the packs, and the original repositories' objects if they are here."""
    repositories = [each.repository for each in manifests if each.repository]
    folders = {Path(each.objects) for each in repositories}
    with scratch() as folder:
        git = new_git_dir(folder / "git", repositories[0].object_format if repositories else "sha1")
        git = git.borrowing(*(each for each in folders if each.is_absolute() and each.is_dir()))
        for pack in packs:
            objects.add_pack(git, pack)
        yield git
