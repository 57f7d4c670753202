"""Who is calling, and what each caller may do."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from ..errors import Refusal
from ..model import Actor, State, Via

Role = Literal["agent", "host", "approver", "unchecked"]
"""`unchecked` is a host and an approver at once, for a server that runs without authentication."""

LOCAL = "local"
_ROLES, _VIAS = get_args(Role), get_args(Via)
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMS = ("mcp-form", "mcp-app")
_CALLBACKS = ("rest", "python", "cli")


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a call: a `name` for the record, and a `role`, which is "agent", "host" or "approver"."""

    name: str = LOCAL
    role: Role = "agent"
    via: Via | None = "python"
    """The surface that the call came through. None is a model's own MCP tool call."""
    client: str | None = None
    verified: bool = True
    """Whether a key, or the program itself, vouches for the name. An OS user can call themselves anything."""

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise Refusal("INVALID_REQUEST", f"{self.role!r} is not a role. Use agent, host or approver.")
        if self.via is not None and self.via not in _VIAS:
            raise Refusal("INVALID_REQUEST", f"{self.via!r} is not a surface. Use one of {', '.join(_VIAS)}.")
        if type(self.name) is not str or not self.name or not self.name.isprintable():
            raise Refusal("INVALID_REQUEST", "A caller's name must be printable text, and not empty.")
        if self.client is not None and (type(self.client) is not str or _SURROGATE.search(self.client)):
            raise Refusal("INVALID_REQUEST", "A caller's `client` must be text in valid Unicode.")

    @property
    def is_agent(self) -> bool:
        return self.role != "approver" and self.name != TOKEN_HOLDER

    @property
    def is_approver(self) -> bool:
        return self.role in ("approver", "unchecked")

    @property
    def is_person(self) -> bool:
        """Whether a person stands behind this very call. Behind a model's tool call, none ever does."""
        if self.via in _FORMS:
            return self.role in ("host", "unchecked")
        return self.is_approver and self.via is not None

    def actor(self, via: Via | None) -> Actor:
        actor = Actor(name=self.name)
        if via is not None:
            actor["via"] = via
        if self.client:
            actor["client"] = self.client
        return actor


TOKEN_HOLDER = "(token holder)"
"""The name of a caller who has a token and no key. It can do nothing but resume."""


def owns(caller: Caller, state: State) -> bool:
    return caller.role == "unchecked" or (caller.is_agent and caller.name == state.owner)


def sees(caller: Caller, state: State) -> bool:
    return caller.is_approver or owns(caller, state)


def only_owner(caller: Caller) -> str | None:
    """The one owner whose continuations this caller reads, or None if it reads all."""
    return None if caller.is_approver else caller.name


def unknown(caller: Caller) -> Refusal:
    """The same refusal whether the continuation is missing or someone else's."""
    if caller.name == TOKEN_HOLDER:
        return Refusal("TOKEN_INVALID", "This token does not open this continuation. Check both.")
    return Refusal("NOT_FOUND", "You have no continuation with this id. Use list to find it.")


def require_agent(caller: Caller, operation: str) -> None:
    if not caller.is_agent:
        raise Refusal("NOT_ALLOWED", f"Only an agent or a host may {operation}. Use a key with that role.")


def require_person(caller: Caller, operation: str) -> None:
    if not (caller.is_approver and caller.is_person):
        raise Refusal("NOT_ALLOWED", f"Only an approver may {operation} this. Ask the user to.")


def is_countable(caller: Caller) -> bool:
    """Whether this caller can be one of several people who must approve."""
    return caller.role == "approver" and caller.verified


def require_countable(caller: Caller, approvals: int) -> None:
    if not is_countable(caller):
        raise Refusal(
            "NOT_ALLOWED",
            f"This needs {approvals} approvals, each by a person with an approver key of their own. "
            "From here it can only be denied.",
        )


def answering_via(caller: Caller, state: State, token_fits: bool | None) -> Via | None:
    """How this caller's answer goes on record. `token_fits` is None if no token came with it."""
    if state.kind == "approval":
        if not caller.is_person:
            raise Refusal(
                "NOT_ALLOWED", "Only a person can answer an approval. Ask the user, and wait for the answer."
            )
        if caller.role == "approver" and caller.name == state.owner:
            raise Refusal("NOT_ALLOWED", "Nobody answers their own request for approval. Ask someone else.")
    if state.kind == "authorization" and caller.via not in _CALLBACKS:
        raise Refusal(
            "NOT_ALLOWED",
            "An authorization is answered by its callback, once the person is done at its URL. Wait.",
        )
    if token_fits is False:
        raise Refusal("TOKEN_INVALID", "This token was not issued for this continuation. Check both.")
    if token_fits:
        return "token"
    if caller.is_person or (caller.via == "a2a" and owns(caller, state)):
        return caller.via
    raise Refusal("NOT_ALLOWED", "An answer needs a person, or the token that pause returned.")


def gets_token(caller: Caller, state: State) -> bool:
    """A model that held an authorization's token could skip the sign-in, and A2A has no place for one."""
    if state.kind == "authorization":
        return caller.via in _CALLBACKS
    return state.kind == "input" and caller.via != "a2a"
