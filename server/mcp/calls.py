"""What the MCP handlers share: the current call, its result, and tasks that outlive it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio
import mcp_types as types
from mcp import MCPError

from ...adapters.mcp import Binding, FormReceipt, Prompt, receipt_for, tool_result
from ...adapters.mcp.elicitation import Context, modes_of
from ...adapters.mcp.hosts import HostTraits, Screen
from ...adapters.mcp.prompts import PromptModes
from ...core import Caller, Continuation, Continuations, Refusal
from ...core.errors import is_outage
from ...core.identity.demands import in_words
from ...core.operations import ViewOperation
from ..notices import tells_people
from ..phone import PhoneLink
from ..settings import Settings

logger = logging.getLogger("pausemesh.mcp")

_STATE = "pausemesh.background"

Outcome = types.CallToolResult | types.InputRequiredResult


class BackgroundTasks:
    """The named tasks of one connection.

    They are plain asyncio tasks, because a task group cannot be entered by one request and left by another.
    """

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[None]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def start(
        self,
        name: str,
        work: Callable[[], Coroutine[None, None, None]],
        release: Callable[[], None] | None = None,
    ) -> None:
        """Run `work`, replacing any task called `name`.

        `release` always runs when it ends, even unstarted.
        """

        def ended(task: asyncio.Task[None]) -> None:
            if self._running.get(name) is task:
                del self._running[name]
            if release:
                release()
            if not task.cancelled() and (error := task.exception()) and not is_outage(error):
                logger.error("a notice to an MCP host failed", exc_info=error)

        if replaced := self._running.get(name):
            replaced.cancel()
        self._running[name] = asyncio.create_task(work())
        self._running[name].add_done_callback(ended)

    async def stop(self, *names: str) -> None:
        tasks = [self._running.pop(name) for name in names if name in self._running]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        await self.stop(*self._running)


def background_of(context: Context) -> BackgroundTasks:
    # The SDK keeps `state` and `exit_stack` for this purpose, but gives a low-level handler no way to them.
    connection = context.session._connection  # pyright: ignore[reportPrivateUsage]
    if _STATE not in connection.state:
        connection.state[_STATE] = BackgroundTasks()
        connection.exit_stack.push_async_callback(connection.state[_STATE].close)
    return connection.state[_STATE]


class Inbox(Protocol):
    """The inbox, as the person behind one request reaches it."""

    @property
    def can_open(self) -> bool: ...

    @property
    def url(self) -> str | None:
        """Its permanent URL, if it has one."""
        ...

    async def link(self, id: str) -> str:
        """The URL of the continuation's page, which signs nobody in."""
        ...

    async def open(self, id: str) -> bool:
        """Open the page in this machine's browser, and return whether that worked."""
        ...


@dataclass(frozen=True)
class McpCall:
    """One MCP request. Its `service` acts as the caller."""

    context: Context
    service: Continuations
    settings: Settings
    measure: Callable[[], Screen]
    inbox: Inbox | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict[str, Any])
    task_id: str | None = None

    @property
    def caller(self) -> Caller:
        return self.service.caller

    @property
    def screen(self) -> Screen:
        """Measured each time, because the window may be resized while a form is open."""
        return self.measure()

    @property
    def host(self) -> HostTraits:
        return self.screen.host

    @property
    def modes(self) -> PromptModes:
        return modes_of(self.context, self.host)

    @property
    def binding(self) -> Binding:
        return Binding(self.context.protocol_version, self.task_id)

    def receipt(
        self, prompt: Prompt, view: Continuation, showing: int = 1, problem: str | None = None
    ) -> FormReceipt:
        return receipt_for(
            prompt, view, self.caller.name, task_id=self.task_id, showing=showing, problem=problem
        )


async def perform_shielded(
    service: Continuations, operation: ViewOperation, arguments: Mapping[str, Any]
) -> Continuation:
    """Perform `operation` to its end even if the host cancels the call, so that no answer is dropped."""
    with anyio.CancelScope(shield=True):
        return await service.perform(operation, arguments)
    raise AssertionError("nothing cancels a shielded scope")


def json_result(content: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult.model_validate(tool_result(content, is_error=is_error))


def view_result(view: Continuation, lead: str | None = None) -> types.CallToolResult:
    """`view` as a tool result.

    While it is waiting, `lead` is put before its `next` to say how asking went.
    """
    content = view.to_json()
    if lead and view.status == "pending":
        if view.needs:
            lead += f" It needs {in_words(view.needs)}, given in PauseMesh itself."
        content["next"] = f"{lead} {content['next']}"
    return json_result(content)


def notice_sentence(call: McpCall) -> str:
    """A sentence for `next` that says whether a notice goes out, for when the person was not reached here."""
    if tells_people(call.settings) or call.settings.slack_channel or PhoneLink(call.settings).is_paired:
        return "A notice of it goes out to the destinations that are set up."
    return "Nobody was told in any other way, since no notices are set up."


def refusal_result(refusal: Refusal) -> types.CallToolResult:
    return json_result(refusal.to_json(), is_error=True)


def protocol_error(refusal: Refusal) -> MCPError:
    """`refusal` as a JSON-RPC error, for a request that has no tool result to carry it."""
    ours = refusal.code in ("BUSY", "STORE_UNAVAILABLE", "UNSUPPORTED_VERSION")
    code = types.INTERNAL_ERROR if ours else types.INVALID_PARAMS
    return MCPError(code, refusal.message, {"code": refusal.code})
