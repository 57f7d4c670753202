"""Shows a continuation as MCP messages, and lists what those cannot carry."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...core import Continuation, Refusal
from ..projection import Loss, Projection
from .forms import form_for
from .prompts import REVISION_WITH_URLS, Prompt, authorization_url, request_for, url_prompt_for
from .tasks import REVISION_WITH_TASKS, STATELESS_REVISION, Binding, task_for, task_result, tool_result

MAPPING_VERSION = 1
_REVISIONS = ("2025-06-18", REVISION_WITH_TASKS, STATELESS_REVISION)


def prompt_for(view: Continuation, revision: str, url_hosts: Iterable[str] = ()) -> Prompt | None:
    """Return the form or URL prompt that asks the question, or None if there is none.

    Args:
        view: The continuation. Only one that is waiting has a prompt.
        revision: The host's MCP revision. The host is assumed to support both forms and URL prompts.
        url_hosts: An authorization gets a prompt only if its URL's host is one of these.
    """
    if view.status != "pending":
        return None
    url = authorization_url(view, url_hosts)
    return url_prompt_for(view, url, revision) if url else form_for(view, revision)


def project(view: Continuation, binding: Binding, *, url_hosts: Iterable[str] = ()) -> Projection:
    """Show a continuation as an elicitation `request`, a `task` and a tool's `result`, where each applies.

    Args:
        view: The continuation.
        binding: The MCP revision, and the task's id if there is a task.
        url_hosts: As for `prompt_for`.
    """
    if binding.revision not in _REVISIONS:
        raise Refusal("INVALID_REQUEST", f"`revision` must be one of {', '.join(_REVISIONS)}.")
    if binding.task_id == "":
        raise Refusal("INVALID_REQUEST", "`task_id` is empty. Give the task's id, or leave it out.")
    view = replace(view, token=None, claim=None)
    prompt = prompt_for(view, binding.revision, url_hosts)
    payload: dict[str, Any] = {}
    if prompt:
        payload["request"] = request_for(prompt, binding, view.id)
    if binding.task_id is None or binding.revision < REVISION_WITH_TASKS:
        payload["result"] = tool_result(view.to_json())
    else:
        payload["task"] = task_for(view, binding, {view.id: payload["request"]} if prompt else None)
        if view.status != "pending":
            payload["result"] = task_result(view, binding)
    losses = (*_prompt_losses(view, binding, prompt), *_task_losses(view, binding))
    return Projection(MAPPING_VERSION, payload, losses)


def _prompt_losses(view: Continuation, binding: Binding, prompt: Prompt | None) -> Iterator[Loss]:
    if view.status != "pending":
        return
    if view.snapshot is not None:
        yield Loss("snapshot", "A form cannot show the files that it is about, so the inbox must ask.")
    if view.kind == "authorization":
        if binding.revision < REVISION_WITH_URLS:
            yield Loss("url", "This revision has no URL prompts.")
        elif prompt is None:
            yield Loss("url", "Its host is not among those that may be shown.")
        yield Loss("answer", "Only the callback answers an authorization. Consent to open a URL does not.")
    elif view.approvals:
        yield Loss(
            "approvals", "A form cannot give one of several approvals. Each approver uses their own key."
        )
    elif view.snapshot is not None:
        return
    elif prompt is None:
        yield Loss("choices" if view.choices else "schema", "No form of this revision can ask for this.")
    elif view.schema is not None:
        yield Loss("schema", "A form keeps only flat fields and simple bounds. The answer must fit it all.")
    elif view.action is not None:
        yield Loss("action", "A form shows the action as text, and its arguments cannot be edited there.")


def _task_losses(view: Continuation, binding: Binding) -> Iterator[Loss]:
    if binding.task_id is None:
        return
    if binding.revision < REVISION_WITH_TASKS:
        yield Loss("task_id", "This revision has no tasks.")
        return
    if view.status == "pending":
        for field in ("thread", "note", "metadata", "expires_at", "approved_by"):
            if getattr(view, field) is not None:
                yield Loss(field, "A task has no place for it until it has a result.")
    if view.status == "cancelled":
        yield Loss("lastUpdatedAt", "The time of a cancellation is in the history. This is the creation's.")
    if view.status == "expired" and binding.revision >= STATELESS_REVISION:
        yield Loss("status", "An expired task is `completed`, with a result that is an error.")
    if view.approved is False:
        yield Loss("approved", "A denial is `completed` too. Read `approved` in the result.")
    if view.work is not None:
        yield Loss("work", "The task ends with the answer. Its status does not follow the work.")
