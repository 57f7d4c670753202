"""A tool call's entry in the activity log, and its checkpoint.

Before the tool, the checkpoint is taken and a marker file is left for the call. The event after the tool
opens the checkpoints only if it finds that marker, so a call that only reads costs next to nothing.
"""

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING
from zlib import adler32, crc32

from ...server.activity import new_id
from ...server.home import home_path, setting_reader
from ..activity import FOLDER, MARKERS, Activity, read_limits
from .events import HookEvent, judge_event

if TYPE_CHECKING:
    from ...policy.judging import Verdict
    from ..policies import Policies


class CallRecord:
    def __init__(self, policies: "Policies", id: str | None = None) -> None:
        """`id` is that of a call which an earlier hook has logged."""
        self._policies, self._activity, self.id = policies, policies.activity, id or new_id()
        self._is_logged = id is not None
        self._pause: str | None = None
        self._has_checkpoint = False

    def save(self, event: HookEvent, verdict: "Verdict") -> "Verdict":
        """Take the checkpoint. Return the verdict that holds, now that it is known what could be saved."""
        if (check := verdict.check) is None or verdict.decision == "deny":
            return verdict
        from .. import checkpoints

        if self._activity.limits.is_on:
            check.plan_checkpoint()
            marker, is_edit = _marker(self._policies.home, event), check.call.tool == "edit"
            self._has_checkpoint = checkpoints.save(check.survey, self.id, marker, owns_only_named=is_edit)
        return judge_event(self._policies, event, lambda call: check)[1] if check.survey.unsaved else verdict

    def log(self, event: HookEvent, verdict: "Verdict") -> None:
        action = event.action()
        self._activity.record(
            self.id,
            action,
            verdict,
            host=event.format.title,
            conversation=event.conversation and str(event.conversation)[:200],
            directory=action["arguments"]["cwd"] if event.tool and action["name"] == "shell" else event.cwd,
            host_name=event.host_name,
        )

    def note_question(self, id: str) -> None:
        if id != self._pause:
            self._pause = id
            self._activity.add(self.id, pause=id)

    def note_remembered(self, id: str) -> None:
        self._activity.add(self.id, pause=id, decision="allow", remembered=True)

    def is_outdated(self) -> bool:
        """Whether files have changed since an earlier hook took this call's checkpoint."""
        from ..checkpoints import has_changes

        return self._is_logged and self._activity.limits.is_on and has_changes(self._activity.limits, self.id)

    def was_refused(self) -> None:
        """The checkpoint is kept all the same, because the host's word for that is not certain."""
        if self._is_logged:
            self._activity.add(self.id, uncertain=False)

    def will_run(self, verdict: "Verdict") -> str:
        """Return what the person should be told about the checkpoint, if anything."""
        if verdict.check is None:
            return ""
        from ..checkpoints import gap_of, new_gaps

        survey = verdict.check.survey
        fields = {"project": survey.project, "uncertain": self._has_checkpoint, "gap": gap_of(survey)}
        self._activity.add(self.id, **{name: value for name, value in fields.items() if value})
        return new_gaps(survey)

    def will_not_run(self) -> None:
        if self._has_checkpoint:
            from ..checkpoints import forget

            self._has_checkpoint = False
            forget(self._activity.limits, self.id)


def finish(event: HookEvent) -> str:
    """After the tool, record what it changed. Return a line for the person, if it destroyed work."""
    marker = _marker(home := home_path(), event)
    with suppress(FileNotFoundError, NotADirectoryError):
        os.remove(marker)
        from .. import checkpoints

        activity = Activity(read_limits(home, setting_reader(home)))
        return checkpoints.finish(activity, os.path.basename(marker), may_destroy=_may_destroy(event))
    return ""


def _may_destroy(event: HookEvent) -> bool:
    if (action := event.action())["name"] != "edit":
        return True
    from ...policy.parts import is_partial_edit

    return not is_partial_edit(action["arguments"])


def _marker(home: str, event: HookEvent) -> str:
    """`hashlib` is slow to import, and nobody gains by making two calls collide."""
    text = json.dumps(event.identity, sort_keys=True).encode("ascii")
    return os.path.join(home, FOLDER, MARKERS, f"{crc32(text):08x}{adler32(text):08x}")
