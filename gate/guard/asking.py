"""Asks the person as `pause` does: in the host's form if the whole action fits, or else on a web page."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import anyio
import anyio.abc

from ...adapters.mcp import (
    Binding,
    FormReceipt,
    Prompt,
    check_reply,
    form_for,
    receipt_for,
    request_for,
)
from ...adapters.mcp.hosts import Screen, host_named
from ...adapters.mcp.local_host import LocalHost
from ...adapters.mcp.prompts import PromptModes, inbox_prompt_for
from ...core import Continuation, Continuations, Refusal
from ...library.connection import AsyncConnection, note, where_to_answer
from ...server.inbox.local import LocalInbox
from .messages import Id, Message
from .relay import Relay, RelayedCall

log = logging.getLogger("pausemesh.guard")

_PROGRESS_SECONDS = 5


class InputRequired(Exception):
    """From revision 2026-07-28, a prompt is returned as the call's result, and the host repeats the call."""

    def __init__(self, request: Message, receipt: FormReceipt) -> None:
        self.request, self.receipt = request, receipt


class Prompter:
    """Chooses how to prompt the person. There is one for as long as the store is open."""

    def __init__(self, relay: Relay, mesh: AsyncConnection) -> None:
        self.relay, self.mesh = relay, mesh
        # A team's server takes an approval only from a person's own key, and so not from a form here.
        self.service = mesh.operations if isinstance(mesh.operations, Continuations) else None
        self._inbox = self.service and LocalInbox(mesh.settings, self.service)
        self.on_screen: set[str] = set()
        """The questions that have a prompt open, so that a second call with the same question shows no other.
        """

    async def aclose(self) -> None:
        if self._inbox:
            await self._inbox.__aexit__()

    @asynccontextmanager
    async def prompting(self, call: RelayedCall, *, waits: bool) -> AsyncGenerator["PendingPrompt"]:
        """The body of the `with` is cancelled if the person declines the prompt."""
        failure = None
        async with anyio.create_task_group() as group:
            prompt = PendingPrompt(self, call, group, waits)
            try:
                yield prompt
            except Exception as error:  # If it were raised here, the task group would wrap it.
                failure = error
            finally:
                group.cancel_scope.cancel()
                with anyio.move_on_after(1, shield=True):
                    await prompt.close()
        if failure:
            raise failure

    async def prompt_for(self, call: RelayedCall, view: Continuation) -> Prompt | None:
        screen = _screen_of(call)
        modes = PromptModes.of(call.capabilities.get("elicitation"), call.revision, screen.host)
        if self.service and modes.forms and (form := form_for(view, call.revision, screen=screen)):
            return form
        if not modes.urls:
            return None
        try:
            url = (
                await self._inbox.link(view.id)
                if self._inbox
                else f"{self.mesh.settings.url}/inbox/{view.id}"
            )
        except OSError:
            log.exception("the inbox could not be started")
            return None
        return inbox_prompt_for(view, url, call.revision)


class PendingPrompt:
    """The prompt and the progress notifications of one request, while its question waits for an answer."""

    def __init__(
        self, prompter: Prompter, call: RelayedCall, group: anyio.abc.TaskGroup, waits: bool
    ) -> None:
        self._prompter, self._relay, self._mesh = prompter, prompter.relay, prompter.mesh
        self._call, self._group, self._waits = call, group, waits
        self._shown: tuple[Id, FormReceipt] | None = None
        self._has_opened_link = False
        self.id = ""

    async def reach(self, view: Continuation, waits: bool) -> None:
        self.id, call = view.id, self._call
        prompt = await self._prompter.prompt_for(call, view) if self._waits else None
        if prompt is None:
            self._group.start_soon(self._keep_sending_progress, view)
            # This process outlives the call, so the page is worth opening even if the call does not wait.
            await self._mesh.reach(view, True)
            return
        note(where_to_answer(self._mesh.settings, view, True))
        receipt = receipt_for(prompt, view, "")
        request = request_for(prompt, Binding(call.revision), receipt.nonce)
        if call.request_meta:
            raise InputRequired(request, receipt)
        self._group.start_soon(self._keep_sending_progress, view)
        if view.id not in self._prompter.on_screen:
            self._prompter.on_screen.add(view.id)
            self._shown = (
                await self._relay.prompt(request, lambda reply: self._handle_reply(receipt, reply)),
                receipt,
            )

    async def resume(self, receipt: FormReceipt, reply: Message) -> Continuation:
        self.id = receipt.id
        await self._handle_reply(receipt, reply)
        if (view := await self._mesh.get(receipt.id)).status == "pending":
            self._group.start_soon(self._keep_sending_progress, view)
        return view

    async def _handle_reply(self, receipt: FormReceipt, reply: Message) -> None:
        """Hosts also cancel and submit prompts unseen. That is not an answer, so the wait goes on."""
        if reply.get("action") == "decline":
            self._group.cancel_scope.cancel()
        self._has_opened_link = receipt.mode == "url" and reply.get("action") == "accept"
        if receipt.mode != "form" or (service := self._prompter.service) is None:
            return
        try:
            with anyio.CancelScope(shield=True):
                view, call = await service.get(receipt.id), self._call
                if answer := check_reply(receipt, view, "", Binding(call.revision), reply, _screen_of(call)):
                    person = service.acting_as(replace(service.caller, via="mcp-form"))
                    await person.resume(view.id, answer.value, idempotency_key=f"form-{receipt.nonce}")
        except Refusal as refusal:
            note(f"The answer in the form did not count. {refusal.code}")

    async def _keep_sending_progress(self, view: Continuation) -> None:
        """Many hosts restart their time-out on progress, and some show its message."""
        while True:
            await self._relay.send_progress(self._call, where_to_answer(self._mesh.settings, view, True))
            await anyio.sleep(_PROGRESS_SECONDS)

    async def close(self) -> None:
        if self._shown is None:
            return
        id, receipt = self._shown
        self._prompter.on_screen.discard(receipt.id)
        await self._relay.withdraw_prompt(id)
        with suppress(Refusal):
            if self._has_opened_link and (await self._mesh.get(receipt.id)).status != "pending":
                params = {"elicitationId": receipt.nonce}
                await self._relay.to_host({"method": "notifications/elicitation/complete", "params": params})


def _screen_of(call: RelayedCall) -> Screen:
    """Measured each time, because a window may be made smaller while a form is open."""
    return LocalHost().screen(host_named(call.client))
