"""A continuation as a tool's result, and as the task that ends in that result."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...core import Continuation, Refusal, values
from ...core.text import shorten, visible
from ...core.times import format_instant

REVISION_WITH_TASKS = "2025-11-25"
STATELESS_REVISION = "2026-07-28"
REVISIONS = ("2025-06-18", REVISION_WITH_TASKS, STATELESS_REVISION)
RELATED_TASK = "io.modelcontextprotocol/related-task"


TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
POLL_SECONDS = 2

_STATUS_MESSAGES = {
    "pending": "Waiting for a person, who can open PauseMesh to see the question.",
    "resumed": "It was answered.",
    "cancelled": "It was cancelled.",
    "expired": "Nobody answered in time.",
}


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


def tool_result(content: dict[str, Any], *, is_error: bool = False) -> dict[str, Any]:
    # Some hosts show the model only the text, and some only the structure.
    text = values.encode(content).decode("utf-8")
    return {"content": [{"type": "text", "text": text}], "structuredContent": content, "isError": is_error}


def task_result(view: Continuation, binding: Binding) -> dict[str, Any]:
    """A task that ended without an answer ends in a refusal, so that no host takes it for a success."""
    if view.status in ("cancelled", "expired"):
        code = "CANCELLED" if view.status == "cancelled" else "EXPIRED"
        refusal = Refusal(code, view.next, continuation=view)
        return tool_result(refusal.to_json(), is_error=True) | binding.related
    return tool_result(view.to_json()) | binding.related


def task_for(
    view: Continuation,
    binding: Binding,
    requests: Mapping[str, dict[str, Any]] | None = None,
    *,
    cancelled_at: datetime | None = None,
) -> dict[str, Any]:
    """What `tasks/get` returns. `requests` are the prompts that await a reply, by key."""
    stateless = binding.revision >= STATELESS_REVISION
    status = {
        "pending": "input_required" if requests else "working",
        "resumed": "completed",
        "cancelled": "cancelled",
        # The extension keeps `failed` for JSON-RPC errors.
        "expired": "completed" if stateless else "failed",
    }[view.status]
    ended_at = view.expires_at if view.status == "expired" else view.answered_at or cancelled_at
    task: dict[str, Any] = {
        "taskId": binding.task_id,
        "status": status,
        "statusMessage": _status_message(view),
        "createdAt": format_instant(view.created_at),
        "lastUpdatedAt": format_instant(ended_at or view.created_at),
        # A time to live says when a task may be deleted, and a deadline deletes nothing.
        "ttlMs" if stateless else "ttl": None,
        "pollIntervalMs" if stateless else "pollInterval": POLL_SECONDS * 1000,
    }
    if stateless and status == "input_required":
        task["inputRequests"] = dict(requests or {})
    if stateless and status == "completed":
        task["result"] = task_result(view, binding)
    return task


def _status_message(view: Continuation) -> str:
    if view.approved is not None:
        return "It was approved." if view.approved else "It was denied."
    if view.status == "cancelled" and view.reason:
        return f"It was cancelled: {shorten(visible(view.reason), 1000)}"
    return _STATUS_MESSAGES[view.status]
