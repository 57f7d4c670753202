"""`requires_approval`: a function that runs only after a person has approved that exact call.

Each call goes through four steps:

1. `_describe` shows the arguments as JSON, and builds the `GatedCall`.
2. `_admit` asks, waits and claims. If the same call has run already, its stored result is returned.
3. `_approved_arguments` applies any edit, and checks that nothing else changed during the wait.
4. The function runs while its lease is renewed, and `_report` records how it ended. If the function keeps
   this process from renewing it, the process in `standby` does.

Plain and async functions share these coroutines. For a plain function they never suspend, so `run_blocking`
can run them. Inside an agent framework the call does not wait: see `adapters/frameworks.py`.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast

import anyio

from ..adapters import frameworks
from ..adapters.apps import CLIENT, Channel
from ..core import Action, Claimed, Code, Continuation, Outcome, Refusal, values
from ..core.earlier_runs import NOT_RUN
from ..core.operations import Duration
from ..core.scheduling import run_blocking
from ..server.settings import Settings
from . import json_values, standby
from .blocking import Connection, default_connection
from .call import Gate, GatedCall, ToolStep
from .connection import AsyncConnection, CallFields, check_fields, origin_here, seconds_of
from .parameters import Arguments, Parameters, ShownArguments
from .worker import Lease

F = TypeVar("F", bound=Callable[..., Any])
TemplateOrFunction = str | Callable[..., str]

_GATE = "decorator"
_RUNNING: ContextVar[Claimed | None] = ContextVar("pausemesh.running", default=None)

STAND_INS: list[Connection] = []
"""While this is not empty, every gated function uses its last entry. Only `pausemesh.testing` adds one."""


def current() -> Continuation | None:
    """Return the record of the gated call that is running here, or None outside one.

    Its `id` is different for each approval, so it can be the idempotency key for another system.
    """
    claimed = _RUNNING.get()
    return claimed and values.assemble(Continuation, vars(claimed) | {"claim": None, "token": None})


def requires_approval(
    message: str,
    *,
    key: TemplateOrFunction | None = None,
    scope: TemplateOrFunction | None = None,
    hide: Collection[str] = (),
    when: Callable[..., object] | None = None,
    wait: Duration | None = None,
    thread: TemplateOrFunction | None = None,
    metadata: dict[str, Any] | Callable[..., dict[str, Any]] | None = None,
    mesh: Connection | AsyncConnection | None = None,
    **fields: Unpack[CallFields],
) -> Callable[[F], F]:
    """Make a plain or an async function ask a person first, and run once for each approval.

    The person is shown the function's name and its arguments, and may edit those. A call that does not run
    raises `Refusal`: DENIED, STILL_PENDING, EXPIRED, CANCELLED or ALREADY_CLAIMED.

    Args:
        message: The question, as a template such as "Refund {amount}?".
        key: Calls with the same key share one run, and all get its result. Like `scope`, it is a
            template, or a function of the arguments.
        scope: What else sets calls apart, such as a tenant. The person is shown it. An empty one
            says that calls are shared, whatever is hidden.
        hide: Parameters that are neither shown nor stored. `self`, `cls` and frameworks' contexts always are.
            With any of those, give a `scope`, or a `key` that names them all.
        when: A test of the arguments. If it is false, the function just runs.
        wait: How long to wait for the answer, such as "5m". By default, until the question expires.
        thread: Groups the questions of one job. It is a template, or a function of the arguments.
        metadata: Your own JSON object to store with the question, or a function of the arguments for it.
        mesh: A connection. By default one is opened from the settings.
        **fields: Other arguments of `pause`, such as `approvals` and `expires_in`.
    """
    if not isinstance(cast("object", message), str):
        # Without brackets, the decorator would get the function as its message and never run it.
        raise TypeError('Give the question, as in @requires_approval("Refund {amount}?").')
    check_fields(fields, CallFields)
    seconds, hidden = seconds_of(wait), [hide] if isinstance(hide, str) else hide

    def decorate(function: Any) -> Any:
        if type(function) in (classmethod, staticmethod):
            return type(function)(decorate(function.__func__))
        if not inspect.isroutine(function):
            raise TypeError(f"It takes a function, not a {type(function).__name__}. Wrap that in a `def`.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, whose work would begin after its report.")
        gated = _GatedFunction(
            function, message, key, scope, hidden, when, fields, thread, metadata, seconds, mesh
        )

        def sync_wrapper(*args: Any, **kwargs: Any) -> Any:
            arguments = gated.parameters.bind(args, kwargs)
            if not gated.needs_approval(arguments):
                with frameworks.running_without_approval():
                    return function(*args, **kwargs)
            return gated.run(cast("Connection", gated.connection()), arguments)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            arguments = gated.parameters.bind(args, kwargs)
            if not gated.needs_approval(arguments):
                with frameworks.running_without_approval():
                    return await function(*args, **kwargs)
            connection = gated.connection()
            is_async = isinstance(connection, AsyncConnection)
            gate = connection.gate if is_async else connection.async_gate
            async with frameworks.suspending_last():
                return await gated.run_async(gate, connection.settings, arguments)

        wrapper = async_wrapper if inspect.iscoroutinefunction(function) else sync_wrapper
        if wrapper is sync_wrapper and isinstance(mesh, AsyncConnection):
            raise TypeError(f"{function.__name__} is not async, so its `mesh` must come from `connect`.")
        setattr(functools.update_wrapper(wrapper, function), frameworks.GATED, gated)
        frameworks.FUNCTIONS.add(gated)
        return wrapper

    return decorate


@dataclass(frozen=True, slots=True)
class _DescribedCall:
    """One call, as it was shown to the person."""

    arguments: Arguments
    shown: ShownArguments
    key: str | None
    scope: str | None
    call: GatedCall


class _GatedFunction:
    def __init__(
        self,
        function: Callable[..., Any],
        message: str,
        key: TemplateOrFunction | None,
        scope: TemplateOrFunction | None,
        hide: Collection[str],
        when: Callable[..., object] | None,
        fields: Mapping[str, Any],
        thread: TemplateOrFunction | None,
        metadata: object,
        wait: float | None,
        mesh: Connection | AsyncConnection | None,
    ) -> None:
        self._function, self._fields, self.wait, self._mesh = function, fields, wait, mesh
        self._name = f"{_module_of(function)}.{function.__qualname__}"
        self.parameters = parameters = Parameters(function, hide)
        every = parameters.signature.parameters
        self._message_template = message
        self._message = parameters.template("message", message, parameters.shown)
        self._key = parameters.template("key", key, every) if key else None
        self._scope = parameters.template("scope", scope, every) if scope else None
        self._fixed_paths = [path for each in (self._key, self._scope) if each for path in each.paths]
        self._when = when and parameters.adapt_callback("when", when)
        self._computed_fields: dict[str, Callable[[Arguments], Any]] = {}
        if thread is not None:
            self._computed_fields["thread"] = parameters.template("thread", thread, every).render
        if callable(metadata):
            self._computed_fields["metadata"] = parameters.adapt_callback("metadata", metadata)
        elif metadata is not None:
            self._fields = {**fields, "metadata": metadata}
        hidden = ["self"] * inspect.ismethod(function) + parameters.hidden
        if scope is None and (left := [n for n in hidden if not (self._key and n in self._key.reads)]):
            raise ValueError(_hidden_parameter_error(left[0], function, has_key=bool(key)))

    def connection(self) -> Connection | AsyncConnection:
        return STAND_INS[-1] if STAND_INS else self._mesh or default_connection()

    def channel(self, *, blocking: bool = False) -> Channel | None:
        return self.connection().channel(blocking=blocking)

    def needs_approval(self, arguments: Arguments) -> bool:
        if self._when is None or self._when(arguments):
            return True
        if (tool_call := frameworks.CURRENT.get()) and tool_call.only_asks:
            raise frameworks.NothingToWaitFor
        return False

    def run(self, mesh: Connection, arguments: Arguments) -> Any:
        described, view = run_blocking(self._admit(mesh.gate, mesh.settings, arguments))
        if not isinstance(view, Claimed):
            return self._stored_result(view)
        with _leased(mesh.gate, mesh.settings, view) as lease:
            return self._run_claimed(mesh, view, lease, described)

    def _run_claimed(self, mesh: Connection, view: Claimed, lease: Lease, described: _DescribedCall) -> Any:
        arguments = run_blocking(self._approved_arguments(view, lease, described))
        try:
            with mesh.renewing(lease), _running(view):
                result = self.parameters.call(self._function, arguments)
            if inspect.iscoroutine(result):
                result.close()  # Its work would begin after the report.
                raise TypeError(f"{self._function.__name__} returned a coroutine. Make it an `async def`.")
        except BaseException as error:
            run_blocking(_report(mesh.gate, lease, *_outcome_of(error)))
            raise
        run_blocking(self._report_done(mesh.gate, lease, result))
        return result

    async def run_async(self, gate: Gate, settings: Settings, arguments: Arguments) -> Any:
        described, view = await self._admit(gate, settings, arguments)
        if not isinstance(view, Claimed):
            return self._stored_result(view)
        with _leased(gate, settings, view) as lease:
            return await self._run_claimed_async(gate, view, lease, described)

    async def _run_claimed_async(
        self, gate: Gate, view: Claimed, lease: Lease, described: _DescribedCall
    ) -> Any:
        returned, failure = list[Any](), None
        arguments = await self._approved_arguments(view, lease, described)
        try:
            async with anyio.create_task_group() as group:
                with anyio.CancelScope() as work, _running(view):
                    group.start_soon(lease.keep, work.cancel)
                    try:
                        returned.append(await self.parameters.call(self._function, arguments))
                    except Exception as error:  # If raised here, it would be wrapped in a group.
                        failure = error
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                if returned:
                    await self._report_done(gate, lease, returned[0])
                else:
                    await _report(gate, lease, *(_outcome_of(failure) if failure else ("stopped", None)))
        if not returned:
            stopped = Refusal("STOPPED", f"{lease.stop} It may have run in part.")
            raise failure or frameworks.as_gate_refusal(stopped)
        return returned[0]

    async def _admit(
        self, gate: Gate, settings: Settings, arguments: Arguments
    ) -> tuple[_DescribedCall, Continuation]:
        # Without a standby, the short lease that a gated function gets could end while the function is busy.
        lease = None if standby.can_stand_by(settings) else min(settings.default_lease, settings.max_hold)
        if (tool_call := frameworks.CURRENT.get()) is None:
            described = self._describe(arguments, None)
            return described, await gate.admit(described.call, self.wait, lease=lease)
        if tool_call.turn is None:
            tool_call.turn = await frameworks.latest_turn(gate.worker.operations, tool_call)
        if tool_call.client is not None and tool_call.can_be_replayed:
            gate = replace(gate, reach=_leave_to_adapter)
        is_first, described = not tool_call.steps, self._describe(arguments, tool_call)
        view: Continuation | None = None
        try:
            if tool_call.only_asks:
                await gate.require_answer(described.call)
                raise frameworks.NothingToWaitFor
            view = await gate.admit(
                described.call, 0 if tool_call.can_be_replayed else self.wait, lease=lease
            )
            return described, view
        except Refusal as refusal:
            view = refusal.continuation
            raise frameworks.as_gate_refusal(refusal) from None
        finally:
            if is_first and view is not None and view.origin is not None:
                tool_call.may_be_from_format_2 = False

    def _describe(self, arguments: Arguments, tool_call: frameworks.ToolCall | None) -> _DescribedCall:
        shown = self.parameters.show(arguments)
        action = Action(name=self._function.__name__, arguments=shown.arguments)
        user_scope = self._scope.render(arguments) if self._scope else None
        key = self._key.render(arguments) if self._key else None
        scope = self._name + (f" ({user_scope})" if user_scope else "")
        message = self._message.render(arguments)
        # Equal sets and dicts may print in different orders, so such a message is compared unordered.
        named = json_values.parts_of([arguments[name] for name in self._message.reads])
        has_no_order = any(isinstance(each, set | frozenset | dict) for each in named)
        question = [self._message_template, "".join(sorted(message))] if has_no_order else message
        step = None
        if tool_call is not None and tool_call.id is not None:
            repeat = tool_call.count(values.digest([question, scope, action]))
            step = ToolStep(tool_call.name, tool_call.turn or "", repeat, tool_call.may_be_from_format_2)
        edit_schema = self.parameters.edit_schema(shown, self._fixed_paths)
        origin = origin_here(_GATE) if key is None and tool_call is None else {"gate": _GATE}
        client = CLIENT.get()
        computed = {name: compute(arguments) for name, compute in self._computed_fields.items()}
        call = GatedCall(
            message=message,
            question=question,
            origin=origin | client.origin if client else origin,
            scope=scope,
            action=action,
            key=values.digest([key, user_scope]) if key is not None and user_scope else key,
            unscoped_key=key if user_scope else None,
            step=step,
            continues=tool_call and tool_call.continues,
            adopts=client is None,
            fields={"arguments_schema": edit_schema, **self._fields, **computed},
        )
        return _DescribedCall(arguments, shown, key, user_scope, call)

    async def _approved_arguments(self, view: Claimed, lease: Lease, described: _DescribedCall) -> Arguments:
        approved = view.action["arguments"] if view.action else {}
        is_edited = "arguments" in view.answer
        code: Code = "INVALID_ANSWER"
        try:
            arguments = self.parameters.as_approved(described.arguments, described.shown, approved)
            if not self._keeps_its_key(arguments, described, is_edited):
                if is_edited:
                    raise ValueError("the edit would change its key or its scope.")
                code = "ACTION_CHANGED"
                raise ValueError("its key or its scope changed while it waited.")
            asked_in = described.call.origin.get("directory")
            if asked_in is not None and asked_in != origin_here(_GATE)["directory"]:
                code = "ACTION_CHANGED"
                raise ValueError("the working directory changed while it waited.")
            return arguments
        except ValueError as why:
            ended = await lease.report("failed", {NOT_RUN: str(why)})
            refusal = Refusal(code, f"It was not run, because {why}", continuation=ended)
            raise frameworks.as_gate_refusal(refusal) from None

    def _keeps_its_key(self, arguments: Arguments, described: _DescribedCall, is_edited: bool) -> bool:
        """A computed key may include the date, so it is computed again only after an edit."""
        try:
            if self._scope and self._scope.render(arguments) != described.scope:
                return False
            if self._key is None or (self._key.is_computed and not is_edited):
                return True
            return self._key.render(arguments) == described.key
        except Exception:  # The user's key or scope function failed on the edited arguments.
            return False

    async def _report_done(self, gate: Gate, lease: Lease, result: Any) -> None:
        await _report(gate, lease, "done", json_values.stored_result(self.parameters.result, result))

    def _stored_result(self, view: Continuation) -> Any:
        try:
            return json_values.restored_result(self.parameters.result, view.result)
        except ValueError as why:
            said = f"It has run already, and was not run again. Its result cannot be returned: {why}."
            raise frameworks.as_gate_refusal(Refusal("ALREADY_CLAIMED", said, continuation=view)) from None


@contextmanager
def _leased(gate: Gate, settings: Settings, claimed: Claimed) -> Generator[Lease]:
    lease = Lease(gate.worker, claimed)
    with standby.standing_by(settings, claimed, lease.seconds) as postpone:
        lease.on_renewed = postpone
        yield lease


@contextmanager
def _running(claimed: Claimed) -> Generator[None]:
    """Surrounds the function's own body. A gated call within it is no step of the adapter's tool call."""
    if tool_call := frameworks.CURRENT.get():
        tool_call.started.append(claimed)
    running, adapter = _RUNNING.set(claimed), frameworks.CURRENT.set(None)
    try:
        yield
    finally:
        frameworks.CURRENT.reset(adapter)
        _RUNNING.reset(running)


async def _leave_to_adapter(view: Continuation, waits: bool) -> None:
    """In an app, the question goes to the client, and not to the server's own terminal or browser."""


def _module_of(function: Callable[..., Any]) -> str:
    """Use a script's path, since every script is `__main__` and their approvals must be kept apart."""
    module = function.__module__
    script = module in ("__main__", "__mp_main__") and getattr(sys.modules.get(module), "__file__", None)
    return str(Path(script).absolute().with_suffix("")) if script else module


def _hidden_parameter_error(name: str, function: Callable[..., Any], *, has_key: bool) -> str:
    cause = (
        "is hidden, and the key does not name it, so one result" if has_key else "is hidden, so one approval"
    )
    example = "{self.tenant}" if name == "self" and not inspect.ismethod(function) else "{tenant}"
    return (
        f"`{name}` {cause} of {function.__name__} would serve every value of it. Give a `key` or a `scope` "
        f'that tells them apart, such as scope="{example}". If they are meant to share it, add scope="".'
    )


def _outcome_of(error: BaseException) -> tuple[Outcome, Any]:
    """Only the exception's type is stored, since its text may quote a hidden argument."""
    return "failed" if isinstance(error, Exception) else "stopped", {"error": type(error).__name__}


async def _report(gate: Gate, lease: Lease, outcome: Outcome, result: Any) -> None:
    """Record the outcome. A failure to record it is only printed, because the function has already run."""
    is_kept = False
    try:
        try:
            await lease.report(outcome, result)
            is_kept = outcome == "done" and json_values.is_kept(result)
        except Refusal as refusal:
            if refusal.code not in ("TOO_LARGE", "INVALID_REQUEST"):
                raise
            await lease.report(outcome, json_values.not_kept("it is too large to store"))
    except Refusal as refusal:
        gate.worker.note(f"The outcome ({outcome}) could not be recorded. {refusal.code}")
    if tool_call := frameworks.CURRENT.get():
        tool_call.can_be_replayed &= is_kept
        tool_call.has_failed = outcome != "done"
