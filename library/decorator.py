"""`requires_approval`: a function that runs only once a person has approved that very call."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast

import anyio

from ..adapters import frameworks
from ..core import Action, Claimed, Code, Continuation, Outcome, Refusal, values
from ..core.earlier_runs import NOT_RUN
from ..core.operations import Duration
from . import json_values
from .blocking import Connection, default_connection, finish
from .call import Gate, GatedCall, ToolStep
from .connection import AsyncConnection, CallFields, checked, origin_here, seconds_of
from .json_values import parts_of
from .parameters import Arguments, Parameters, ShownArguments
from .worker import Lease

F = TypeVar("F", bound=Callable[..., Any])
Template = str | Callable[..., str]

_GATE = "decorator"


def requires_approval(
    message: str,
    *,
    key: Template | None = None,
    scope: Template | None = None,
    hide: Collection[str] = (),
    when: Callable[..., object] | None = None,
    wait: Duration | None = None,
    mesh: Connection | AsyncConnection | None = None,
    **fields: Unpack[CallFields],
) -> Callable[[F], F]:
    """Make a plain or an async function ask a person first, and run once for each approval.

    The person is shown the function's name and its arguments, and may edit those. A call that does not run
    raises `Refusal`: DENIED, STILL_PENDING, EXPIRED, CANCELLED or ALREADY_CLAIMED.

    Args:
        message: The question, as a template such as "Refund {amount}?".
        key: Calls with the same key are one: it runs once, and all get its result. Like `scope`, it is a
            template, or a function of the arguments.
        scope: What else sets calls apart, such as a tenant. The person is shown it. An empty one
            says that calls are shared, whatever is hidden.
        hide: Parameters that are neither shown nor stored. `self`, `cls` and frameworks' contexts always are.
            With any of those, give a `scope`, or a `key` that names them all.
        when: A test of the arguments. If it is false, the function just runs.
        wait: How long to wait for the answer, such as "5m". By default, until the question expires.
        mesh: A connection. By default one is opened from the settings.
        **fields: Those of `pause`, such as `approvals`, `expires_in` and `thread`.
    """
    if not isinstance(cast("object", message), str):
        # Used without its brackets, it would be handed the function, and that would never run.
        raise TypeError('Give the question, as in @requires_approval("Refund {amount}?").')
    options, seconds = checked(fields, CallFields), seconds_of(wait)

    def decorate(function: Any) -> Any:
        if type(function) in (classmethod, staticmethod):
            return type(function)(decorate(function.__func__))
        if not inspect.isroutine(function):
            raise TypeError(f"It takes a function, not a {type(function).__name__}. Wrap that in a `def`.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, whose work would begin after its report.")
        gated = _Gated(
            function, message, key, scope, [hide] if isinstance(hide, str) else hide, when, options, seconds
        )

        def plain(*args: Any, **kwargs: Any) -> Any:
            arguments = gated.bind(args, kwargs)
            if not gated.asks(arguments):
                with frameworks.running_unasked():
                    return function(*args, **kwargs)
            return gated.run(cast("Connection | None", mesh) or default_connection(), arguments)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            arguments = gated.bind(args, kwargs)
            if not gated.asks(arguments):
                with frameworks.running_unasked():
                    return await function(*args, **kwargs)
            connection = mesh or default_connection()
            is_async = isinstance(connection, AsyncConnection)
            return await gated.run_async(connection.gate if is_async else connection.async_gate, arguments)

        wrapper = awaited if inspect.iscoroutinefunction(function) else plain
        if wrapper is plain and isinstance(mesh, AsyncConnection):
            raise TypeError(f"{function.__name__} is not async, so its `mesh` must come from `connect`.")
        setattr(wrapper, frameworks.GATED, True)
        frameworks.CONNECTIONS.add(_default if mesh is None else mesh)
        return functools.wraps(function)(wrapper)

    return decorate


class _DefaultConnection:
    """Stands for the connection that the settings name, which is opened when it is first needed."""

    def withdraw_now(self, tool_call: frameworks.ToolCall, reason: str) -> list[Continuation]:
        return default_connection().withdraw_now(tool_call, reason)

    async def withdraw(self, tool_call: frameworks.ToolCall, reason: str) -> list[Continuation]:
        return await default_connection().withdraw(tool_call, reason)


_default = _DefaultConnection()


@dataclass(frozen=True, slots=True)
class _Asked:
    """One call, as it was put to the person."""

    arguments: Arguments
    shown: ShownArguments
    key: str | None
    scope: str | None
    call: GatedCall


class _Gated:
    def __init__(
        self,
        function: Callable[..., Any],
        message: str,
        key: Template | None,
        scope: Template | None,
        hide: Collection[str],
        when: Callable[..., object] | None,
        fields: dict[str, Any],
        wait: float | None,
    ) -> None:
        self._function, self._fields, self._wait = function, fields, wait
        self._name = f"{_module_of(function)}.{function.__qualname__}"
        self._parameters = parameters = Parameters(function, hide)
        every = parameters.signature.parameters
        self._wording, self._message = message, parameters.template("message", message, parameters.shown)
        self._key = parameters.template("key", key, every) if key else None
        self._scope = parameters.template("scope", scope, every) if scope else None
        self._fixed = [path for each in (self._key, self._scope) if each for path in each.paths]
        self._when = when and parameters.calling("when", when)
        hidden = ["self"] * inspect.ismethod(function) + parameters.hidden
        if scope is None and (left := [n for n in hidden if not (self._key and n in self._key.reads)]):
            raise ValueError(_unaccounted(left[0], function, has_key=bool(key)))

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return self._parameters.bind(args, kwargs)

    def asks(self, arguments: Arguments) -> bool:
        if self._when is None or self._when(arguments):
            return True
        if (tool_call := frameworks.CURRENT.get()) and tool_call.only_asks:
            raise frameworks.Ready
        return False

    def run(self, mesh: Connection, arguments: Arguments) -> Any:
        asked, view = finish(self._admit(mesh.gate, arguments))
        if not isinstance(view, Claimed):
            return self._replayed(view)
        lease = Lease(mesh.gate.worker, view)
        arguments = finish(self._as_approved(view, lease, asked))
        try:
            with mesh.keeping(lease), frameworks.running(None):
                result = self._parameters.call(self._function, arguments)
            if inspect.iscoroutine(result):
                result.close()  # Its work would begin after the report.
                raise TypeError(f"{self._function.__name__} returned a coroutine. Make it an `async def`.")
        except BaseException as error:
            finish(_record(mesh.gate, lease, *_ending(error)))
            raise
        finish(_record(mesh.gate, lease, "done", json_values.stored_result(self._parameters.result, result)))
        return result

    async def run_async(self, gate: Gate, arguments: Arguments) -> Any:
        asked, view = await self._admit(gate, arguments)
        if not isinstance(view, Claimed):
            return self._replayed(view)
        lease, returned, failure = Lease(gate.worker, view), list[Any](), None
        arguments = await self._as_approved(view, lease, asked)
        try:
            async with anyio.create_task_group() as group:
                with anyio.CancelScope() as work, frameworks.running(None):
                    group.start_soon(lease.keep, work.cancel)
                    try:
                        returned.append(await self._parameters.call(self._function, arguments))
                    except Exception as error:  # Raised here, it would leave in an exception group.
                        failure = error
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                if returned:
                    await _record(
                        gate, lease, "done", json_values.stored_result(self._parameters.result, returned[0])
                    )
                else:
                    await _record(gate, lease, *(_ending(failure) if failure else ("stopped", None)))
        if not returned:
            raise failure or frameworks.withheld(Refusal("STOPPED", f"{lease.stop} It may have run in part."))
        return returned[0]

    async def _admit(self, gate: Gate, arguments: Arguments) -> tuple[_Asked, Continuation]:
        if (tool_call := frameworks.CURRENT.get()) is None:
            asked = self._ask(arguments, None)
            return asked, await gate.admit(asked.call, self._wait)
        if tool_call.turn is None:
            tool_call.turn = await gate.latest_turn(tool_call.name)
        is_first, asked = not tool_call.steps, self._ask(arguments, tool_call)
        view: Continuation | None = None
        try:
            if tool_call.only_asks:
                await gate.check(asked.call)
                raise frameworks.Ready
            view = await gate.admit(asked.call, 0 if tool_call.can_be_replayed else self._wait)
            return asked, view
        except Refusal as refusal:
            view = refusal.continuation
            raise frameworks.withheld(refusal) from None
        finally:
            if is_first and view is not None and view.origin is not None:
                tool_call.may_be_from_format_2 = False

    def _ask(self, arguments: Arguments, tool_call: frameworks.ToolCall | None) -> _Asked:
        shown = self._parameters.show(arguments)
        action = Action(name=self._function.__name__, arguments=shown.arguments)
        own = self._scope.render(arguments) if self._scope else None
        key = self._key.render(arguments) if self._key else None
        scope = self._name + (f" ({own})" if own else "")
        message = self._message.render(arguments)
        # Equal sets and dicts may be written in different orders.
        named = parts_of([arguments[name] for name in self._message.reads])
        has_no_order = any(isinstance(each, set | frozenset | dict) for each in named)
        question = [self._wording, "".join(sorted(message))] if has_no_order else message
        step = None
        if tool_call is not None:
            repeat = tool_call.count(values.digest([question, scope, action]))
            step = ToolStep(tool_call.name, tool_call.turn or "", repeat, tool_call.may_be_from_format_2)
        call = GatedCall(
            message=message,
            question=question,
            origin=origin_here(_GATE) if key is None and step is None else {"gate": _GATE},
            scope=scope,
            action=action,
            key=values.digest([key, own]) if key is not None and own else key,
            unscoped_key=key if own else None,
            step=step,
            fields={"arguments_schema": self._parameters.edit_schema(shown, self._fixed), **self._fields},
        )
        return _Asked(arguments, shown, key, own, call)

    async def _as_approved(self, view: Claimed, lease: Lease, asked: _Asked) -> Arguments:
        approved = view.action["arguments"] if view.action else {}
        is_edited = "arguments" in view.answer
        code: Code = "INVALID_ANSWER"
        try:
            arguments = self._parameters.as_approved(asked.arguments, asked.shown, approved)
            if not self._keeps_its_key(arguments, asked, is_edited):
                code = code if is_edited else "ACTION_CHANGED"
                raise ValueError(
                    "the edit would change its key or its scope."
                    if is_edited
                    else "its key or its scope changed while it waited."
                )
            if "directory" in asked.call.origin and origin_here(_GATE) != asked.call.origin:
                code = "ACTION_CHANGED"
                raise ValueError("the working directory changed while it waited.")
            return arguments
        except ValueError as why:
            ended = await lease.report("failed", {NOT_RUN: str(why)})
            refusal = Refusal(code, f"It was not run, because {why}", continuation=ended)
            raise frameworks.withheld(refusal) from None

    def _keeps_its_key(self, arguments: Arguments, asked: _Asked, is_edited: bool) -> bool:
        """A key that is computed may hold the date, so it is computed again only after an edit."""
        try:
            if self._scope and self._scope.render(arguments) != asked.scope:
                return False
            if self._key is None or (self._key.is_computed and not is_edited):
                return True
            return self._key.render(arguments) == asked.key
        except Exception:  # The user's own function could not make one of the edited arguments.
            return False

    def _replayed(self, view: Continuation) -> Any:
        try:
            return json_values.restored_result(self._parameters.result, view.result)
        except ValueError as why:
            said = f"It has run already, and was not run again. Its result cannot be returned: {why}."
            raise frameworks.withheld(Refusal("ALREADY_CLAIMED", said, continuation=view)) from None


def _module_of(function: Callable[..., Any]) -> str:
    """Every script is `__main__`, and an approval for one must not serve another. So its path stands in."""
    module = function.__module__
    script = module in ("__main__", "__mp_main__") and getattr(sys.modules.get(module), "__file__", None)
    return str(Path(script).absolute().with_suffix("")) if script else module


def _unaccounted(name: str, function: Callable[..., Any], *, has_key: bool) -> str:
    cause = (
        "is hidden, and the key does not name it, so one result" if has_key else "is hidden, so one approval"
    )
    example = "{self.tenant}" if name == "self" and not inspect.ismethod(function) else "{tenant}"
    return (
        f"`{name}` {cause} of {function.__name__} would serve every value of it. Give a `key` or a `scope` "
        f'that tells them apart, such as scope="{example}". If they are meant to share it, add scope="".'
    )


def _ending(error: BaseException) -> tuple[Outcome, Any]:
    """Only the type is kept, since an exception's text may quote what is hidden."""
    return "failed" if isinstance(error, Exception) else "stopped", {"error": type(error).__name__}


async def _record(gate: Gate, lease: Lease, outcome: Outcome, result: Any) -> None:
    """What the function did stands, whatever becomes of its report."""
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
    if not is_kept and (tool_call := frameworks.CURRENT.get()):
        tool_call.can_be_replayed = False
