"""Takes a call's checkpoint, records what the call then changed, and words a loss or a gap for the person."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

from ..adapters.workspace.checkpoints.limits import CheckpointLimits
from ..adapters.workspace.checkpoints.records import Changes, Checkpoint
from ..adapters.workspace.checkpoints.saving import take
from ..adapters.workspace.checkpoints.storage import CheckpointStore, Damaged, open_checkpoints
from ..adapters.workspace.checkpoints.survey import Survey, absolute, shown
from ..adapters.workspace.names import list_some, printable, readable
from ..core.errors import Refusal
from .activity import MARKERS, Activity

_FAILURES = (OSError, Damaged, Refusal, ValueError, LookupError, TypeError)
_MOST_LOGGED = 500


def save(survey: Survey, id: str, marker: str, *, owns_only_named: bool) -> bool:
    """Return whether there is a checkpoint now. What it lacks is noted in the survey."""
    if not (survey.named or survey.also_named or survey.scans):
        return False
    try:
        with open_checkpoints(survey.limits, starts_afresh=True) as store:
            take(survey, store, id, os.path.basename(marker), owns_only_named=owns_only_named)
        survey.limits.make_folder(MARKERS)
        os.close(os.open(marker, os.O_CREAT, 0o600))
    except _FAILURES as error:
        cause = error.strerror if isinstance(error, OSError) else "the file that holds them was damaged"
        survey.unsaved[""] = f"no checkpoint could be written ({cause})"
        return False
    return True


def forget(limits: CheckpointLimits, id: str) -> None:
    """For a call that will not run after all."""
    with suppress(*_FAILURES), open_checkpoints(limits) as store:
        store.end(id, None, (), {})


def has_changes(limits: CheckpointLimits, id: str) -> bool:
    """Whether anything has changed since a call's checkpoint. True if that cannot be told."""
    from ..adapters.workspace.checkpoints.changes import compare

    with suppress(*_FAILURES), open_checkpoints(limits) as store:
        if not isinstance(checkpoint := store.record(id), Checkpoint):
            return False
        changes, _, is_complete = compare(id, checkpoint, store, limits)
        return bool(changes.files or changes.repositories or not is_complete)
    return True


def gap_of(survey: Survey) -> str:
    """A sentence on what the checkpoint left out, or "" if it has everything."""
    return " ".join(sentence for _, sentence in _gaps(survey))


def new_gaps(survey: Survey) -> str:
    """The same, without each kind of gap that the person has been told of for this project."""
    told: list[str] = []
    for why, sentence in _gaps(survey):
        try:
            folder = survey.limits.make_folder("told")
            name = f"{crc32(os.fsencode(f'{survey.project} {why}')):08x}"
            os.close(os.open(os.path.join(folder, name), os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            continue
        except OSError:
            pass
        told.append(sentence)
    return " ".join(told)


def _gaps(survey: Survey) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    for path, why in (survey.problems | survey.unsaved).items() if survey.limits.is_on else ():
        if not path or not survey.is_temporary(path):
            by_reason.setdefault(why, []).append(shown(path, survey.project) if path else "this call")
    for why, names in by_reason.items():
        yield why, f"Undo does not cover {list_some(names, 3, printable)}, because {why}."


def finish(activity: Activity, key: str, *, may_destroy: bool) -> str:
    """Record what the call with this key has changed. Return a line for the person, if it destroyed work."""
    with suppress(*_FAILURES), open_checkpoints(activity.limits, starts_afresh=True) as store:
        if found := store.open_call(key):
            return record_changes(activity, store, *found, may_destroy=may_destroy)
    return ""


def record_changes(
    activity: Activity, store: CheckpointStore, id: str, checkpoint: Checkpoint, *, may_destroy: bool
) -> str:
    from ..adapters.workspace.checkpoints.changes import compare, destroyed_work

    changes, packs, is_complete = compare(id, checkpoint, store, activity.limits)
    is_empty = not (changes.files or changes.repositories)
    store.end(id, None if is_empty else changes, checkpoint.named, packs)
    fields = _log_fields(changes)
    lost = [shown(path, changes.project) for path in destroyed_work(changes, store, activity.limits)]
    lost = [name for name in lost if may_destroy or {"path": name, "change": "deleted"} in fields["changed"]]
    gone = [name for name in lost if name in fields["not_saved"]]
    lost = [name for name in lost if name not in gone]
    for repository in changes.repositories.values():
        lost += [f"the branch {name}" for name in repository.branches if repository.pack]
        # A stash that was applied has changed files.
        lost += ["a stash"] * bool(repository.stashes and not changes.files)
    fields["destroyed"] = bool(lost or gone)
    if not is_complete:
        fields["gap"] = "Git could not read the repository after the call, so only saved files were compared."
    activity.add(id, uncertain=False, **{name: value for name, value in fields.items() if value})
    store.clean(thoroughly=False)
    said: list[str] = []
    if gone:
        said.append(f"This call ({id}) deleted {list_some(gone, 3, printable)}, which no checkpoint has.")
    if lost:
        said.append(f"This call removed uncommitted work: {list_some(lost, 3, printable)}.")
        said.append(f"To get it back: pausemesh undo {id}{' --into FOLDER' * fields['only_into']}")
    return " ".join(said)


def _log_fields(changes: Changes) -> dict[str, Any]:
    files = {
        shown(path, changes.project): each
        for path, each in sorted(changes.files.items())
        if each.is_owned and any(state and state.kind != "folder" for state in (each.before, each.after))
    }
    listed = list(files.items())[:_MOST_LOGGED]
    unsaved = {
        name
        for name, (before, *_) in files.items()
        if before and not (before.is_saved or before.blob or before.kind == "folder")
    }
    git: list[str] = []
    for root, repository in changes.repositories.items():
        git += [*repository.moves, *(f"deleted the branch {name}" for name in repository.branches)]
        git += [f"dropped the stash {message!r}" for message in repository.stashes.values()]
        staged = [shown(absolute(root, name), changes.project) for name in repository.entries]
        git += [f"changed what is staged for {list_some(staged, 3)}"] if staged else []
    in_git = any(each.entries or each.branches or each.stashes for each in changes.repositories.values())
    return {
        "changed": [
            {"path": name, "change": "deleted" if not each.after else "modified" if each.before else "added"}
            for name, each in listed
        ],
        "more_changed": len(files) - len(listed),
        "not_saved": sorted(unsaved)[:_MOST_LOGGED],
        "git": [readable(each) for each in git[:50]],
        "can_undo": len(unsaved) < len(files) or in_git,
        "only_into": any(each.moves for each in changes.repositories.values()),
    }


def clean(limits: CheckpointLimits) -> None:
    with suppress(*_FAILURES), open_checkpoints(limits, starts_afresh=True) as store:
        store.clean(thoroughly=True)
    with suppress(OSError), os.scandir(os.path.join(limits.folder or "", MARKERS)) as markers:
        for each in (each for each in markers if each.stat().st_mtime < time.time() - limits.retention):
            os.remove(each)
