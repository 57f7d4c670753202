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
    """The MCP revision, and the task, under which a continuation is shown."""

    revision: str
    task_id: str | None = None
    """None shows the continuation as a plain tool call."""

    @property
    def related(self) -> dict[str, dict[str, dict[str, str]]]:
        """The metadata that links a message to its task in 2025-11-25. Later, the task contains them."""
        if self.task_id is None or self.revision != REVISION_WITH_TASKS:
            return {}
        return {"_meta": {"io.modelcontextprotocol/related-task": {"taskId": self.task_id}}}


def our_binding(view: Continuation) -> Binding:
    return Binding(STATELESS_REVISION, view.id)


def tool_result(content: dict[str, Any], *, is_error: bool = False) -> dict[str, Any]:
    # Some hosts show the model only the text, and some only the structure.
    text = values.encode(content).decode("utf-8")
    return {"content": [{"type": "text", "text": text}], "structuredContent": content, "isError": is_error}


def task_result(view: Continuation, binding: Binding) -> dict[str, Any]:
    """A task that ended without an answer returns an error, so that no host mistakes it for a success."""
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
    """Return the result of `tasks/get`. `requests` are the prompts that await a reply, by key."""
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
        # A time to live says when a task may be deleted, but an expired pause is not deleted.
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
