"""`connect_async`, and the parts that it shares with `connect`."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, ValidationError

from ..adapters.apps import Channel, ResumeAs
from ..core import Caller, Continuation, Continuations, Kind, Operations, Refusal
from ..core.identity.authority import approver_through
from ..core.identity.demands import in_words
from ..core.model import Until
from ..core.operations import Duration
from ..core.text import visible
from ..core.times import parse_duration
from ..server.inbox import browser
from ..server.local_user import working_directory
from ..server.notices import sending
from ..server.phone import PhoneLink
from ..server.settings import Settings, load_settings
from ..server.wiring import client_of, open_service
from .call import Gate, GatedCall
from .json_values import adapter_of_type, from_json
from .worker import Worker

if TYPE_CHECKING:
    from ..server.inbox.local import LocalInbox

M = TypeVar("M", bound=BaseModel)

# For how many seconds a function's result may be delayed while the store cannot record it.
PATIENCE = 60.0


class CallFields(TypedDict, total=False):
    """The arguments of `pause` that `requires_approval` passes on as they are."""

    approvals: int
    to: str | list[str]
    escalate: dict[str, Any]
    self_approval: bool
    note: str
    expires_in: Duration
    expires_at: datetime | str
    claim_within: Duration
    workspace: str | PurePath


class QuestionFields(CallFields, total=False):
    """The options of `ask`, apart from `choices` and `schema`."""

    key: str | None
    wait: Duration | None
    kind: Kind
    action: Mapping[str, Any]
    url: str
    scope: str
    thread: str
    metadata: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class LeavingWorker(Worker):
    """Says when its caller stops waiting for a question that is still open."""

    on_leaving: Callable[[str], None]

    async def wait(self, view: Continuation, deadline: float, until: Until | None = None) -> Continuation:
        view = await super().wait(view, deadline, until)
        if view.status == "pending":
            self.on_leaving(view.id)
        return view


class AsyncConnection(Operations):
    """Every operation, and `ask`. Made by `connect_async`, and open inside its `async with`."""

    def __init__(self, settings: Settings, caller: Caller | None = None) -> None:
        self.settings = settings
        self.phone = PhoneLink(settings)
        worker = LeavingWorker(self, note, patience=PATIENCE, on_leaving=self.phone.note_leaving)
        self.gate = Gate(worker, self.reach)
        self._channel = channel_for(settings, self.gate, self.resume_as)
        self._caller = caller or Caller()
        self._stack = AsyncExitStack()
        self._opened: Operations | None = None
        self._pid = os.getpid()
        self._inbox: LocalInbox | None = None

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise RuntimeError("This connection is open already.")
        async with AsyncExitStack() as stack:
            if self.settings.url:
                self._opened = await stack.enter_async_context(client_of(self.settings))
            else:
                service = await stack.enter_async_context(open_service(self.settings, phone=self.phone))
                await stack.enter_async_context(sending(self.settings, service))
                self._opened = service.acting_as(self._caller)
            self._stack, self._pid = stack.pop_all(), os.getpid()
        return self

    async def __aexit__(self, *raised: object) -> None:
        self._opened = self._inbox = None
        if self._pid == os.getpid():
            await self._stack.aclose()

    @property
    def operations(self) -> Operations:
        """The service or the client behind it."""
        if self._opened is None:
            raise Refusal("INVALID_REQUEST", "This connection is not open. Use it inside its `async with`.")
        if self._pid != os.getpid():
            raise Refusal(
                "INVALID_REQUEST", "This connection is from before a fork. Open another in this process."
            )
        return self._opened

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        return await self.operations._perform(operation, given)

    @overload
    async def ask(self, message: str, *, schema: type[M], **fields: Unpack[QuestionFields]) -> M: ...
    @overload
    async def ask(self, message: str, *, choices: list[str], **fields: Unpack[QuestionFields]) -> str: ...
    @overload
    async def ask(
        self,
        message: str,
        *,
        choices: list[Any] | None = None,
        schema: dict[str, Any] | None = None,
        **fields: Unpack[QuestionFields],
    ) -> Any: ...
    async def ask(self, message: str, **options: Any) -> Any:
        """Ask a person, and return the answer. With none in time, raise `Refusal` with STILL_PENDING.

        Args:
            message: The question.
            choices: The allowed answers.
            schema: A JSON Schema, or a Pydantic model, which the answer then comes back as.
            key: Whoever asks with this key gets the same answer, also after a restart.
            wait: How long to wait, such as "5m". By default, until the question expires.
            **fields: Other arguments of `pause`, such as `expires_in` and `thread`.
        """
        return await ask(self.gate, message, **options)

    def channel(self, *, blocking: bool = False) -> Channel | None:
        """For the adapters, if this connection is open. Code without an event loop cannot have used it."""
        return self._channel if self._opened and self._pid == os.getpid() and not blocking else None

    async def resume_as(self, person: Caller, request: Mapping[str, Any]) -> Continuation:
        """Pass on the answer of a person whom this program has authenticated, or of a host's user."""
        if not isinstance(service := self.operations, Continuations):
            named = {"person": {"name": person.name, "via": person.via}}
            return await service.perform("resume", {**request, **named})
        if person.role == "approver":
            person = approver_through(service.caller, person.name, person.via)
        else:
            person = replace(person, name=service.caller.name)
        return await service.acting_as(person).perform("resume", request)

    async def reach(self, view: Continuation, waits: bool) -> None:
        """Print where a waiting question can be answered, and open a new one in the browser."""
        note(where_to_answer(self.settings, view, waits))
        if view.first and browser.can_open(self.settings):
            await self.show(view.id, waits)

    async def show(self, id: str, waits: bool) -> None:
        """Open a pause's page in this machine's browser."""
        if not isinstance(service := self.operations, Continuations):
            await browser.open_url(f"{self.settings.url}/inbox/{id}")
            return
        from ..server.inbox import discovery
        from ..server.inbox.local import LocalInbox, one_time_link

        if url := await discovery.find(
            service.store, self.settings.public_url, self.settings.allow_plain_http
        ):
            await browser.open_url(await one_time_link(service.store, url, f"/{id}"))
        elif waits:  # A page that this process serves would die with it.
            self._inbox = self._inbox or await self._stack.enter_async_context(
                LocalInbox(self.settings, service)
            )
            await self._inbox.open(id)


def connect_async(
    store: str | os.PathLike[str] | None = None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    caller: Caller | None = None,
) -> AsyncConnection:
    """Return a connection for `async with`. Anything left out comes from the settings.

    Args:
        store: A SQLite file's absolute path, `postgresql://…` or `memory:`.
        url: A team's server, instead of a store.
        api_key: The key for that server, which also says who the caller is.
        caller: On a store, who makes the calls. By default the agent `local`.
    """
    return AsyncConnection(settings_for(store, url, api_key, caller), caller)


def settings_for(
    store: str | os.PathLike[str] | None, url: str | None, api_key: str | None, caller: Caller | None
) -> Settings:
    if store is not None and url is not None:
        raise Refusal("INVALID_REQUEST", "Give `store` or `url`, not both.")
    settings = load_settings(store=store and os.fspath(store), url=url, api_key=api_key)
    if store is not None:
        return settings.model_copy(update={"url": None})
    if settings.url and caller is not None:
        raise Refusal(
            "INVALID_REQUEST",
            "A server identifies the caller by the API key. Leave out `caller`, or name a `store`.",
        )
    return settings


async def ask(
    gate: Gate,
    message: str,
    *,
    choices: list[Any] | None = None,
    schema: dict[str, Any] | type[BaseModel] | None = None,
    key: str | None = None,
    wait: Duration | None = None,
    **fields: Any,
) -> Any:
    check_fields(fields, QuestionFields)
    fields |= {"choices": choices, "schema": schema}
    seconds = seconds_of(wait)
    adapter = None
    if isinstance(schema, type):
        if (adapter := adapter_of_type(schema)) is None:
            raise Refusal("INVALID_REQUEST", "`schema` must be a JSON Schema or a Pydantic model.")
        fields["schema"] = adapter.json_schema()
    call = GatedCall(
        message=message,
        origin=origin_here("ask") if key is None else {"gate": "ask"},
        scope=fields.pop("scope", None),
        action=fields.pop("action", None),
        key=key,
        fields=fields,
    )
    answer = await gate.answer(call, seconds)
    try:
        return answer if adapter is None else from_json(adapter, answer)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "it"
        advice = "Ask again." if key is None else "Ask again with another key."
        raise Refusal(
            "INVALID_ANSWER", f"The model refuses the answer ({where}: {problem['msg']}). {advice}"
        ) from None


def channel_for(settings: Settings, gate: Gate, resume_as: ResumeAs) -> Channel:
    return Channel(
        gate.worker.operations, resume_as, gate.reach, partial(where_to_answer, settings), not settings.url
    )


def origin_here(gate: str) -> dict[str, str]:
    """Include the working directory, since a call without a key may mean something else in another."""
    return {"gate": gate, "directory": working_directory() or os.sep}


def check_fields(fields: Mapping[str, Any], allowed: Any) -> None:
    """Raise TypeError for a name that the TypedDict `allowed` does not have."""
    for name in fields:
        if name == "idempotency_key":
            raise TypeError(f"`{name}` is not taken here. Use `key`.")
        if name not in allowed.__optional_keys__:
            raise TypeError(f"`{name}` is not taken here. There are: {', '.join(allowed.__annotations__)}.")


def seconds_of(wait: Duration | None) -> float | None:
    try:
        return None if wait is None else parse_duration(wait).total_seconds()
    except ValueError as error:
        raise Refusal("INVALID_REQUEST", f"`wait`: {error}.") from None


def where_to_answer(settings: Settings, view: Continuation, waits: bool, is_public: bool = False) -> str:
    """With `is_public`, it is for an app's client, who is told no path and no approver's name."""
    base = settings.url or settings.public_url
    command = "pausemesh inbox"
    # An address may hold a password.
    if settings.store and PurePath(settings.store).is_absolute() and not is_public:
        command += f' --store "{settings.store}"'
    way = f"at {base}/inbox/{view.id}" if base else f"with: {command} {view.id}"
    what = "approval" if view.kind == "approval" else "an answer"
    if view.demands and view.needs and not is_public:
        what = visible(in_words(view.needs), one_line=True)
    return f"{'Waiting' if waits else 'Asked'} for {what}. Answer {way}"


def note(text: str) -> None:
    # A closed or missing stderr is no reason to fail a call.
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"pausemesh: {visible(text, one_line=True)}\n")
