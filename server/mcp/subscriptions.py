"""Resource and task notifications. They come from the store, so they cover changes made by any process."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from pydantic import TypeAdapter

from ...adapters.mcp.tasks import POLL_SECONDS
from ...core import Continuation, Continuations, Refusal
from ...core.ports import Watch
from .calls import Context, McpCall, background_of, protocol_error
from .resources import id_in, resource_error
from .tasks import describe_task, require_extension, view_of_task

Json = dict[str, Any]
Notify = Callable[[str, Json], Awaitable[None]]
Follower = Callable[[], Coroutine[None, None, None]]

_RETRY_SECONDS = 1
_UNLISTED_EVENTS = ("progressed", "steered", "stop_requested")
_TASK_IDS = TypeAdapter(list[str])


def serve_subscriptions(server: Server, call_of: Callable[[Context], McpCall]) -> None:
    async def subscribe(context: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        service, background = call_of(context).service, background_of(context)
        if params.uri not in background:
            watches = ExitStack()
            try:
                view = await service.get(id_in(params.uri))
                watch = watches.enter_context(service.watch(view.id))
            except Refusal as refusal:
                raise resource_error(refusal, context.protocol_version) from None
            follow = partial(_follow_resource, service, watch, view, params.uri, _notifier(context, None))
            background.start(params.uri, follow, watches.close)
        return types.EmptyResult()

    async def unsubscribe(context: Context, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        await background_of(context).stop(params.uri)
        return types.EmptyResult()

    async def listen(context: Context, params: types.SubscriptionsListenRequestParams) -> None:
        await _listen(call_of(context), params.notifications)

    server.add_request_handler("resources/subscribe", types.SubscribeRequestParams, subscribe)
    server.add_request_handler("resources/unsubscribe", types.UnsubscribeRequestParams, unsubscribe)
    server.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, listen)


async def _listen(call: McpCall, wanted: types.SubscriptionFilter) -> None:
    """Notify until the host ends the request.

    What the caller may not see is treated as if it did not exist.
    """
    service, notify = call.service, _notifier(call.context, call.context.request_id)
    task_ids = _TASK_IDS.validate_python((wanted.model_extra or {}).get("taskIds") or [])
    if task_ids:
        require_extension(call.context)
    # The tools never change, so agreeing to this costs nothing.
    agreed: Json = {"toolsListChanged": True} if wanted.tools_list_changed else {}
    followers: list[Follower] = []
    with ExitStack() as watches:
        try:
            for uri in _distinct(call, wanted.resource_subscriptions or []):
                if view := await _if_visible(lambda uri=uri: service.get(id_in(uri))):
                    watch = watches.enter_context(service.watch(view.id))
                    followers.append(partial(_follow_resource, service, watch, view, uri, notify))
                    agreed.setdefault("resourceSubscriptions", []).append(uri)
            for id in _distinct(call, task_ids):
                if view := await _if_visible(partial(view_of_task, call, id)):
                    watch = watches.enter_context(service.watch(view.id))
                    followers.append(partial(_follow_task, call, watch, id, notify))
                    agreed.setdefault("taskIds", []).append(id)
            if wanted.resources_list_changed:
                watch = watches.enter_context(service.watch())
                followers.append(partial(_follow_list, service, watch, await service.store.log.end(), notify))
                agreed["resourcesListChanged"] = True
            if not followers:
                watches.enter_context(service.watch(""))  # An idle stream counts as an open wait too.
        except Refusal as refusal:
            raise protocol_error(refusal) from None
        await notify("notifications/subscriptions/acknowledged", {"notifications": agreed})
        async with anyio.create_task_group() as group:
            for follower in followers:
                group.start_soon(follower)
            await anyio.sleep_forever()


def _distinct(call: McpCall, names: Sequence[str]) -> list[str]:
    if len(names) > (most := call.service.limits.max_page_items):
        raise Refusal("TOO_LARGE", f"One stream follows at most {most} resources or tasks. Open several.")
    return list(dict.fromkeys(names))


async def _if_visible(read: Callable[[], Awaitable[Continuation]]) -> Continuation | None:
    try:
        return await read()
    except Refusal as refusal:
        if refusal.code == "NOT_FOUND":
            return None
        raise


def _notifier(context: Context, stream: types.RequestId | None) -> Notify:
    """Notifications go on the `subscriptions/listen` request `stream`, or on the connection if it is None."""
    meta = {} if stream is None else {"_meta": {SUBSCRIPTION_ID_META_KEY: stream}}

    async def notify(method: str, params: Json) -> None:
        notice = types.Notification[Json, str](method=method, params=params | meta)
        await context.session.send_notification(cast("types.ServerNotification", notice), stream)

    return notify


async def _check_on_change(
    watch: Watch, check: Callable[[], Awaitable[bool]], every: float | None = None
) -> None:
    """Call `check` now and after each change, until it returns False.

    Retry while the store is unavailable.
    """
    while True:
        try:
            if not await check():
                return
        except Refusal as refusal:
            if refusal.code == "NOT_FOUND":
                return
            await anyio.sleep(_RETRY_SECONDS)
        else:
            await watch.changed(every)


async def _follow_resource(
    service: Continuations, watch: Watch, seen: Continuation, uri: str, notify: Notify
) -> None:
    id, version = seen.id, seen.version

    async def check() -> bool:
        nonlocal version
        view = await _if_visible(partial(service.get, id))
        if view is None or view.version != version:
            await notify("notifications/resources/updated", {"uri": uri})
        version = view.version if view else version
        return view is not None

    await _check_on_change(watch, check)


async def _follow_task(call: McpCall, watch: Watch, id: str, notify: Notify) -> None:
    sent: Json = {}

    async def check() -> bool:
        nonlocal sent
        view = await view_of_task(call, id)
        if (task := await describe_task(call, view, id)) != sent:
            await notify("notifications/tasks", sent := task)
        return view.status == "pending"

    # Opening or closing a prompt adds no event to wake the watch, so poll as well.
    await _check_on_change(watch, check, POLL_SECONDS)


async def _follow_list(service: Continuations, watch: Watch, cursor: str, notify: Notify) -> None:
    async def check() -> bool:
        nonlocal cursor
        while True:
            entries, after = await service.feed(cursor, 500)
            if after == cursor:
                return True
            cursor = after
            if any(entry.event.type not in _UNLISTED_EVENTS for entry in entries):
                await notify("notifications/resources/list_changed", {})

    await _check_on_change(watch, check)
