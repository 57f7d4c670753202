"""`connect`: the same operations as `connect_async`, as blocking calls that are safe from any thread.

The operations are written once, as coroutines. On SQLite they use a blocking store and never suspend, so
`run_blocking` drives them on the caller's own thread. Whatever needs an event loop (PostgreSQL, a server,
notices, the phone, git) is sent to an `AsyncConnection` on a background thread.
"""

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

from ..adapters.apps import Channel
from ..core import Caller, Continuation, Continuations, Operations, Refusal
from ..core.scheduling import BlockingScheduler, run_blocking
from ..core.snapshots import require
from ..server.inbox import browser
from ..server.notices import tells_people
from ..server.phone import PhoneLink
from ..server.settings import PREFIX, Settings
from ..server.wiring import build_service
from ..store import is_postgres
from .call import Gate
from .connection import (
    PATIENCE,
    AsyncConnection,
    LeavingWorker,
    M,
    QuestionFields,
    ask,
    channel_for,
    note,
    settings_for,
    where_to_answer,
)
from .worker import Lease, Worker

T = TypeVar("T")
P = ParamSpec("P")
Work = Callable[[AsyncConnection], Awaitable[T]]
Send = Callable[[Work[Any]], Awaitable[Any]]


class _ExecutorUntilExit(ThreadPoolExecutor):
    """Python stops executors before `atexit`, but the last try to send notices still needs DNS lookups."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(fn, *args, **kwargs)
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class _LoopThread:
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
                    portal.call(lambda: asyncio.get_running_loop().set_default_executor(_ExecutorUntilExit()))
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
            future.cancel()  # Stops the work after Ctrl-C.

    async def awaiting(self, work: Work[T]) -> T:
        """Run the work on this thread's loop, and await it from another event loop."""
        if self._portal is None:
            await asyncio.to_thread(self.start)
        return await asyncio.wrap_future(self._submit(work))

    def close(self) -> None:
        with self._lock:
            stack, self._stack = self._stack, None
        if stack is not None:
            stack.close()


class _LeaseRenewer:
    """Renews the leases of plain functions, on one thread that ends when there are none."""

    def __init__(self) -> None:
        self._leases: set[Lease] = set()
        self._changed = threading.Condition()
        self._interval: float | None = None
        """How long the thread sleeps between rounds, or None if no thread is running."""

    @contextmanager
    def renewing(self, lease: Lease) -> Generator[None]:
        with self._changed:
            self._leases.add(lease)
            if self._interval is None:
                threading.Thread(target=self._renew_leases, name="pausemesh leases", daemon=True).start()
            if self._interval is None or lease.interval < self._interval:
                self._interval = lease.interval
                self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                self._leases.discard(lease)

    def _renew_leases(self) -> None:
        while True:
            with self._changed:
                self._changed.wait(self._interval)
                if not (leases := list(self._leases)):
                    self._interval = None
                    return
            for lease in leases:
                run_blocking(lease.renew_if_due())


class _OperationsOnLoop(Operations):
    def __init__(self, send: Send) -> None:
        self._send = send

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        return await self._send(lambda connection: cast("Any", connection).perform(operation, given))


class _WorkspacesOnLoop:
    """Forwards each method of `Workspaces` to the loop's thread, since git and the pool need a loop."""

    def __init__(self, send: Send) -> None:
        self._send = send

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        def method(connection: AsyncConnection) -> Any:
            return getattr(require(cast("Continuations", connection.operations).workspaces), name)

        return lambda *args, **kwargs: self._send(lambda connection: method(connection)(*args, **kwargs))


class _PhoneOnLoop(PhoneLink):
    """Passes each question to the link on the loop's thread, which starts only if a phone is paired."""

    def __init__(self, settings: Settings, send: Send) -> None:
        super().__init__(settings)
        self._send = send

    async def note(self, id: str, *, is_new: bool) -> bool:
        return self.is_paired and await self._send(
            lambda connection: connection.phone.note(id, is_new=is_new)
        )


def _blocking(
    method: Callable[Concatenate[Operations, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Connection", P], T]:
    @functools.wraps(method)
    def call(self: "Connection", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self.gate.worker.operations, *args, **kwargs))

    return call


async def _sleep(seconds: float) -> None:
    time.sleep(seconds)  # noqa: ASYNC251


class _Resources:
    """The store and the threads behind a connection. Only the process that opened them may use them."""

    def __init__(self, settings: Settings, caller: Caller | None, connection: AsyncConnection) -> None:
        self.pid, self.settings = os.getpid(), settings
        self._loop = loop = _LoopThread(connection)
        self._close_store: Callable[[], None] = lambda: None
        operations = self._service_on_this_thread(caller) or _OperationsOnLoop(loop.blocking)
        worker = functools.partial(LeavingWorker, patience=PATIENCE, on_leaving=connection.phone.note_leaving)
        self.gate = self._gate(worker(operations, note, _sleep), loop.blocking)
        async_worker = worker(_OperationsOnLoop(loop.awaiting), note)
        self.async_gate = self._gate(async_worker, loop.awaiting)
        self.channel = self._channel(self.async_gate, loop.awaiting)
        self.blocking_channel = self._channel(self.gate, loop.blocking)
        self.renewing = _LeaseRenewer().renewing
        _open.add(self)
        atexit.register(self.close)  # Closing sends any notices that are still waiting.
        try:
            if (
                isinstance(operations, _OperationsOnLoop)
                or tells_people(settings)
                or connection.phone.is_paired
            ):
                loop.start()
        except BaseException:
            self.close()
            raise

    def _service_on_this_thread(self, caller: Caller | None) -> Continuations | None:
        """On SQLite, a round trip to the loop's thread would double the cost of a call."""
        settings, where = self.settings, self.settings.store_address
        if settings.url or settings.otel or where == "memory:" or is_postgres(where):
            return None
        from ..store.sqlite.blocking import BlockingStore

        store = BlockingStore(Path(where).expanduser())
        self._close_store = store.close
        workspaces = cast("Any", _WorkspacesOnLoop(self._loop.blocking))
        phone = _PhoneOnLoop(settings, self._loop.blocking)
        service = build_service(settings, store, workspaces, BlockingScheduler(), phone)
        return service.acting_as(caller or Caller())

    def _gate(self, worker: Worker, send: Send) -> Gate:
        async def reach(view: Continuation, waits: bool) -> None:
            note(where_to_answer(self.settings, view, waits))
            if view.first and browser.can_open(self.settings):
                await send(lambda connection: connection.show(view.id, waits))

        return Gate(worker, reach)

    def _channel(self, gate: Gate, send: Send) -> Channel:
        async def resume_as(person: Caller, request: Mapping[str, Any]) -> Continuation:
            return await send(lambda connection: connection.resume_as(person, request))

        return channel_for(self.settings, gate, resume_as)

    def close(self) -> None:
        if self.pid == os.getpid():
            atexit.unregister(self.close)
            _open.discard(self)
            self._loop.close()
            self._close_store()


_open: set[_Resources] = set()
"""Keeps a parent's resources alive in a forked child, where cleaning up would wait for missing threads."""
_opening = threading.RLock()


class Connection:
    """Every operation, and `ask`, as calls that block. Made by `connect`. Close it, or use it in `with`."""

    def __init__(self, settings: Settings, caller: Caller | None = None) -> None:
        self.settings, self._caller = settings, caller
        self._resources = _Resources(settings, caller, self._async_connection())

    def _async_connection(self) -> AsyncConnection:
        return AsyncConnection(self.settings, self._caller)

    def _in_this_process(self) -> _Resources:
        """A forked child opens its own resources."""
        if self._resources.pid != os.getpid():
            with _opening:
                if self._resources.pid != os.getpid():
                    self._resources = _Resources(self.settings, self._caller, self._async_connection())
        return self._resources

    @property
    def gate(self) -> Gate:
        """For `requires_approval` on a plain function."""
        return self._in_this_process().gate

    @property
    def async_gate(self) -> Gate:
        """For `requires_approval` on an async function."""
        return self._in_this_process().async_gate

    def renewing(self, lease: Lease) -> AbstractContextManager[None]:
        """Renew a lease from another thread, inside `with`."""
        return self._in_this_process().renewing(lease)

    def channel(self, *, blocking: bool = False) -> Channel | None:
        """For the adapters, if this connection is open. With `blocking`, its coroutines never suspend."""
        if (resources := self._in_this_process()) not in _open:
            return None
        return resources.blocking_channel if blocking else resources.channel

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Try once more to send any notices, and close the store. Every pause is kept."""
        self._resources.close()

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
        """Carry out the `operation` with this name. `given` has its arguments, as unchecked JSON."""
        perform: Any = self.gate.worker.operations.perform
        return run_blocking(cast("Coroutine[Any, Any, Any]", perform(operation, given)))

    @overload
    def ask(self, message: str, *, schema: type[M], **fields: Unpack[QuestionFields]) -> M: ...
    @overload
    def ask(self, message: str, *, choices: list[str], **fields: Unpack[QuestionFields]) -> str: ...
    @overload
    def ask(
        self,
        message: str,
        *,
        choices: list[Any] | None = None,
        schema: dict[str, Any] | None = None,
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
            **fields: Other arguments of `pause`, such as `expires_in` and `thread`.
        """
        return run_blocking(ask(self.gate, message, **options))

    list = _blocking(Operations.list)  # Last, since it hides the built-in from the annotations after it.


def connect(
    store: str | os.PathLike[str] | None = None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    caller: Caller | None = None,
) -> Connection:
    """Return a connection whose calls block. Anything left out comes from the settings.

    It is safe from several threads, and inside a running event loop.

    Args:
        store: A SQLite file's absolute path, `postgresql://…` or `memory:`.
        url: A team's server, instead of a store.
        api_key: The key for that server, which also says who the caller is.
        caller: On a store, who makes the calls. By default the agent `local`.
    """
    return Connection(settings_for(store, url, api_key, caller), caller)


_defaults: dict[object, Connection] = {}
_LOCATION_VARIABLES = [PREFIX + name for name in ("HOME", "STORE", "URL", "API_KEY")]


def default_connection() -> Connection:
    """Return a shared connection for the store or server that the environment names now."""
    place = tuple(map(os.environ.get, _LOCATION_VARIABLES))
    with _opening:
        if place not in _defaults:
            _defaults[place] = connect()
        return _defaults[place]
