"""`connect`: the same operations, as plain calls that are safe from any thread."""

import asyncio
import atexit
import functools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast, overload

from anyio.from_thread import BlockingPortal, start_blocking_portal

from ..adapters.frameworks import ToolCall
from ..core import Caller, Continuation, Continuations, Operations, Refusal
from ..core.operations import Duration
from ..core.scheduling import BlockingScheduler
from ..core.snapshots import require
from ..server.inbox import browser
from ..server.notices import tells_people
from ..server.settings import PREFIX, Settings
from ..server.wiring import build_service
from ..store import is_postgres
from .call import Gate
from .connection import (
    PATIENCE,
    AsyncConnection,
    M,
    QuestionFields,
    Views,
    ask,
    note,
    settings_for,
    where_to_answer,
)
from .worker import Lease, Worker

T = TypeVar("T")
Work = Callable[[AsyncConnection], Awaitable[T]]

P = ParamSpec("P")
Send = Callable[[Work[Any]], Awaitable[Any]]


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks wherever another would suspend."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    coroutine.close()
    raise RuntimeError("A blocking call tried to use an event loop.")


class _UntilExit(ThreadPoolExecutor):
    """Python stops executors before `atexit`, where the notices' last try still has to look up host names."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(fn, *args, **kwargs)
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class Loop:
    """An async connection on a thread of its own, which starts when it is first needed."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._stack: ExitStack | None = ExitStack()
        self._portal: BlockingPortal | None = None

    def start(self) -> BlockingPortal:
        with self._lock:
            if self._stack is None:
                raise Refusal("STORE_UNAVAILABLE", "This connection is closed. Open another.")
            if self._portal is None:
                with ExitStack() as stack:
                    portal = stack.enter_context(start_blocking_portal())
                    stack.callback(portal.call, portal.stop, True)
                    portal.call(lambda: asyncio.get_running_loop().set_default_executor(_UntilExit()))
                    stack.enter_context(portal.wrap_async_context_manager(self._connection))
                    self._stack, self._portal = stack.pop_all(), portal
            return self._portal

    def _submit(self, work: Work[T]) -> Future[T]:
        return self.start().start_task_soon(work, self._connection)

    async def blocking(self, work: Work[T]) -> T:
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    async def awaiting(self, work: Work[T]) -> T:
        """From any other event loop."""
        if self._portal is None:
            await asyncio.to_thread(self.start)
        return await asyncio.wrap_future(self._submit(work))

    def close(self) -> None:
        with self._lock:
            stack, self._stack = self._stack, None
        if stack is not None:
            stack.close()


class LeaseRenewer:
    """Tends the leases of plain functions, on one thread that lives for as long as it is needed."""

    def __init__(self) -> None:
        self._leases: set[Lease] = set()
        self._changed = threading.Condition()
        self._interval: float | None = None
        """The thread's. None if there is no thread."""

    @contextmanager
    def keeping(self, lease: Lease) -> Generator[None]:
        with self._changed:
            self._leases.add(lease)
            if self._interval is None:
                threading.Thread(target=self._keep, name="pausemesh leases", daemon=True).start()
            if self._interval is None or lease.interval < self._interval:
                self._interval = lease.interval
                self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                self._leases.discard(lease)

    def _keep(self) -> None:
        while True:
            with self._changed:
                self._changed.wait(self._interval)
                if not (leases := list(self._leases)):
                    self._interval = None
                    return
            for lease in leases:
                finish(lease.renew_if_due())


class _OnLoop(Operations):
    def __init__(self, send: Send) -> None:
        self._send = send

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        return await self._send(lambda connection: cast("Any", connection).perform(operation, given))


class _WorkspacesOnLoop:
    """Each method of `Workspaces`. Git and the pool need an event loop."""

    def __init__(self, send: Send) -> None:
        self._send = send

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        def method(connection: AsyncConnection) -> Any:
            return getattr(require(cast("Continuations", connection.operations).workspaces), name)

        return lambda *args, **kwargs: self._send(lambda connection: method(connection)(*args, **kwargs))


def _blocking(
    method: Callable[Concatenate[Operations, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Connection", P], T]:
    @functools.wraps(method)
    def call(self: "Connection", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self.gate.worker.operations, *args, **kwargs))

    return call


async def _sleep(seconds: float) -> None:
    time.sleep(seconds)  # noqa: ASYNC251


class _Opened:
    """The store and the threads behind a connection. They serve only the process that opened them."""

    def __init__(self, settings: Settings, caller: Caller | None) -> None:
        self.pid, self.settings = os.getpid(), settings
        self._loop = loop = Loop(AsyncConnection(settings, caller))
        self._close_store: Callable[[], None] = lambda: None
        operations = self._on_this_thread(caller) or _OnLoop(loop.blocking)
        self.gate = self._gate(Worker(operations, note, _sleep, patience=PATIENCE), loop.blocking)
        self.async_gate = self._gate(Worker(_OnLoop(loop.awaiting), note, patience=PATIENCE), loop.awaiting)
        self.keeping = LeaseRenewer().keeping
        _open.add(self)
        atexit.register(self.close)  # The notices get their last try.
        try:
            if isinstance(operations, _OnLoop) or tells_people(settings):
                loop.start()
        except BaseException:
            self.close()
            raise

    def _on_this_thread(self, caller: Caller | None) -> Continuations | None:
        """A hop to the loop's thread and back would cost as much as the rest of a call on SQLite."""
        settings, where = self.settings, self.settings.store_address
        if settings.url or settings.otel or where == "memory:" or is_postgres(where):
            return None
        from ..store.sqlite.blocking import BlockingStore

        store = BlockingStore(Path(where).expanduser())
        self._close_store = store.close
        workspaces = cast("Any", _WorkspacesOnLoop(self._loop.blocking))
        return build_service(settings, store, workspaces, BlockingScheduler()).acting_as(caller or Caller())

    def _gate(self, worker: Worker, send: Send) -> Gate:
        async def reach(view: Continuation, waits: bool) -> None:
            note(where_to_answer(self.settings, view, waits))
            if view.first and browser.can_open(self.settings):
                await send(lambda connection: connection.show(view.id, waits))

        return Gate(worker, reach)

    def close(self) -> None:
        if self.pid == os.getpid():
            atexit.unregister(self.close)
            _open.discard(self)
            self._loop.close()
            self._close_store()


_open: set[_Opened] = set()
"""In a forked child this keeps the parent's, whose clean-up would wait for threads that are not there."""
_opening = threading.RLock()


class Connection:
    """Every operation, and `ask`, as calls that block. Made by `connect`. Close it, or use it in `with`."""

    def __init__(self, settings: Settings, caller: Caller | None = None) -> None:
        self.settings, self._caller = settings, caller
        self._opened = _Opened(settings, caller)

    def _here(self) -> _Opened:
        """A forked child opens its own."""
        if self._opened.pid != os.getpid():
            with _opening:
                if self._opened.pid != os.getpid():
                    self._opened = _Opened(self.settings, self._caller)
        return self._opened

    @property
    def gate(self) -> Gate:
        """For `requires_approval` on a plain function."""
        return self._here().gate

    @property
    def async_gate(self) -> Gate:
        """For `requires_approval` on an async function."""
        return self._here().async_gate

    def keeping(self, lease: Lease) -> AbstractContextManager[None]:
        """Renew a lease from another thread, inside `with`."""
        return self._here().keeping(lease)

    def withdraw_now(self, tool_call: ToolCall, reason: str) -> Views:
        """For the framework adapters: end what a tool call has asked, if this connection is open."""
        if self._here() in _open:
            return finish(self.gate.withdraw(tool_call.name, tool_call.turn, reason))
        return []

    async def withdraw(self, tool_call: ToolCall, reason: str) -> Views:
        """The same, from an event loop."""
        if self._here() in _open:
            return await self.async_gate.withdraw(tool_call.name, tool_call.turn, reason)
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the notices a last try, and let go of the store. Every pause is kept."""
        self._opened.close()

    pause = _blocking(Operations.pause)
    resume = _blocking(Operations.resume)
    cancel = _blocking(Operations.cancel)
    get = _blocking(Operations.get)
    wait = _blocking(Operations.wait)
    history = _blocking(Operations.history)
    resolve = _blocking(Operations.resolve)
    claim = _blocking(Operations.claim)
    report = _blocking(Operations.report)
    steer = _blocking(Operations.steer)
    stop = _blocking(Operations.stop)
    pin = _blocking(Operations.pin)
    diff = _blocking(Operations.diff)
    restore = _blocking(Operations.restore)

    def perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        """Carry out an operation by its name, on arguments straight from the wire."""
        perform: Any = self.gate.worker.operations.perform
        return finish(cast("Coroutine[Any, Any, Any]", perform(operation, given)))

    @overload
    def ask(
        self,
        message: str,
        *,
        schema: type[M],
        key: str | None = None,
        wait: Duration | None = None,
        **fields: Unpack[QuestionFields],
    ) -> M: ...
    @overload
    def ask(
        self,
        message: str,
        *,
        choices: list[str],
        key: str | None = None,
        wait: Duration | None = None,
        **fields: Unpack[QuestionFields],
    ) -> str: ...
    @overload
    def ask(
        self,
        message: str,
        *,
        choices: list[Any] | None = None,
        schema: dict[str, Any] | None = None,
        key: str | None = None,
        wait: Duration | None = None,
        **fields: Unpack[QuestionFields],
    ) -> Any: ...
    def ask(self, message: str, **options: Any) -> Any:
        """Ask a person, and return the answer. With none in time, raise `Refusal` with STILL_PENDING.

        Args:
            message: The question.
            choices: The allowed answers.
            schema: A JSON Schema, or a Pydantic model, which the answer then comes back as.
            key: Whoever asks with this key gets the same answer, also after a restart.
            wait: How long to wait, such as "5m". By default, until the question expires.
            **fields: Those of `pause`, such as `expires_in` and `thread`.
        """
        return finish(ask(self.gate, message, **options))

    list = _blocking(Operations.list)  # Last, since it hides the built-in from the annotations after it.


def connect(
    store: str | os.PathLike[str] | None = None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    caller: Caller | None = None,
) -> Connection:
    """A connection whose calls block. What is left out comes from the settings, as on the command line.

    It is safe from several threads, and inside a running event loop.

    Args:
        store: A SQLite file's absolute path, `postgresql://…` or `memory:`.
        url: A team's server, instead of a store.
        api_key: The key for that server, which also says who the caller is.
        caller: On a store, who makes the calls. By default the agent `local`.
    """
    return Connection(settings_for(store, url, api_key, caller), caller)


_defaults: dict[object, Connection] = {}
_PLACES = [PREFIX + name for name in ("HOME", "STORE", "URL", "API_KEY")]


def default_connection() -> Connection:
    """One for each place that is named."""
    place = tuple(map(os.environ.get, _PLACES))
    with _opening:
        if place not in _defaults:
            _defaults[place] = connect()
        return _defaults[place]
