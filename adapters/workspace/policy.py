"""Which directories a caller may name, and how large a snapshot may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import Refusal
from ...core.identity.authority import Caller
from .names import home, readable, real

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class WorkspacePolicy:
    roots: Sequence[str | Path] = ()
    """The directories within which callers other than the CLI and Python may name a workspace."""
    forbidden: Sequence[str | Path] = ()
    """PauseMesh's home, store and pool."""
    home_paths: Sequence[str | Path] = ()
    """The agent's own state: paths under the home directory, captured beside every workspace."""
    max_file_bytes: int = 10 * MIB
    max_snapshot_bytes: int = 100 * MIB


def admit(policy: WorkspacePolicy, named: str, caller: Caller | None) -> Path:
    """Return the resolved directory, which need not exist. Without a caller, the roots are not checked."""
    try:
        path = real(named) if named else None
    except (ValueError, RuntimeError, OSError):
        path = None
    if path is None:
        raise Refusal("INVALID_REQUEST", f"{named[:200]!a} is not a path. Name a directory.")
    shown = readable(str(path))
    if caller is not None and not may_reach(policy, path, caller):
        raise Refusal(
            "NOT_ALLOWED",
            f"{readable(named)} is outside the workspace roots. "
            "Name a directory under PAUSEMESH_WORKSPACE_ROOTS, or ask the operator to add this one.",
        )
    if is_within(home(), path):
        verb = "is" if is_within(path, home()) else "contains"
        raise Refusal("NOT_ALLOWED", f"{shown} {verb} the home directory. Name the project's own folder.")
    for own in map(real, policy.forbidden):
        if is_within(own, path) or is_within(path, own):
            verb = "contains" if is_within(own, path) else "is inside"
            raise Refusal(
                "NOT_ALLOWED",
                f"{shown} {verb} PauseMesh's own store or files "
                f"({readable(str(own))}). Name another folder, or keep those elsewhere.",
            )
    if ".git" in path.parts:
        raise Refusal("NOT_ALLOWED", f"{shown} is git's own folder. Name the work tree.")
    if shown != str(path):
        raise Refusal("INVALID_REQUEST", f"The name of {shown} is not UTF-8. Rename the directory.")
    return path


def may_reach(policy: WorkspacePolicy, path: Path, caller: Caller) -> bool:
    return caller.via in ("cli", "python") or any(is_within(path, real(root)) for root in policy.roots)


def is_within(path: Path, folder: Path) -> bool:
    """Also compares the folders themselves, since on macOS two spellings can name the same one."""
    if path.is_relative_to(folder):
        return True
    depth = len(folder.parts)
    if str(Path(*path.parts[:depth])).casefold() != str(folder).casefold():
        return False
    try:
        return folder.samefile(Path(*path.parts[:depth]))
    except OSError:
        return False
