"""`pausemesh undo`: finds a logged call, says what putting it back would do, and then does that."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..adapters.workspace import disk
from ..adapters.workspace.checkpoints import undoing
from ..adapters.workspace.checkpoints.changes import compare
from ..adapters.workspace.checkpoints.records import Changes, Checkpoint
from ..adapters.workspace.checkpoints.saving import RealFolders, take
from ..adapters.workspace.checkpoints.storage import CheckpointStore, Damaged, open_checkpoints
from ..adapters.workspace.checkpoints.survey import Survey, project_of
from ..adapters.workspace.checkpoints.undoing import UndoPlan
from ..core.errors import Refusal
from ..server.activity import LoggedCall, new_id
from .activity import Activity
from .checkpoints import record_changes

_SECONDS = 600.0


class UndoResult(NamedTuple):
    id: str | None
    """Of the undo itself. None if there was nothing to do."""
    left: dict[str, str]


class Undo:
    def __init__(self, activity: Activity, id: str | None, directory: str) -> None:
        """With no `id`, take the last call in this project that destroyed work and was not undone."""
        # Nobody waits for an undo as an agent waits for its tool, so it saves everything that it touches.
        self._limits = activity.limits._replace(is_on=True, seconds=_SECONDS, max_bytes=2**62)
        self._activity, self._directory = Activity(self._limits), directory
        self.call = self._with_id(id) if id else self._last_destructive()
        self._doubts: dict[str, str] = {}
        with self._store() as store:
            self.changes = self._changes(store)

    def plan(self, *, force: bool) -> UndoPlan:
        if obstacles := undoing.obstacles(self.changes):
            raise Refusal(
                "NOT_ALLOWED",
                f"It {' and '.join(obstacles)}. Undo never moves HEAD or a branch, so nothing was changed. "
                f"To get the saved files, run: pausemesh undo {self.call['id']} --into FOLDER",
            )
        with self._store() as store:
            return undoing.plan(self.changes, store, self._limits, force=force, doubts=self._doubts)

    def carry_out(self, plan: UndoPlan) -> UndoResult:
        id, left = None, plan.left
        if plan.files or plan.git:
            survey = Survey(self.changes.project or self._directory, self._limits)
            survey.named |= dict.fromkeys(step.path for step in plan.files)
            for root in plan.git:
                survey.cover(root)
            id = self._log(f"undo {self.call['id']}", undoes=self.call["id"], uncertain=True)
            with self._store() as store:
                checkpoint = take(survey, store, id, id, owns_only_named=True)
                left = left | undoing.carry_out(plan, checkpoint)
                record_changes(self._activity, store, id, checkpoint, may_destroy=False)
            self._activity.add(id, destroyed=False)
        if set(left.values()).isdisjoint(undoing.FORCE_HELPS) and not self.call.get("undone_by"):
            self._activity.add(self.call["id"], undone_by=id or self.call["id"], can_undo=False)
            if undone := self.call.get("undoes"):
                self._activity.add(undone, undone_by=None, can_undo=True)
        return UndoResult(id, left)

    def write_into(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        """Return the paths that were written, and why any other was not. Nothing is overwritten."""
        with self._store() as store:
            files = undoing.saved_files(self.changes, store)
        written, left, top = list[str](), dict[str, str](), Path(os.path.realpath(folder))
        for name, (state, content) in sorted(files.items()):
            path = top / name
            if not RealFolders().is_real(str(path.parent)) or os.path.lexists(path):
                there = (
                    None
                    if not RealFolders().is_real(str(path.parent))
                    else disk.read(str(path), len(content))
                )
                left |= (
                    {} if there and there.content == content else {name: "something else is there already"}
                )
            else:
                undoing.write(path, state, content)
            written += [] if name in left else [name]
        id = self._log(f"undo {self.call['id']} --into {folder}")
        if not left and any(each.moves for each in self.changes.repositories.values()):
            self._activity.add(self.call["id"], undone_by=id, can_undo=False)  # Nothing more can be done.
        return written, left

    def _log(self, summary: str, **fields: object) -> str:
        place = {"directory": self._directory, "project": self.changes.project}
        self._activity.begin(id := new_id(), "undo", summary, "allow", host="pausemesh", **place, **fields)
        return id

    def _with_id(self, id: str) -> LoggedCall:
        calls = [each for each in self._activity.log.read() if each["id"].startswith(id.strip().lower())]
        if len(calls) > 1:
            raise Refusal("INVALID_REQUEST", f"Several calls' ids begin with {id}. Give more of it.")
        if not calls:
            raise Refusal("NOT_FOUND", "No call in the log has this id. See the ids with: pausemesh log")
        return calls[0]

    def _last_destructive(self) -> LoggedCall:
        here = project_of(self._directory)
        for call in self._activity.log.read():
            project = call.get("project")
            # A project that is no repository is also meant from its subfolders.
            is_here = project == here or bool(
                project and here and f"{here}{os.sep}".startswith(project + os.sep)
            )
            if is_here and call.get("destroyed") and call.get("can_undo"):
                return call
        raise Refusal(
            "NOT_FOUND",
            "No call in this project has destroyed uncommitted work that could be brought back. "
            "To undo another call, give its id from: pausemesh log",
        )

    def _changes(self, store: CheckpointStore) -> Changes:
        record = store.record(self.call["id"])
        if record is None:
            raise self._no_checkpoint()
        if not isinstance(record, Checkpoint):
            return record
        # Its end was never reported, so all that has changed since its start looks like its doing.
        changes = compare(self.call["id"], record, store, self._limits).changes
        added = (path for path, change in changes.files.items() if change.before is None)
        self._doubts = dict.fromkeys(added, undoing.NOT_CERTAIN)
        self._doubts |= dict.fromkeys(store.changed_since(record.started_ns), undoing.CHANGED_AGAIN)
        return changes._replace(
            repositories={root: each._replace(pack="") for root, each in changes.repositories.items()}
        )

    def _no_checkpoint(self) -> Refusal:
        if self.call["changed"] or self.call.get("uncertain"):
            return Refusal("NOT_FOUND", "Its checkpoint is no longer kept, so nothing was changed.")
        return Refusal(
            "NOT_FOUND", "This call changed no file that a checkpoint covers, so there is nothing to undo."
        )

    @contextmanager
    def _store(self) -> Generator[CheckpointStore]:
        if not os.path.exists(self._limits.database):
            raise self._no_checkpoint()
        try:
            with open_checkpoints(self._limits) as store:
                yield store
        except Damaged:
            raise Refusal("STORE_UNAVAILABLE", "Its checkpoint is damaged, so nothing was changed.") from None
        except OSError as error:
            raise Refusal("STORE_UNAVAILABLE", f"The checkpoints cannot be used: {error.strerror}.") from None
