"""Capturing the agent's own state: the paths under the home directory that the operator lists."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ....core.errors import Refusal
from ..git import objects
from ..manifest import ManifestFile, ObjectId, Omission, Relative, is_safe, readable
from ..policy import WorkspacePolicy, home, is_within, real
from . import reading, sensitive
from .reading import Spool


def capture(policy: WorkspacePolicy, spool: Spool) -> tuple[list[ManifestFile], list[Omission]]:
    """A listed path that does not exist leaves nothing out, so it is no gap."""
    if not policy.home_paths:
        return [], []
    top, forbidden = home(), [real(each) for each in policy.forbidden]
    files: dict[str, ManifestFile] = {}
    gaps: dict[str, str] = {}
    waiting: list[str] = []
    for name in (_below(top, each) for each in policy.home_paths):
        if real(top / name) == top / name:
            waiting.append(name)
        else:
            gaps[name] = "It is behind a symlink. List the path that the link leads to."
    while waiting:
        name = waiting.pop()
        path = top / name
        try:
            if any(is_within(path, own) for own in forbidden):
                gaps[name] = "PauseMesh's own files are never captured."
            elif not is_safe(name):
                gaps[name] = "It belongs to git, or its name is not safe on every file system."
            elif path.is_dir() and not reading.is_link(path):
                waiting += [f"{name}/{each.name}" for each in path.iterdir()]
            elif (read := reading.read(str(path), policy.max_file_bytes)) is None:
                if os.path.lexists(path):
                    gaps[name] = "It is not a file, a symlink or a folder."
            elif sensitive.is_secret(name, read.content or b""):
                gaps[name] = sensitive.REASON
            elif read.content is None:
                gaps[name] = reading.oversized(policy.max_file_bytes)
            else:
                blob, oid = spool.keep(read.content, read.sha256), objects.name_of(read.content, "sha1")
                files[name] = ManifestFile(Relative(name), blob, ObjectId(oid), read.mode, read.symlink)
        except OSError as error:
            if error.filename and Path(error.filename).parent == spool.folder:
                raise
            gaps[name] = reading.unreadable(error)
    omissions = [Omission(f"~/{readable(name)}", reason) for name, reason in sorted(gaps.items())]
    return [files[name] for name in sorted(files)], omissions


def unwanted(policy: WorkspacePolicy, files: Iterable[ManifestFile], top: Path) -> dict[str, str]:
    """Why some may not be restored. A snapshot may come from anywhere, so this machine's list decides."""
    listed = [PurePosixPath(_below(top, each)) for each in policy.home_paths]
    forbidden = [real(each) for each in policy.forbidden]
    reasons: dict[str, str] = {}
    for each in files:
        if not any(map(PurePosixPath(each.path).is_relative_to, listed)):
            reasons[each.path] = "PAUSEMESH_SNAPSHOT_HOME does not list it here. Add it to get this file."
        elif any(is_within(top / each.path, own) for own in forbidden):
            reasons[each.path] = "PauseMesh's own files are never restored."
    return reasons


def _below(top: Path, listed: str | Path) -> str:
    path = Path(os.path.normpath(top / Path(listed).expanduser()))
    for spelling in (top, Path.home()):
        if path != spelling and path.is_relative_to(spelling):
            return path.relative_to(spelling).as_posix()
    raise Refusal(
        "INVALID_REQUEST",
        f"PAUSEMESH_SNAPSHOT_HOME lists {readable(str(listed))}, which is not under the home directory. "
        "List files or folders in it, such as .claude/projects.",
    )
