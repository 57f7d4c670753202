"""The A2A SDK: a function under `requires_approval` puts the task in `input-required` until it is answered.

When a gated call suspends, the task's metadata records the question, and which message was being handled. The
task's next message may bring the answer. Once the question has an outcome, the executor is run again from the
top with that original message. The task store holds all that this needs, so any process can continue.
"""

import asyncio
import logging
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from ..core import Continuation, Refusal
from ..core.display.summaries import outcome_sentence
from . import apps, frameworks
from .a2a import Binding, check_reply, project, receipt_for
from .a2a.messages import is_only_text
from .apps import AppClient, Approver, Channel
from .frameworks import TOOL_ENDED, GateRefusal, Suspended, ToolCall

with frameworks.needs_extra("a2a"):
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import Event, EventQueue
    from a2a.types import (
        Message,
        Part,
        Role,
        SendMessageRequest,
        Task,
        TaskArtifactUpdateEvent,
        TaskState,
        TaskStatus,
        TaskStatusUpdateEvent,
    )
    from a2a.utils.errors import A2AError, InternalError, TaskNotCancelableError
    from google.protobuf.json_format import MessageToDict, ParseDict

__all__ = ["ApprovalExecutor"]

logger = logging.getLogger("pausemesh.a2a_server")

_KEY = "pausemesh"
_COMPLETED, _FAILED = TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_FAILED
_REJECTED, _CANCELED = TaskState.TASK_STATE_REJECTED, TaskState.TASK_STATE_CANCELED
_WORKING, _INPUT_REQUIRED = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_INPUT_REQUIRED
_FINAL = (_COMPLETED, _FAILED, _REJECTED, _CANCELED)
_STATE_BY_CODE = {"DENIED": _REJECTED, "CANCELLED": _CANCELED, "STOPPED": _CANCELED}

_HOW_TO_ANSWER = 'Text does not answer this. Send the data part {"answer": {"approved": true}}, or false.'
_TOO_EARLY = "A reply that was sent before this question was asked does not answer it. Reply again."
_NOT_YOURS = "This task waits for a question that you did not ask, so nothing was changed."


class ApprovalExecutor(AgentExecutor):
    """Wraps your executor, for `DefaultRequestHandler(ApprovalExecutor(executor), …)`.

    Args:
        executor: Your own. Whatever it does before a gated call is done again after the answer.
        approver: A plain or async function of the reply's `RequestContext`. It returns the name of the person
            who replies, only if they may approve. By default nobody can approve over A2A.
    """

    def __init__(self, executor: AgentExecutor, approver: Approver[RequestContext] | None = None) -> None:
        self._executor, self._approver = executor, approver

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = _TaskEvents(context, event_queue)
        with apps.serving(_client_of(context)):
            try:
                if (suspension := _suspension_of(context)) is None:
                    await self._run(context, task)
                else:
                    await self._continue(context, task, suspension)
            except Exception:
                logger.exception("an A2A task failed")
                await task.set_state(_FAILED, "The task failed.")

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        with apps.serving(_client_of(context)):
            try:
                if (suspension := _suspension_of(context)) is not None:
                    if not await frameworks.questions_of(_tool_call(context, None)):
                        raise TaskNotCancelableError(_NOT_YOURS)
                    await frameworks.withdraw(_tool_call(context, suspension["message_id"]), apps.WITHDRAWN)
                    if context.current_task and context.current_task.status.state == _INPUT_REQUIRED:
                        await _TaskEvents(context, event_queue).set_state(_CANCELED, apps.WITHDRAWN)
                        return
                await self._executor.cancel(context, event_queue)
            except A2AError:
                raise
            except Exception:
                logger.exception("an A2A task could not be cancelled")
                raise InternalError("The task could not be cancelled.") from None

    async def _run(self, context: RequestContext, task: "_TaskEvents") -> None:
        """Run the executor, and end the task according to what became of its gated calls."""
        message_id = context.message.message_id if context.message else ""
        tool_call = _tool_call(context, message_id)
        stopped_by, questions = None, list[Continuation]()
        try:
            with suppress(Suspended, GateRefusal), frameworks.running(tool_call):
                await self._executor.execute(context, task)
            # Read from the tool call, because the executor may have caught it and completed the task.
            stopped_by = tool_call.stopped_by
        finally:
            # The run may have failed or taken another path, and left a question that nothing will use.
            if not isinstance(stopped_by, Suspended) and (task.was_suspended or tool_call.steps):
                questions = await frameworks.withdraw(tool_call, TOOL_ENDED)
        if isinstance(stopped_by, Suspended):
            suspension = {"message_id": message_id, "request_metadata": context.metadata}
            early = _queued_messages(context)
            await task.ask(
                stopped_by.view, suspension | {"early": task.was_suspended if early is None else early}
            )
        elif stopped_by is not None:
            text = frameworks.with_finished_steps(stopped_by.message_for_model, questions)
            await task.set_state(_STATE_BY_CODE.get(stopped_by.code, _FAILED), text)
        else:
            await task.finish(has_failed=tool_call.has_failed)

    async def _continue(
        self, context: RequestContext, task: "_TaskEvents", suspension: dict[str, Any]
    ) -> None:
        questions = await frameworks.questions_of(_tool_call(context, None))
        channel, view = next((each for each in questions if each[1].id == suspension["id"]), (None, None))
        if channel is None or view is None:
            await task.set_state(_INPUT_REQUIRED, _NOT_YOURS, suspension)
            return
        is_early = bool(early := suspension.get("early", 0))
        suspension["early"] = early - is_early
        reply = await self._take_reply(context, channel, view, is_early=is_early)
        if reply.is_withdrawn:
            await _end_early(context, task, suspension, _CANCELED, apps.WITHDRAWN)
        elif reply.view.status == "pending":
            await task.ask(reply.view, suspension, reply.remark)
        elif reply.view.approved is False:
            comment = reply.view.answer.get("comment")
            said = [reply.remark or outcome_sentence(reply.view), comment and f"Comment: {comment}"]
            await _end_early(context, task, suspension, _REJECTED, " ".join(filter(None, said)))
        else:
            await task.set_state(_WORKING, reply.remark, suspension)
            await self._run(_as_first_sent(context, suspension), task)

    async def _take_reply(
        self, context: RequestContext, channel: Channel, view: Continuation, *, is_early: bool
    ) -> apps.Reply:
        assert context.message is not None
        assert context.current_task is not None
        # A retry of the reply to an earlier question must not answer this one.
        if any(each.message_id == context.message.message_id for each in context.current_task.history):
            return apps.Reply(view)
        message = MessageToDict(context.message)
        try:
            given = check_reply(message, receipt_for(view, _binding(context)))
            if is_only_text(message):
                return apps.Reply(view, _HOW_TO_ANSWER if view.status == "pending" else None)
            if is_early and not any("id" in part.get("data", ()) for part in message["parts"]):
                return apps.Reply(view, _TOO_EARLY if view.status == "pending" else None)
            if given.get("if_version", view.version) != view.version:
                raise Refusal("STALE_VERSION", "It has changed since that version. Look again, then decide.")
            answer = apps.checked_answer(view, given["answer"])
        except Refusal as refusal:
            return apps.Reply(view, refusal.message if view.status == "pending" else None)
        person = await apps.person_of(self._approver, context, "a2a")
        return await apps.take_reply(channel, view, _client_of(context), person, answer)


class _TaskEvents(EventQueue):
    """The queue that the executor gets. It holds back the task's ending until `execute` has returned."""

    def __init__(self, context: RequestContext, queue: EventQueue) -> None:
        self._context, self._queue, self._binding = context, queue, _binding(context)
        self._exists = context.current_task is not None
        self.was_suspended = _suspension_of(context) is not None
        self._ending: Message | TaskStatus | None = None
        self._ending_metadata: dict[str, Any] = {}

    async def enqueue_event(self, event: Event) -> None:
        if isinstance(event, Message):
            self._ending = event
        elif isinstance(event, Task):
            await self._enqueue_task(event)
        elif isinstance(event, TaskStatusUpdateEvent) and event.status.state in _FINAL:
            self._ending, self._ending_metadata = event.status, MessageToDict(event.metadata)
        else:
            if self.was_suspended and isinstance(event, TaskStatusUpdateEvent) and _asks(event.status):
                event.metadata[_KEY] = None  # The next message is for the executor's own question.
            await self._queue.enqueue_event(event)

    async def _enqueue_task(self, task: Task) -> None:
        """The SDK ignores a task that it has already, so on a second run the task's parts become updates."""
        status = TaskStatus()
        status.CopyFrom(task.status)
        is_news = status.state in _FINAL or _asks(status)
        if self._exists:
            for artifact in task.artifacts:
                await self._queue.enqueue_event(TaskArtifactUpdateEvent(**self._ids, artifact=artifact))
        else:
            message = self._context.message
            if message and all(each.message_id != message.message_id for each in task.history):
                task.history.append(message)
            if is_news:
                task.status.CopyFrom(TaskStatus(state=_WORKING))
            self._exists = True
            await self._queue.enqueue_event(task)
        if is_news:
            await self.enqueue_event(TaskStatusUpdateEvent(**self._ids, status=status))

    async def finish(self, *, has_failed: bool) -> None:
        """Send the ending that the executor chose, except that a task whose function failed has failed."""
        ending = self._ending
        if isinstance(ending, Message):
            if not (self.was_suspended or has_failed):
                await self._queue.enqueue_event(ending)
                return
            ending.task_id, ending.context_id = self._binding.task_id, self._binding.context_id
            ending = TaskStatus(state=_COMPLETED, message=ending)
        if ending is not None:
            ending.state = _FAILED if has_failed and ending.state == _COMPLETED else ending.state
            await self._update(ending, self._ending_metadata)

    async def ask(self, view: Continuation, suspension: Mapping[str, Any], remark: str | None = None) -> None:
        if view.status != "pending":
            remark = "It was approved, and is running. Send this task any message later, to get the result."
        task = project(replace(apps.for_client(view), status="pending"), self._binding).payload
        status = ParseDict(task["status"], TaskStatus())
        status.message.message_id = uuid.uuid4().hex
        status.ClearField("timestamp")
        if remark:
            status.message.parts.append(Part(text=remark))
        await self._update(status, {_KEY: {**suspension, **task["metadata"][_KEY]}})

    async def set_state(
        self, state: "TaskState", text: str | None, suspension: Mapping[str, Any] | None = None
    ) -> None:
        status = TaskStatus(state=state)
        if text:
            parts, id = [Part(text=text)], uuid.uuid4().hex
            status.message.CopyFrom(Message(**self._ids, message_id=id, role=Role.ROLE_AGENT, parts=parts))
        await self._update(status, {_KEY: suspension} if suspension else {})

    async def _update(self, status: TaskStatus, metadata: dict[str, Any]) -> None:
        if not self._exists:
            await self._enqueue_task(
                Task(
                    id=self._binding.task_id, context_id=self._binding.context_id, status={"state": _WORKING}
                )
            )
        if not status.HasField("timestamp"):
            status.timestamp.GetCurrentTime()
        event = TaskStatusUpdateEvent(**self._ids, status=status, metadata=metadata or None)
        await self._queue.enqueue_event(event)

    @property
    def _ids(self) -> dict[str, Any]:
        return {"task_id": self._binding.task_id, "context_id": self._binding.context_id}


async def _end_early(
    context: RequestContext, task: _TaskEvents, suspension: Mapping[str, Any], state: "TaskState", text: str
) -> None:
    """End the task without running the executor again, and withdraw whatever else it had asked."""
    questions = await frameworks.withdraw(_tool_call(context, suspension["message_id"]), TOOL_ENDED)
    await task.set_state(state, frameworks.with_finished_steps(text, questions))


def _queued_messages(context: RequestContext) -> int | None:
    """How many of the task's messages wait behind this one, such as the second click of a double click.

    They were sent before the next question was asked, so they must not answer it. The SDK has no public way
    to tell. None if its private one has changed, and the first reply then has to name its question.
    """
    with suppress(AttributeError, KeyError):
        for running in asyncio.all_tasks():
            if running.get_name() == f"producer:{context.task_id}":
                return cast("Any", running.get_coro()).cr_frame.f_locals["self"]._request_queue.qsize()
    return None


def _asks(status: TaskStatus) -> bool:
    return status.state in (_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)


def _binding(context: RequestContext) -> Binding:
    return Binding(context.task_id or "", context.context_id or "")


def _client_of(context: RequestContext) -> AppClient:
    user = context.call_context.user
    if user.is_authenticated:
        return AppClient.of("user", context.tenant, user.user_name, name=user.user_name)
    return AppClient.of("conversation", context.tenant, context.context_id)


def _tool_call(context: RequestContext, message_id: str | None) -> ToolCall:
    """A task is one tool call, and each message that the executor handles is a turn."""
    return ToolCall("a2a", context.task_id or "", message_id, spans_agent_runs=True)


def _suspension_of(context: RequestContext) -> dict[str, Any] | None:
    """What `ask` recorded in the task, if that has not been dealt with."""
    metadata = MessageToDict(context.current_task.metadata) if context.current_task else {}
    match metadata.get(_KEY):
        case {"id": str(), "message_id": str()}:
            return cast("dict[str, Any]", metadata[_KEY])
        case _:
            return None


def _as_first_sent(context: RequestContext, suspension: Mapping[str, Any]) -> RequestContext:
    """The request that was suspended, under the authentication of the present one."""
    assert context.current_task is not None
    task = Task()
    task.CopyFrom(context.current_task)
    task.status.CopyFrom(TaskStatus(state=_WORKING))
    message = next(each for each in task.history if each.message_id == suspension["message_id"])
    request = SendMessageRequest(
        message=message, configuration=context.configuration, metadata=suspension.get("request_metadata")
    )
    return RequestContext(
        context.call_context, request, context.task_id, context.context_id, task, context.related_tasks
    )
