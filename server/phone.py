"""Runs the phone's courier beside a service, and tells it which questions this process's callers wait for.

Without a pairing, this only looks for the pairing's file now and then, and imports nothing.
"""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from ..core import Continuations, Store
from ..core.errors import is_outage
from .local_user import person
from .settings import PREFIX, Settings

if TYPE_CHECKING:
    from ..adapters.phone.courier import PhoneCourier
    from ..adapters.phone.pairing import Pairing

logger = logging.getLogger("pausemesh.phone")

# A command that ends sooner should not use up one of the requests that ntfy allows.
_SHORT_LIFE_SECONDS = 0.3
_UNPAIRED_SECONDS = 2.0
_LEAVING_SECONDS = 1.0
_MOST_QUESTIONS = 1000


def pairing_file(settings: Settings) -> Path:
    """`protect` keeps agents from reading the file of this name."""
    return settings.home / "phone-pairing.json"


class PhoneLink:
    """One connection's link to the phone, if one is paired now or later. It never raises an error."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._file = settings, pairing_file(settings)
        self._own: dict[str, bool] = {}
        self._service: Continuations | None = None
        self._courier: PhoneCourier | None = None

    @property
    def is_paired(self) -> bool:
        # A store in memory belongs to a test or a demonstration.
        return self._settings.store != "memory:" and os.access(self._file, os.F_OK)

    async def note(self, id: str, *, is_new: bool) -> bool:
        """Note that a caller waits for this question. Returns True if an earlier tap has now settled it."""
        if id in self._own:
            return False
        self._add(id, has_left=False)
        with _logging_errors():
            if not is_new and (courier := self.courier()):
                return await courier.catch_up(id, _LEAVING_SECONDS)
        return False

    def note_leaving(self, id: str) -> None:
        """Have the question sent now, because its caller has stopped waiting. Any thread may call this."""
        self._add(id, has_left=True)

    def pass_on(self, id: str) -> None:
        """Do not send the question when this connection closes, because another process will wait for it."""
        self._own.pop(id, None)

    def _add(self, id: str, *, has_left: bool) -> None:
        self._own[id] = has_left
        if len(self._own) > _MOST_QUESTIONS:
            for oldest in list(self._own)[: _MOST_QUESTIONS // 2]:
                self._own.pop(oldest, None)

    def courier(self) -> "PhoneCourier | None":
        if self._service is None or (pairing := self._pairing()) is None:
            return None
        if self._courier is None or self._courier.pairing != pairing:
            self._courier = self.courier_for(self._service, pairing)
        return self._courier

    def courier_for(self, service: Continuations, pairing: "Pairing") -> "PhoneCourier":
        from ..adapters.phone.courier import PhoneCourier

        # The OS user is unverified, and so never counts where a rule names approvers.
        tapping = service.acting_as(replace(person(), via="phone"))
        if isinstance(tapping, PhoneAwareContinuations):
            tapping.phone = None
        after = self._settings.phone_after
        return PhoneCourier(tapping, pairing, after, self._own, lambda: self._pairing() == pairing)

    def _pairing(self) -> "Pairing | None":
        if not self.is_paired:
            return None
        from ..adapters.phone.pairing import UnreadablePairing, read_pairing

        with suppress(UnreadablePairing):  # `doctor` reports it.
            return read_pairing(self._file)
        return None

    @asynccontextmanager
    async def running(self, service: Continuations) -> AsyncGenerator[None]:
        """Serve the phone during the block. When it ends, send the questions that it leaves waiting."""
        self._service, stop = service, anyio.CancelScope()
        # A task group would oblige everyone to close a connection in the task that opened it.
        task = asyncio.create_task(self._run(stop))
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    with _logging_errors():
                        if courier := self.courier():
                            await courier.send_own(_LEAVING_SECONDS)
                finally:
                    stop.cancel()
                await asyncio.wait([task])
                with _logging_errors():
                    if (courier := self.courier()) and await courier.leaves_work():
                        _start_finisher(self._settings)
                self._service = self._courier = None

    async def _run(self, stop: anyio.CancelScope) -> None:
        with stop:
            await anyio.sleep(_SHORT_LIFE_SECONDS)
            while True:
                with _logging_errors():
                    while courier := self.courier():
                        await courier.run()
                await anyio.sleep(_UNPAIRED_SECONDS)


class PhoneAwareContinuations(Continuations):
    """A service that tells `phone` of each question that its callers ask or wait for."""

    def __init__(self, store: Store, *args: Any, phone: PhoneLink | None = None, **options: Any) -> None:
        super().__init__(store, *args, **options)
        self.phone = phone

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        if self.phone is None or operation not in ("pause", "wait"):
            return await super()._perform(operation, given)
        if operation == "wait" and self.phone.is_paired:
            view = await super()._perform(operation, {**given, "seconds": 0})
            if view.status == "pending":
                await self.phone.note(view.id, is_new=False)
        view = await super()._perform(operation, given)
        if view.status == "pending" and await self.phone.note(view.id, is_new=bool(view.first)):
            return (
                await super()._perform(operation, given) if operation == "pause" else await self.get(view.id)
            )
        return view


def link_of(settings: Settings, service: Continuations) -> PhoneLink:
    return (isinstance(service, PhoneAwareContinuations) and service.phone) or PhoneLink(settings)


@contextmanager
def _logging_errors() -> Generator[None]:
    try:
        yield
    except Exception as error:
        if not is_outage(error):
            logger.warning("the phone could not be served", extra={"facts": {"reason": type(error).__name__}})


def _start_finisher(settings: Settings) -> None:
    """Leave the rest to a process of its own, so that nobody waits for ntfy to let this one exit."""
    import subprocess
    import threading

    # In a program that embeds Python, `sys.executable` is that program.
    if not Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return
    place = {PREFIX + "HOME": str(settings.home), PREFIX + "STORE": settings.store_address}
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "pausemesh.server.phone_finisher"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=settings.home.anchor,
        env=os.environ | place,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    with suppress(RuntimeError):  # Python is exiting, so the system will collect the process.
        threading.Thread(target=process.wait, name="pausemesh phone", daemon=True).start()
