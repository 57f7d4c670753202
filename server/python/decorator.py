"""`requires_approval`: a function that runs only once a person has approved that very call."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast

import anyio
from pydantic import ValidationError

from ...adapters import frameworks
from ...core import Action, Claimed, Continuation, Outcome, Refusal, values
from ...core.operations import Duration
from ...gate.call import NOT_RUN, Call, Gate
from ...gate.worker import Lease
from .blocking import Connection, default_connection, finish
from .connection import AsyncConnection, CallFields, checked, seconds_of
from .json_values import from_json, to_json
from .parameters import Arguments, Parameters

F = TypeVar("F", bound=Callable[..., Any])
Template = str | Callable[..., str]

_NOT_KEPT = "$not_kept"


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
        scope: What else sets calls apart, such as a tenant. The person is shown it.
        hide: Parameters that are neither shown nor stored. `self`, `cls` and frameworks' contexts always are.
            With any of those, give a `key` or a `scope`.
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
                return function(*args, **kwargs)
            return gated.run(cast("Connection | None", mesh) or default_connection(), arguments)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            arguments = gated.bind(args, kwargs)
            if not gated.asks(arguments):
                return await function(*args, **kwargs)
            connection = mesh or default_connection()
            is_async = isinstance(connection, AsyncConnection)
            return await gated.run_async(connection.gate if is_async else connection.async_gate, arguments)

        wrapper = awaited if inspect.iscoroutinefunction(function) else plain
        if wrapper is plain and isinstance(mesh, AsyncConnection):
            raise TypeError(f"{function.__name__} is not async, so its `mesh` must come from `connect`.")
        setattr(wrapper, frameworks.GATED, True)
        return functools.wraps(function)(wrapper)

    return decorate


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
        # Every script is `__main__`, and an approval for one must not serve another.
        script = function.__module__ == "__main__" and getattr(sys.modules["__main__"], "__file__", None)
        self._module = str(Path(script).absolute().with_suffix("")) if script else function.__module__
        self._parameters = parameters = Parameters(function, hide)
        every = parameters.signature.parameters
        self._message = parameters.template("message", message, parameters.shown)
        self._key = parameters.template("key", key, every) if key else None
        self._scope = parameters.template("scope", scope, every) if scope else None
        self._when = when and parameters.calling("when", when)
        hidden = ["self"] if inspect.ismethod(function) else parameters.hidden
        if hidden and not (key or scope):
            raise ValueError(
                f"`{hidden[0]}` is hidden, so an approval of {function.__name__} would serve any "
                'value of it. Give a `key` or a `scope` that tells them apart, such as scope="{tenant}".'
            )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return self._parameters.bind(args, kwargs)

    def asks(self, arguments: Arguments) -> bool:
        if self._when is None or self._when(arguments):
            return True
        if (tool_call := frameworks.CURRENT.get()) and tool_call.only_asks:
            raise frameworks.Ready
        return False

    def run(self, mesh: Connection, arguments: Arguments) -> Any:
        view = finish(self._admit(mesh.gate, arguments))
        if not isinstance(view, Claimed):
            return self._replayed(view)
        lease = Lease(mesh.gate.worker, view)
        arguments = finish(self._as_approved(view, lease, arguments))
        try:
            with mesh.keeping(lease), frameworks.running(None):
                result = self._parameters.call(self._function, arguments)
            if inspect.iscoroutine(result):
                result.close()  # Its work would begin after the report.
                raise TypeError(f"{self._function.__name__} returned a coroutine. Make it an `async def`.")
        except BaseException as error:
            finish(_record(mesh.gate, lease, *_ending(error)))
            raise
        finish(_record(mesh.gate, lease, "done", self._kept(result)))
        return result

    async def run_async(self, gate: Gate, arguments: Arguments) -> Any:
        view = await self._admit(gate, arguments)
        if not isinstance(view, Claimed):
            return self._replayed(view)
        lease, results, failure = Lease(gate.worker, view), list[Any](), None
        arguments = await self._as_approved(view, lease, arguments)
        try:
            async with anyio.create_task_group() as group:
                with anyio.CancelScope() as work, frameworks.running(None):
                    group.start_soon(lease.keep, work.cancel)
                    try:
                        results.append(await self._parameters.call(self._function, arguments))
                    except Exception as error:  # Raised here, it would leave in an exception group.
                        failure = error
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                if results:
                    await _record(gate, lease, "done", self._kept(results[0]))
                else:
                    await _record(gate, lease, *(_ending(failure) if failure else ("stopped", None)))
        if not results:
            raise failure or frameworks.withheld(Refusal("STOPPED", f"{lease.stop} It may have run in part."))
        return results[0]

    async def _admit(self, gate: Gate, arguments: Arguments) -> Continuation:
        function, tool_call = self._function, frameworks.CURRENT.get()
        action = Action(name=function.__name__, arguments=self._parameters.to_json(arguments))
        own = self._scope(arguments) if self._scope else None
        scope = f"{self._module}.{function.__qualname__}" + (f" ({own})" if own else "")
        key = self._key(arguments) if self._key else None
        if key is not None and own:
            key = values.digest([key, own])
        origin = tool_call and values.digest([tool_call.conversation, tool_call.id])[:32]
        if key is None and origin:
            key = values.digest([scope, action, origin])
        fields = {"arguments_schema": self._parameters.schema, **self._fields}
        call = Call(
            message=self._message(arguments),
            scope=scope,
            action=action,
            key=key,
            origin=origin,
            fields=fields,
        )
        if tool_call is None:
            return await gate.admit(call, self._wait)
        try:
            if not tool_call.only_asks:
                return await gate.admit(call, 0)
            await gate.check(call)
        except Refusal as refusal:
            raise frameworks.withheld(refusal) from None
        raise frameworks.Ready

    async def _as_approved(self, view: Claimed, lease: Lease, arguments: Arguments) -> Arguments:
        try:
            return self._parameters.as_approved(arguments, view.action["arguments"] if view.action else {})
        except ValueError as error:
            ended = await lease.report("failed", {NOT_RUN: str(error)})
            refusal = Refusal("INVALID_ANSWER", f"It was not run, because {error}", continuation=ended)
            raise frameworks.withheld(refusal) from None

    def _kept(self, result: Any) -> Any:
        try:
            return to_json(self._parameters.result, result)
        except ValueError as error:
            return {_NOT_KEPT: f"it is {error}"}

    def _replayed(self, view: Continuation) -> Any:
        match view.result:
            case {"$not_kept": str(why)}:
                pass
            case result:
                try:
                    return from_json(self._parameters.result, result)
                except ValidationError:
                    why = "it does not fit the function's return type"
        said = f"It has run already, and was not run again. Its result cannot be returned: {why}."
        raise frameworks.withheld(Refusal("ALREADY_CLAIMED", said, continuation=view))


def _ending(error: BaseException) -> tuple[Outcome, Any]:
    """Only the type is kept, since an exception's text may quote what is hidden."""
    return "failed" if isinstance(error, Exception) else "stopped", {"error": type(error).__name__}


async def _record(gate: Gate, lease: Lease, outcome: Outcome, result: Any) -> None:
    """What the function did stands, whatever becomes of its report."""
    try:
        try:
            await lease.report(outcome, result)
        except Refusal as refusal:
            if refusal.code not in ("TOO_LARGE", "INVALID_REQUEST"):
                raise
            await lease.report(outcome, {_NOT_KEPT: "it is too large to store"})
    except Refusal as refusal:
        gate.worker.note(f"The outcome ({outcome}) could not be recorded. {refusal.code}")
