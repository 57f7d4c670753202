"""What the adapters for a user's own MCP server, AG-UI app and A2A agent share.

Such an app has clients, and a client may be a customer who must not approve their own request. So two things
are kept apart:

- The *client* is whoever made the call. A call without a key belongs to its client, and only that client can
  withdraw its question.
- The *approver* is the name that the app's `approver` function gives for the person who replies. Only with a
  name is a reply an answer. Without one, a yes changes nothing, and a no withdraws the question.
"""

import inspect
from collections.abc import Awaitable, Callable, Generator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import anyio

from ..core import Caller, Continuation, Limits, Operations, Refusal, Via, answers, values
from ..core.display.summaries import outcome_sentence
from ..core.identity.people import is_name
from ..core.limits import check_json
from ..core.text import shorten

T = TypeVar("T")
Approver = Callable[[T], str | Awaitable[str | None] | None]
ResumeAs = Callable[[Caller, Mapping[str, Any]], Awaitable[Continuation]]

WITHDRAWN = "Withdrawn by the client that asked."
_NOT_AN_APPROVER = "You cannot approve this here, so it still waits for someone who can."
_NEEDS_MORE = "Your approval was counted, and it still waits for others."
_LONGEST_COMMENT = 1000


@dataclass(frozen=True, slots=True)
class AppClient:
    """Whoever calls the app: the authenticated client, or else one conversation."""

    id: str
    name: str | None = None

    @classmethod
    def of(cls, *identity: str | None, name: str | None = None) -> Self:
        """`identity` is stored only as a digest, since a conversation's id may open that conversation."""
        return cls(values.digest(list(identity))[:32], name if name and is_name(name) else None)

    @classmethod
    def of_user(cls, scope: Mapping[str, Any]) -> Self | None:
        """The user whom Starlette's `AuthenticationMiddleware` found for a request, if any."""
        if not getattr(user := scope.get("user"), "is_authenticated", False):
            return None
        user = scope["user"]
        try:
            name = str(user.identity)
        except NotImplementedError:
            name = user.display_name
        return cls.of("user", name, name=name)

    @property
    def origin(self) -> dict[str, str]:
        return {"client_id": self.id} | ({"client": self.name} if self.name else {})


CLIENT: ContextVar[AppClient | None] = ContextVar("pausemesh.client", default=None)


@contextmanager
def serving(client: AppClient) -> Generator[None]:
    token = CLIENT.set(client)
    try:
        yield
    finally:
        CLIENT.reset(token)


class WhereToAnswer(Protocol):
    def __call__(self, view: Continuation, waits: bool, is_public: bool = False) -> str: ...


@dataclass(frozen=True, eq=False)
class Channel:
    """What an adapter needs of a gated function's connection."""

    operations: Operations
    resume_as: ResumeAs
    reach: Callable[[Continuation, bool], Awaitable[None]]
    """Tells whoever is at this machine about a question."""
    where_to_answer: WhereToAnswer
    is_local: bool
    """False for a team's server, which takes an answer only with a person's name."""


class Reply(NamedTuple):
    """What became of a client's reply."""

    view: Continuation
    remark: str | None = None
    """What to tell the client, if the reply did not settle the question."""
    is_withdrawn: bool = False
    """The client no longer wants the call. The question stays open if another client asked it."""


async def person_of(approver: Approver[T] | None, request: T, via: Via) -> Caller | None:
    """Ask the app who is replying. None means that they may not approve."""
    name = cast("object", approver and approver(request))
    if inspect.isawaitable(name):
        name = await name
    if not name:
        return None
    if not isinstance(name, str) or not is_name(name):
        raise TypeError("`approver` must return the person's name as one line of text, or None.")
    return Caller(name.strip(), "approver", via)


def checked_answer(view: Continuation, answer: Any) -> dict[str, Any]:
    """Raise INVALID_ANSWER unless the answer fits the approval."""
    check_json(answer, "answer", Limits(), "INVALID_ANSWER")
    return answers.accept(view, answer, Limits())


async def take_reply(
    channel: Channel,
    view: Continuation,
    client: AppClient,
    person: Caller | None,
    answer: Mapping[str, Any] | None,
) -> Reply:
    """Record a reply to the question that a client was shown. An `answer` of None withdraws it.

    The caller must have made sure that this client's own call is waiting for `view`.
    """
    with anyio.CancelScope(shield=True):  # A client that hangs up has still answered.
        if answer is not None and person is not None:
            return await _answer(channel, view, person, answer)
        if answer is not None and answer["approved"]:
            return Reply(view, _NOT_AN_APPROVER if view.status == "pending" else too_late(view))
        comment = shorten((answer or {}).get("comment") or "", _LONGEST_COMMENT)
        view = await withdraw_question(channel.operations, view, client, f"{WITHDRAWN} {comment}".strip())
        if view.attempt or view.approved is False:
            return Reply(view, too_late(view))
        return Reply(view, is_withdrawn=True)
    raise AssertionError("nothing cancels a shielded scope")


async def _answer(channel: Channel, view: Continuation, person: Caller, answer: Mapping[str, Any]) -> Reply:
    key = f"app:{values.digest([person.name, answer])[:32]}"  # The same reply again is only a repeat.
    try:
        view = await channel.resume_as(person, {"id": view.id, "answer": answer, "idempotency_key": key})
    except Refusal as refusal:
        view = await channel.operations.get(view.id)
        if view.status != "pending":
            return Reply(view, too_late(view))
        if refusal.code not in ("INVALID_ANSWER", "NOT_ALLOWED", "TOO_LARGE"):
            raise
        return Reply(view, f"Your answer did not count. {refusal.message}")
    return Reply(view, _NEEDS_MORE if view.status == "pending" else None)


def too_late(view: Continuation) -> str:
    return f"Your reply did not count, because this had been settled already. {outcome_sentence(view)}"


def is_open(view: Continuation) -> bool:
    return view.status == "pending" or view.work == "unclaimed"


async def withdraw_question(
    operations: Operations, view: Continuation, client: AppClient | None, reason: str
) -> Continuation:
    """Cancel a question, or stop its approval if that has not run, unless another client asked it."""
    while is_open(view) and (view.origin or {}).get("client_id") == (client and client.id):
        end = operations.cancel if view.status == "pending" else operations.stop
        try:
            view = await end(view.id, reason=reason, if_version=view.version)
        except Refusal as refusal:
            if refusal.continuation is None or refusal.continuation.version == view.version:
                raise
            view = refusal.continuation
    return view


def for_client(view: Continuation) -> Continuation:
    """Leave out what is the app's own business, such as where it was asked and who may approve."""
    private = (
        "scope call origin follows acts_for note metadata demands needs result snapshot outcome_snapshot"
    )
    return replace(view, **dict.fromkeys([*private.split(), "claim", "first"]), thread=view.id, next="")
