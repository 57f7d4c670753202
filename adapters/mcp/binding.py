"""Which revision a continuation is shown in, and under which task."""

from dataclasses import dataclass

from ...core import Continuation, Refusal

REVISION_WITH_TASKS = "2025-11-25"
STATELESS_REVISION = "2026-07-28"
REVISIONS = ("2025-06-18", REVISION_WITH_TASKS, STATELESS_REVISION)
RELATED_TASK = "io.modelcontextprotocol/related-task"


@dataclass(frozen=True)
class Binding:
    revision: str
    task_id: str | None = None
    """None shows the continuation as a plain tool call."""

    @property
    def related(self) -> dict[str, dict[str, dict[str, str]]]:
        """What marks a message as the task's. Only 2025-11-25 has it: later, a task holds its messages."""
        if self.task_id is None or self.revision != REVISION_WITH_TASKS:
            return {}
        return {"_meta": {RELATED_TASK: {"taskId": self.task_id}}}


def our_binding(view: Continuation) -> Binding:
    return Binding(STATELESS_REVISION, view.id)


def check_binding(binding: Binding) -> None:
    if binding.revision not in REVISIONS:
        raise Refusal("INVALID_REQUEST", f"`revision` must be one of {', '.join(REVISIONS)}.")
    if binding.task_id == "":
        raise Refusal("INVALID_REQUEST", "`task_id` is empty. Give the task's id, or leave it out.")
