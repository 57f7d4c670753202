"""Pydantic AI's AG-UI adapter, with each gated tool's question as an interrupt.

A run first records the replies in `resume`, and then replays the tool calls that were waiting, each with a
bare approval. That approval grants nothing: the gate looks at the record again.

The history comes from the client, who could change a call's arguments. So an interrupt's id names its
question as well as its tool call, and a reply answers only that question. A call with other arguments is
another question, and is interrupted again.
"""

import logging
from collections.abc import AsyncIterator, Generator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

from starlette.requests import Request

from ...core import Continuation, Refusal
from .. import apps, frameworks
from ..ag_ui import Binding, run_finished
from ..ag_ui.batches import approval_answer
from ..ag_ui.runs import NAMESPACE
from ..apps import AppClient, Approver, Channel
from ..frameworks import ToolCall
from .approvals import Approvals

with frameworks.needs_extra("ag-ui"):
    from ag_ui.core import (
        AssistantMessage,
        BaseEvent,
        Interrupt,
        ResumeEntry,
        RunErrorEvent,
        RunFinishedEvent,
        RunFinishedInterruptOutcome,
        ToolMessage,
    )
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied, UserError
    from pydantic_ai.exceptions import RunCancelled
    from pydantic_ai.ui.ag_ui import AGUIAdapter

logger = logging.getLogger("pausemesh.ag_ui")

_OF_PYDANTIC_AI = "int-"
"""How the id of one of Pydantic AI's own interrupts begins. Ours is `QUESTION:TOOL_CALL`."""
_FAILED = "The run failed."
_RUNNING = "It was approved, and is running. Reply again later, to get the result."


@dataclass
class _ApprovalsFor(Approvals):
    """Also names the client for the agent's own `Approvals`, whichever of the two comes first."""

    client: AppClient | None = None

    async def wrap_tool_execute(self, ctx: RunContext[Any], **given: Any) -> Any:
        assert self.client is not None
        with apps.serving(self.client):
            return await super().wrap_tool_execute(ctx, **given)

    async def before_node_run(self, ctx: RunContext[Any], **given: Any) -> Any:
        assert self.client is not None
        with apps.serving(self.client):
            return await super().before_node_run(ctx, **given)


@dataclass
class ApprovalAdapter(AGUIAdapter[Any, Any]):
    _request: Request = field(init=False)
    _approver: Approver[Request] | None = field(init=False)
    _conversation: str = field(init=False, default="")
    _client: AppClient = field(init=False)
    _replies: dict[str, apps.Reply] = field(init=False, default_factory=dict[str, apps.Reply])
    """By the question's id."""
    _refusal: Refusal | None = field(init=False, default=None)
    """Why the client's replies were refused. No other error is shown to the client."""

    @classmethod
    async def from_request(cls, request: Request, **options: Any) -> Self:
        approver = options.pop("approver")
        adapter = cast("Self", await super().from_request(request, **options))
        adapter._request, adapter._approver = request, approver
        return adapter

    def _client_of(self, user_id: str | None) -> AppClient:
        """An app that authenticates in its endpoint, as is usual in FastAPI, names its user in `user_id`."""
        if user := AppClient.of_user(self._request.scope):
            return user
        if user_id:
            return AppClient.of("user", self.conversation_scope, user_id, name=user_id)
        return AppClient.of("conversation", self.conversation_scope, self._conversation)

    @cached_property
    def deferred_tool_results(self) -> DeferredToolResults | None:
        """The replies to Pydantic AI's own interrupts."""
        theirs = [each for each in self.run_input.resume or () if not _is_ours(each)]
        run_input = self.run_input.model_copy(update={"resume": theirs})
        return AGUIAdapter(agent=self.agent, run_input=run_input).deferred_tool_results

    def run_stream_native(self, **options: Any) -> AsyncIterator[Any]:
        self._conversation = options.get("conversation_id") or self.run_input.thread_id
        self._client = self._client_of(options.get("user_id"))
        output_type = options.get("output_type") or self.agent.output_type
        if DeferredToolRequests not in _flattened(output_type):
            options["output_type"] = [output_type, DeferredToolRequests]
        options["capabilities"] = [*(options.get("capabilities") or ()), _ApprovalsFor(client=self._client)]
        run = super().run_stream_native

        async def events() -> AsyncIterator[Any]:
            try:
                results = await self._take_replies(options.pop("deferred_tool_results", None))
                async with aclosing(cast("Any", run(deferred_tool_results=results, **options))) as stream:
                    async for event in stream:
                        yield event
            except RunCancelled:
                raise
            except Exception as error:
                if isinstance(error, UserError) and "output validators" in error.message:
                    error.add_note("Add `DeferredToolRequests` to the `output_type` of the `Agent` itself.")
                if error is not self._refusal:
                    logger.exception("an AG-UI run failed")
                raise

        return events()

    async def _take_replies(self, given: DeferredToolResults | None) -> DeferredToolResults | None:
        """Record the replies, unless one of them is wrong. Return what continues the tool calls."""
        try:
            theirs = given or self.deferred_tool_results or DeferredToolResults()
        except UserError as error:
            raise self._refuse(Refusal("INVALID_REQUEST", error.message)) from None
        entries = list(filter(_is_ours, self.run_input.resume or ()))
        if len({entry.interrupt_id for entry in entries}) < len(entries):
            raise self._refuse(
                Refusal("INVALID_REQUEST", "`resume` names one interrupt twice. Name each once.")
            )
        checked = [await self._check(entry) for entry in entries]
        # A call that has no reply may have been answered elsewhere. If not, it is interrupted again.
        approvals: dict[str, Any] = {id: True for id in self._unfinished_calls() if await self._questions(id)}
        person = await apps.person_of(self._approver, self._request, "ag-ui") if checked else None
        for call_id, channel, view, answer in checked:
            reply = await apps.take_reply(channel, view, self._client, person, answer)
            self._replies[view.id] = reply
            approvals[call_id] = ToolDenied("The user withdrew the request.") if reply.is_withdrawn else True
        results = replace(theirs, approvals=approvals | theirs.approvals)
        return results if results.approvals or results.calls else None

    async def _check(self, entry: ResumeEntry) -> tuple[str, Channel, Continuation, dict[str, Any] | None]:
        id, _, call_id = entry.interrupt_id.partition(":")
        has_own_history = self.manage_message_history == "server" or self.conversation_store is not None
        is_waiting = has_own_history or call_id in self._unfinished_calls()
        for channel, view in await self._questions(call_id) if is_waiting else ():
            if view.id != id:
                continue
            if entry.status == "cancelled":
                return call_id, channel, view, None
            try:
                return call_id, channel, view, apps.checked_answer(view, _answer_in(entry.payload))
            except Refusal as refusal:
                message = refusal.message.replace("/arguments", "/editedArgs")
                raise self._refuse(
                    Refusal(refusal.code, f"Interrupt {entry.interrupt_id}: {message}")
                ) from None
        advice = "Nothing was changed. Run without `resume` to see what is open."
        raise self._refuse(
            Refusal("NOT_FOUND", f"No tool call of yours in this thread waits for that interrupt. {advice}")
        )

    def _refuse(self, refusal: Refusal) -> Refusal:
        self._refusal = refusal
        return refusal

    async def _questions(self, call_id: str) -> list[tuple[Channel, Continuation]]:
        return await frameworks.questions_of(ToolCall(self._conversation, call_id, None, client=self._client))

    def _unfinished_calls(self) -> list[str]:
        """The tool calls of the model's last message that have no result in the client's history."""
        ids: list[str] = []
        for message in self.run_input.messages:
            if isinstance(message, AssistantMessage):
                ids = [call.id for call in message.tool_calls or ()]
            elif isinstance(message, ToolMessage) and message.tool_call_id in ids:
                ids.remove(message.tool_call_id)
        return ids

    async def transform_stream(
        self, stream: Any, on_complete: Any = None, on_cancel: Any = None
    ) -> AsyncIterator[BaseEvent]:
        events = super().transform_stream(stream, on_complete, on_cancel)
        async with aclosing(cast("Any", events)):
            async for event in events:
                if isinstance(event, RunErrorEvent):
                    event.code = self._refusal and self._refusal.code
                    event.message = self._refusal.message if self._refusal else _FAILED
                elif isinstance(event, RunFinishedEvent):
                    await self._describe_questions(event)
                yield event

    async def _describe_questions(self, event: RunFinishedEvent) -> None:
        """Put our questions in place of the plain interrupts, and say what became of the replies."""
        binding = Binding(event.thread_id, event.run_id)
        if isinstance(event.outcome, RunFinishedInterruptOutcome):
            event.outcome.interrupts = [
                await self._interrupt(each, binding) for each in event.outcome.interrupts
            ]
        if self._replies:
            views = {id: apps.for_client(reply.view) for id, reply in self._replies.items()}
            event.result = result = run_finished(binding, [], views)["result"]
            for shown, reply in zip(result["continuations"], self._replies.values(), strict=True):
                del shown["next"]
                shown |= {"why_not": reply.remark} if reply.remark else {}

    async def _interrupt(self, plain: Interrupt, binding: Binding) -> Interrupt:
        id, call_id = (plain.metadata or {}).get(NAMESPACE), plain.tool_call_id or ""
        views = [view for _, view in await self._questions(call_id) if view.id == id] if id else []
        if not views:
            return plain
        view, reply = views[0], self._replies.get(views[0].id)
        shown = replace(apps.for_client(view), status="pending")
        (interrupt,) = run_finished(binding, [shown])["outcome"]["interrupts"]
        if why_not := _RUNNING if view.work == "held" else reply and reply.remark:
            interrupt["message"] += f"\n\n{why_not}"
            interrupt["metadata"][NAMESPACE]["why_not"] = why_not
        return Interrupt.model_validate(interrupt | {"id": f"{id}:{call_id}", "toolCallId": call_id})


def _is_ours(entry: ResumeEntry) -> bool:
    return not entry.interrupt_id.startswith(_OF_PYDANTIC_AI)


def _answer_in(payload: Any) -> Any:
    """A client that was written for Pydantic AI's own interrupts sends its comment as `reason`."""
    answer = approval_answer(payload)
    if not isinstance(answer, dict):
        return answer
    members = cast("dict[str, Any]", answer).items()
    return {"comment" if name == "reason" else name: value for name, value in members if value is not None}


def _flattened(output_type: Any) -> Generator[Any]:
    if isinstance(output_type, Sequence):
        for each in cast("Sequence[Any]", output_type):
            yield from _flattened(each)
    else:
        yield output_type
