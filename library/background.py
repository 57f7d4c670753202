"""The threads behind a blocking connection: an event loop for what needs one, and a keeper of leases."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from ..core import Refusal
from .connection import AsyncConnection
from .worker import Lease

T = TypeVar("T")
Work = Callable[[AsyncConnection], Awaitable[T]]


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
