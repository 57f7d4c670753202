"""The AG-UI agent. A run applies the answers that it brings, then shows what is waiting in its thread."""

import logging
from collections import deque
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import anyio.lowlevel
import pydantic_core
from ag_ui.core import RunAgentInput
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from ...adapters import ag_ui
from ...core import Continuation, Continuations, Limits, Refusal, listing, values
from ...core.limits import check_json
from ...core.text import shorten
from ..turns import Turn
from ..web.problems import Rejection, retry_after
from ..web.runtime import Runtime, media_type_of

RECEIPTS = "ag-ui-receipts"

# An answer may be as deep as the limit, and is nested in the body, its `resume` list and an entry.
_ENVELOPE_DEPTH = 3
# A run issues no more interrupts than one request can answer, at about this many bytes each.
_ENTRY_BYTES = 256
_MOST_INTERRUPTS = 250

logger = logging.getLogger(__name__)

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Run:
    binding: ag_ui.Binding
    parent_run_id: str | None
    messages: list[Json]
    state: Any
    resume: list[Json]


@asynccontextmanager
async def mount_surface(runtime: Runtime) -> AsyncGenerator[list[BaseRoute]]:
    async def run_agent(request: Request) -> Response:
        service = runtime.service_for(request.scope, "ag-ui")
        # The specification wants an HTTP error, not a stream, for whatever is refused before the run starts.
        if media_type_of(request) != "application/json":
            raise Rejection(415, "INVALID_REQUEST", "Send the run's input as application/json.")
        run = await service.run_in_thread(partial(_parse, await request.body(), service.limits))
        events = [ag_ui.run_started(run.binding, run.parent_run_id)]
        headers = None
        try:
            events += await _execute(run, service, runtime.settings.url_hosts)
        except Refusal as refusal:
            logger.debug("An AG-UI run was refused: %s", refusal.code)
            events.append(ag_ui.run_error(refusal))
            headers = retry_after(refusal)
        # A run never waits for a person, so all its events are sent at once. Clients cannot parse CRLF.
        stream = b"".join(b"data: " + values.encode(event) + b"\n\n" for event in events)
        return Response(stream, media_type="text/event-stream", headers=headers)

    yield [Route(path, run_agent, methods=["POST"]) for path in ("/ag-ui", "/ag-ui/")]


def _parse(raw: bytes, limits: Limits) -> _Run:
    try:
        decoded = pydantic_core.from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal("INVALID_REQUEST", f"The body is not valid JSON: {error}. Correct it.") from None
    if not isinstance(decoded, dict):
        raise Refusal("INVALID_REQUEST", "The body is not a JSON object. Send a RunAgentInput.")
    body = cast("Json", decoded)
    check_json(body, "body", replace(limits, max_json_depth=limits.max_json_depth + _ENVELOPE_DEPTH))
    try:
        RunAgentInput.model_validate(body, by_alias=True, by_name=False)
    except ValidationError as error:
        # A newer client may know more kinds of message and of content, which must not fail its run.
        for each in error.errors(include_input=False):
            if each["type"] != "union_tag_invalid" and not _is_parts_for_text(each["loc"], body):
                where = shorten(".".join(map(str, each["loc"])), 80)
                raise Refusal("INVALID_REQUEST", f"`{where}`: {each['msg']}. Send a RunAgentInput.") from None
    if not all(isinstance(message.get("id"), str) for message in body["messages"]):
        raise Refusal("INVALID_REQUEST", "A message has no `id`. Give each one.")
    return _Run(
        ag_ui.Binding(body["threadId"], body["runId"]),
        body.get("parentRunId"),
        body["messages"],
        body.get("state"),
        body.get("resume") or [],
    )


def _is_parts_for_text(where: tuple[int | str, ...], body: Json) -> bool:
    """Whether this error only says that a list of parts is not text.

    Content may be either, so Pydantic reports that too when a list has an unknown part.
    """
    match where:
        case ("messages", int(index), _, "content", "str"):
            return isinstance(body["messages"][index]["content"], list)
        case _:
            return False


async def _execute(run: _Run, service: Continuations, url_hosts: Collection[str]) -> list[Json]:
    batch = await _apply_batch(run, service) if run.resume else {}
    pending = await _pending(run.binding.thread_id, service)
    if pending:
        receipt = ag_ui.receipt_for(pending, run.binding, service.caller.name)
        if await service.store.records.get(RECEIPTS, receipt.name) is None:
            await service.store.records.put(RECEIPTS, receipt.name, receipt.to_json(), 0, receipt.expires_at)
    settled = [view for view in batch.values() if view is not None and view.status != "pending"]
    room = service.limits.max_request_bytes // 2
    return [
        *await Turn().after(ag_ui.transcript, pending, settled, run.messages, run.state, room),
        ag_ui.run_finished(run.binding, pending, batch, url_hosts, caller=service.caller),
    ]


async def _apply_batch(run: _Run, service: Continuations) -> dict[str, Continuation | None]:
    """Commit the run's answers together. Return each one's continuation, or None if it was deleted."""
    caller = service.caller.name
    ids: list[str] = [entry["interruptId"] for entry in run.resume]
    record = await service.store.records.get(RECEIPTS, ag_ui.receipt_name(caller, run.binding.thread_id, ids))
    receipt = None if record is None else ag_ui.InterruptReceipt.from_json(record.value)
    views = await _existing_views(receipt.ids if receipt else (), service)
    changes = ag_ui.check_batch(receipt, run.resume, views.values(), run.binding, caller, service.limits)
    views |= {view.id: view for view in await service.settle(changes)}
    return {id: views.get(id) for id in ids}


async def _existing_views(ids: Iterable[str], service: Continuations) -> dict[str, Continuation]:
    views: dict[str, Continuation] = {}
    for id in ids:
        try:
            views[id] = await service.get(id)
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND":
                raise
        await anyio.lowlevel.checkpoint()
    return views


async def _pending(thread: str, service: Continuations) -> list[Continuation]:
    """The thread's oldest waiting pauses, as many as one commit can answer. Later runs show the rest."""
    most = max(1, min(_MOST_INTERRUPTS, service.limits.max_request_bytes // _ENTRY_BYTES))
    found: deque[tuple[Continuation, int]] = deque()
    weight = 0
    async for view in service.newest_pending(thread, None):
        found.append((view, listing.weight(view)))
        weight += found[-1][1]
        while len(found) > most or weight - found[0][1] >= listing.PAGE_SIZE:
            weight -= found.popleft()[1]
    return [view for view, _ in reversed(found)]
