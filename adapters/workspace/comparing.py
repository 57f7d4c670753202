"""What differs between two states of a workspace, each given as a manifest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...core.errors import Refusal
from ...core.workspaces import Changed
from . import patches, sensitive
from .git import objects
from .git.process import Git, throwaway
from .manifest import Blob, IndexEntry, Manifest, ManifestFile, ObjectId, Repository, readable

_NAMED = 10
_COMMITS = 50
_PATCHES = 200
_PATCH_CHARACTERS = 512 * 1024


class Version(NamedTuple):
    """What is at a path. A skipped file has no mode, and its fingerprint for an `oid`."""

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

    def blobs(self) -> set[str]:
        """Those that patches need."""
        sides = (side for pair in self.pairs[:_PATCHES] for side in (pair.before, pair.after))
        blobs = (side.blob for side in sides if side and side.blob)
        return {blob.sha256 for blob in blobs if blob.size <= patches.MAX_TEXT_BYTES}


def commit_of(manifest: Manifest) -> str | None:
    return manifest.repository and manifest.repository.commit


def at_commit(manifest: Manifest) -> Manifest:
    """The same workspace with nothing uncommitted."""
    return replace(manifest, files=(), deleted=(), skipped=())


def compare(before: Manifest, after: Manifest, packs: Iterable[Path], *, copy: bool = False) -> Comparison:
    """A `copy` was restored from `before`, so it is expected to lack what that skipped."""
    notes = _moves(before, after)
    old, new = _versions(before), _versions(after)
    old_tree = new_tree = _by_path(before, before.committed) | _by_path(after, after.committed)
    if commit_of(before) != commit_of(after):
        try:
            with throwaway(objects=_folders(before, after), object_format=_format(before, after)) as git:
                _unpack(git, packs)
                old_tree, new_tree = _tree(git, before), _tree(git, after)
        except Refusal:
            notes.append(
                "The commits are not on this machine, so files that only they change are not listed."
            )
            old_tree, new_tree = _by_path(before, before.committed), _by_path(after, after.committed)
            old_tree, new_tree = new_tree | old_tree, old_tree | new_tree
    pairs: list[Pair] = []
    for path in sorted({*old, *new, *old_tree, *new_tree}):
        was, now = old.get(path, old_tree.get(path)), new.get(path, new_tree.get(path))
        as_restored = copy and was is not None and not was.mode and now == old_tree.get(path)
        if not as_restored and not _same(was, now):
            pairs.append(Pair(path, was, now))
    if commit_of(before) == commit_of(after):
        old_index, new_index = _staged(before), _staged(after)
        differing = {path for path in {*old_index, *new_index} if old_index.get(path) != new_index.get(path)}
        if differing := differing - {pair.path for pair in pairs}:
            notes.append(f"What is staged has changed: {_some(differing)}.")
    return Comparison(pairs, notes)


def about_pointers(paths: set[str]) -> list[str]:
    note = f"Only a Git LFS pointer is in place of the content of {_some(paths)}. Run `git lfs pull`."
    return [note] if paths else []


def uncommitted(manifest: Manifest) -> Comparison:
    comparison = compare(at_commit(manifest), manifest, ())
    if (repository := manifest.repository) is None:
        return comparison
    if repository.commit != repository.head:
        comparison.notes.append("This includes the changes of the commits that the snapshot leaves out.")
    versions = _versions(manifest)
    staged = (each for each in repository.index if not (each.intent_to_add or each.stage))
    unseen = {
        path
        for path, version in _by_path(manifest, (each for each in staged if not _is_flag(each))).items()
        if not _same(version, versions.get(path))
    }
    if unseen:
        comparison.notes.append(f"Staged with other content than is shown here: {_some(unseen)}.")
    return comparison


def unpushed(manifest: Manifest, packs: Sequence[Path]) -> tuple[Manifest, list[str]]:
    """The workspace before its unpushed commits, and a line for each. Raises if git lacks one of them."""
    repository = manifest.repository
    assert repository is not None
    assert repository.commit is not None
    with throwaway(objects=_folders(manifest), object_format=repository.object_format) as git:
        _unpack(git, packs)
        # With no remote that is the whole history, of which only the last commit is taken for the change.
        most = () if repository.bases else ("--max-count=1",)
        asked = objects.lines([repository.commit, *(f"^{oid}" for oid in repository.bases)])
        printed = git.run(
            "log", "--first-parent", *most, "--format=%H %P%x09%s", "-z", "--stdin", input=asked
        )
    commits = [line.partition("\t") for line in objects.records(printed)]
    notes = [f"{oids[:10]} {readable(subject)}" for oids, _, subject in commits[:_COMMITS]]
    if len(commits) > _COMMITS:
        notes.append(f"And {len(commits) - _COMMITS:,} earlier commits.")
    base = next(map(ObjectId, commits[-1][0].split()[1:]), None)
    if base and not repository.bases:
        notes.append("No remote has any commit of this repository, so only the last is shown.")
    return replace(as_committed(manifest), repository=replace(repository, commit=base)), notes


def as_committed(manifest: Manifest) -> Manifest:
    return replace(at_commit(manifest), committed=())


def changes(comparison: Comparison, texts: Mapping[str, bytes] | None) -> list[Changed]:
    """With patches if there are `texts`: contents by their SHA-256 or their name in git."""
    found: list[Changed] = []
    room = _PATCH_CHARACTERS
    for number, pair in enumerate(comparison.pairs):
        patch = why_not = None
        try:
            if texts is not None and (number >= _PATCHES or room <= 0):
                raise patches.NoPatch("The files before it fill what one comparison holds.")
            patch = None if texts is None else _patch(pair, texts)
        except patches.NoPatch as error:
            why_not = str(error)
        room -= len(patch or "")
        change = "added" if pair.before is None else "deleted" if pair.after is None else "modified"
        found.append(Changed(readable(pair.path), change, patch, why_not))
    return found


def texts_from_git(
    comparison: Comparison,
    sides: tuple[Manifest, Manifest],
    packs: Iterable[Path],
    known: Mapping[str, bytes],
) -> dict[str, bytes]:
    versions = (side for pair in comparison.pairs[:_PATCHES] for side in (pair.before, pair.after))
    wanted = {each.oid for each in versions if each and each.mode and not each.blob} - known.keys()
    if not wanted:
        return {}
    with throwaway(objects=_folders(*sides), object_format=_format(*sides)) as git:
        _unpack(git, packs)
        sizes = objects.sizes(git, wanted)
        return dict(objects.contents(git, {k: v for k, v in sizes.items() if v <= patches.MAX_TEXT_BYTES}))


def _patch(pair: Pair, texts: Mapping[str, bytes]) -> str:
    contents: list[bytes | None] = []
    for side in (pair.before, pair.after):
        content = side and texts.get(side.blob.sha256 if side.blob else side.oid)
        if side and not side.mode:
            raise patches.NoPatch("It was left out of the snapshot.")
        if side and content is None:
            raise patches.NoPatch(
                patches.TOO_LARGE if side.blob else "It is too large, or not on this machine."
            )
        if content is not None and sensitive.is_secret(pair.path, content):
            raise patches.NoPatch("It looks like a credential.")
        # Where git would convert line endings, they are no part of the change.
        if side and content and b"\r\n" in content:
            plain = content.replace(b"\r\n", b"\n")
            content = (
                plain
                if objects.name_of(plain, "sha1" if len(side.oid) == 40 else "sha256") == side.oid
                else content
            )
        contents.append(content)
    modes = (pair.before.mode if pair.before else "", pair.after.mode if pair.after else "")
    return patches.unified(readable(pair.path), contents[0], contents[1], modes)


def _same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.mode and other.mode and one.mode != other.mode:
        return False
    names = [{each.oid, *([each.blob.sha256] if each.blob else [])} for each in (one, other)]
    return bool(names[0] & names[1])


def _moves(before: Manifest, after: Manifest) -> list[str]:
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


def _prefix(manifest: Manifest) -> str:
    return f"{manifest.repository.prefix}/" if manifest.repository and manifest.repository.prefix else ""


def _versions(manifest: Manifest) -> dict[str, Version | None]:
    found: dict[str, Version | None] = dict.fromkeys(manifest.deleted)
    found |= {each.path: Version(_mode(each), each.oid, each.blob) for each in manifest.files}
    found |= {each.path: Version("", each.fingerprint) for each in manifest.skipped}
    return {path.removeprefix(_prefix(manifest)): version for path, version in found.items()}


def _mode(file: ManifestFile) -> str:
    return "120000" if file.symlink else "100755" if file.mode & 0o100 else "100644"


def _by_path(manifest: Manifest, records: Iterable[IndexEntry]) -> dict[str, Version]:
    return {each.path.removeprefix(_prefix(manifest)): Version(each.mode, each.oid) for each in records}


def _is_flag(record: IndexEntry) -> bool:
    return record.assume_unchanged or record.skip_worktree


def _staged(manifest: Manifest) -> dict[str, list[IndexEntry]]:
    if (repository := manifest.repository) is None:
        return {}
    found: dict[str, list[IndexEntry]] = {
        path.removeprefix(_prefix(manifest)): [] for path in repository.removed
    }
    for record in repository.index:
        found.setdefault(record.path.removeprefix(_prefix(manifest)), []).append(record)
    return found


def _tree(git: Git, manifest: Manifest) -> dict[str, Version]:
    prefix = _prefix(manifest)
    entries = objects.tree(git, commit_of(manifest), prefix.rstrip("/"))
    return {path.removeprefix(prefix): Version(*entry) for path, entry in entries.items()}


def _folders(*manifests: Manifest) -> list[Path]:
    folders = {Path(each.repository.objects) for each in manifests if each.repository}
    return [each for each in folders if each.is_absolute() and each.is_dir()]


def _format(*manifests: Manifest) -> str:
    return next((each.repository.object_format for each in manifests if each.repository), "sha1")


def _unpack(git: Git, packs: Iterable[Path]) -> None:
    for pack in packs:
        with pack.open("rb") as file:
            git.run("index-pack", "--stdin", input=file)


def _some(paths: set[str]) -> str:
    rest = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
    return ", ".join(map(readable, sorted(paths)[:_NAMED])) + rest
