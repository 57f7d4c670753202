"""Carries out A2A's operations on continuations. A task is a continuation, so there is no task store."""

import logging
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types.a2a_pb2 import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    InternalError,
    InvalidParamsError,
    InvalidRequestError,
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a.utils.task import apply_history_length, validate_history_length
from google.protobuf.json_format import MessageToDict, ParseDict

from ....adapters.a2a import check_reply, our_binding, project, read_request, receipt_for
from ....adapters.a2a.messages import is_only_text, refuse_stray_reply
from ....core import Code, Continuation, Continuations, Refusal
from ....core.decisions import key_of
from ....core.errors import is_outage
from ...turns import Turn
from ...web.problems import retry_after
from ...web.runtime import Runtime
from . import listing

OUTCOME = "pausemesh.a2a.outcome"
"""A key in the ASGI scope, set once a request reaches the handler. It holds the refusal's code, or None."""
HEADERS = "pausemesh.a2a.headers"
"""A key in the ASGI scope, set after a refusal. It holds the headers for the response."""
_SETTLED: tuple[Code, ...] = ("ALREADY_RESUMED", "CANCELLED", "EXPIRED")

logger = logging.getLogger("pausemesh.a2a")
_ERRORS: Mapping[Code, type[A2AError]] = {
    "NOT_FOUND": TaskNotFoundError,
    "NOT_ALLOWED": InvalidRequestError,
    "BUSY": InternalError,
    "STORE_UNAVAILABLE": InternalError,
    "UNSUPPORTED_VERSION": InternalError,
    **dict.fromkeys(_SETTLED, UnsupportedOperationError),
}
_NO_PUSH = "This agent sends no push notifications. Subscribe to the task instead."


class Handler(RequestHandler):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        with _as_a2a_errors(context):
            service = self._service(context)
            validate_history_length(params.configuration)
            if params.configuration.HasField("task_push_notification_config"):
                raise PushNotificationNotSupportedError(_NO_PUSH)
            if any(part.WhichOneof("content") in ("raw", "url") for part in params.message.parts):
                raise ContentTypeNotSupportedError("This agent takes no files. Send text or a data part.")
            message = await service.run_in_thread(partial(MessageToDict, params.message))
            if params.message.task_id:
                asked = await service.get(params.message.task_id)
                reply = await Turn().after(check_reply, message, receipt_for(asked, our_binding(asked)))
                view = await service.perform("resume", reply)
            else:
                view = await _pause(service, message)
            return apply_history_length(await self._task(view, context), params.configuration)

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        """Yield one event. The task has at once either ended or needs input, and both close this stream."""
        yield await self.on_message_send(params, context)

    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        with _as_a2a_errors(context):
            validate_history_length(params)
            view = await self._service(context).get(_required_id(params.id))
            return apply_history_length(await self._task(view, context), params)

    async def on_list_tasks(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        with _as_a2a_errors(context):
            service = self._service(context)
            validate_history_length(params)
            size = params.page_size if params.HasField("page_size") else listing.DEFAULT_PAGE_SIZE
            found = await listing.find(service, params, size)
            tasks = [apply_history_length(await self._task(view, context), params) for view in found.views]
            return ListTasksResponse(
                tasks=tasks, next_page_token=found.token, page_size=size, total_size=found.total
            )

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        with _as_a2a_errors(context):
            given = {"id": _required_id(params.id), "reason": MessageToDict(params.metadata).get("reason")}
            try:
                return await self._task(await self._service(context).perform("cancel", given), context)
            except Refusal as refusal:
                # A cancel has no message id, so a retry is recognised by the task being cancelled already.
                if refusal.code == "CANCELLED" and refusal.continuation is not None:
                    return await self._task(refusal.continuation, context)
                if refusal.code in _SETTLED:
                    raise _a2a_error(refusal, TaskNotCancelableError) from None
                raise

    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_a2a_errors(context):
            service = self._service(context)
            view = await service.get(_required_id(params.id))
            if view.status != "pending":
                raise UnsupportedOperationError(
                    "This task has ended. Get it to see how.", {"taskId": view.id, "status": view.status}
                )
            with service.watch(view.id):
                pass  # Too many open waits are refused here, before the response has begun.
            yield await self._task(view, context)
            del view  # A long question need not stay in memory for days.
            if (ended := await self._wait_until_settled(service, params.id)) is None:
                return
            task = await self._task(ended, context)
            for artifact in task.artifacts:
                yield TaskArtifactUpdateEvent(
                    task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True
                )
            yield TaskStatusUpdateEvent(
                task_id=task.id, context_id=task.context_id, status=task.status, metadata=task.metadata
            )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError("There is no extended card. The public one is complete.")

    async def on_create_task_push_notification_config(
        self, params: Any, context: ServerCallContext
    ) -> NoReturn:
        raise PushNotificationNotSupportedError(_NO_PUSH)

    on_get_task_push_notification_config = on_create_task_push_notification_config
    on_list_task_push_notification_configs = on_create_task_push_notification_config
    on_delete_task_push_notification_config = on_create_task_push_notification_config

    async def _wait_until_settled(self, service: Continuations, id: str) -> Continuation | None:
        """The continuation once it is settled, or None if the server stops first."""
        with self._runtime.shutdown.interruptible():
            return await service.wait(id)
        return None

    def _service(self, context: ServerCallContext) -> Continuations:
        return self._runtime.service_for(context.state["scope"], "a2a")

    async def _task(self, view: Continuation, context: ServerCallContext) -> Task:
        def convert() -> Task:
            projection = project(view, our_binding(view), url_hosts=self._runtime.settings.url_hosts)
            return ParseDict(projection.payload, Task())

        return await self._service(context).run_in_thread(convert)


def _a2a_error(refusal: Refusal, kind: type[A2AError] | None = None) -> A2AError:
    message = refusal.message
    if refusal.code in ("STORE_UNAVAILABLE", "UNSUPPORTED_VERSION"):
        if not is_outage(refusal):
            logger.error("store refused", extra={"facts": {"code": refusal.code}})
        # The store's own message would reveal its path.
        message = "The store cannot be used just now. Try again, with the same message id."
    data = {"code": refusal.code}
    if refusal.continuation is not None:
        data |= {"taskId": refusal.continuation.id, "status": refusal.continuation.status}
    return (kind or _ERRORS.get(refusal.code, InvalidParamsError))(message, data)


@contextmanager
def _as_a2a_errors(context: ServerCallContext) -> Generator[None]:
    scope = context.state["scope"]
    scope[OUTCOME] = None
    try:
        yield
    except A2AError:
        raise
    except Refusal as refusal:
        scope[OUTCOME], scope[HEADERS] = refusal.code, retry_after(refusal)
        raise _a2a_error(refusal) from None
    except Exception:
        logger.exception("request failed")
        raise InternalError("The server failed. Its log says where.") from None


async def _pause(service: Continuations, message: dict[str, Any]) -> Continuation:
    request = await Turn().after(read_request, message)
    if "thread" in request and is_only_text(message):
        key = key_of("pause", service.caller, request)
        is_retry = key is not None and await service.store.log.find(key.mark)
        if not is_retry:
            async for view in service.newest_pending(request["thread"]):
                refuse_stray_reply(request.get("message", ""), [view], service.limits)
    return await service.perform("pause", request)


def _required_id(id: str) -> str:
    if not id:
        raise Refusal("INVALID_REQUEST", "`id` is required. Give the task's.")
    return id
