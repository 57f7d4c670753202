"""Who is calling, and what each caller may do."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from ..errors import Refusal
from ..model import Actor, State, Via

Role = Literal["agent", "host", "approver", "auditor", "unchecked"]
"""An auditor reads everything and changes nothing.

`unchecked` is a host and an approver at once, for a server that runs without authentication.
"""

SIGN_ON = "sign-on"
LOCAL = "local"
_ROLES, _VIAS = get_args(Role), get_args(Via)
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMS = ("mcp-form", "mcp-app")
_OF_A_MODEL = (None, "mcp-app")
CALLBACKS = ("rest", "python", "cli")


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a call: a `name` for the record, and a `role`: "agent", "host", "approver" or "auditor"."""

    name: str = LOCAL
    role: Role = "agent"
    via: Via | None = "python"
    """The surface that the call came through. None is a model's own MCP tool call."""
    client: str | None = None
    verified: bool = True
    """Whether a key, or the program itself, vouches for the name. An OS user can call themselves anything."""
    directory: str | None = None
    """The caller's project, which is the `scope` of their pauses. Other projects' carry a warning."""
    acts_for: str | None = None
    """The person for whom an agent or a host acts."""
    vouched_by: str | None = field(default=None, compare=False)
    """What vouches for an approver's name, for the history: "key NAME", "sign-on" or "slack"."""
    groups: tuple[str, ...] = ()
    """The newest that the provider has said of an approver."""
    vouches_for: tuple[str, ...] = ()
    """The people whose answers an app's key may pass on: names, `*@domain`, or `*` for anyone."""
    through: str | None = None
    """The app that passes on this approver's answer. They can answer only that app's questions."""

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise Refusal(
                "INVALID_REQUEST", f"{self.role!r} is not a role. Use agent, host, approver or auditor."
            )
        check_via(self.via)
        if type(self.name) is not str or not self.name or not self.name.isprintable():
            raise Refusal("INVALID_REQUEST", "A caller's name must be printable text, and not empty.")
        for name in (self.acts_for, self.vouched_by):
            if name is not None and (type(name) is not str or not name.strip() or not name.isprintable()):
                raise Refusal(
                    "INVALID_REQUEST", "A caller's `acts_for` and `vouched_by` must be printable text."
                )
        for text in (self.client, self.directory):
            if text is not None and (type(text) is not str or _SURROGATE.search(text)):
                raise Refusal("INVALID_REQUEST", "A caller's `client` and `directory` must be valid Unicode.")

    @property
    def is_agent(self) -> bool:
        return self.role not in ("approver", "auditor") and self.name != TOKEN_HOLDER

    @property
    def is_approver(self) -> bool:
        return self.role in ("approver", "unchecked")

    @property
    def reads_all(self) -> bool:
        return self.is_approver or self.role == "auditor"

    @property
    def is_person(self) -> bool:
        """Whether a person made this very call. A model's tool call never counts as one."""
        if self.via in _FORMS and self.through is None:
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


def check_via(via: object) -> None:
    if via is not None and via not in _VIAS:
        raise Refusal("INVALID_REQUEST", f"{via!r} is not a surface. Use one of {', '.join(_VIAS)}.")


def owns(caller: Caller, asker: Actor) -> bool:
    return caller.role == "unchecked" or (caller.is_agent and caller.name == asker["name"])


def sees(caller: Caller, state: State) -> bool:
    """Whether the caller may read it. A model's MCP tools never see a gate's question."""
    if state.is_gated and caller.via in _OF_A_MODEL:
        return False
    if caller.through is not None:
        return state.owner == caller.through
    return caller.reads_all or owns(caller, state.requested_by)


def approver_through(app: Caller, name: str, via: Via | None) -> Caller:
    """A person whom an app has authenticated. The record names them, and the app's key if it has one."""
    key = app.name if app.vouches_for else None
    return Caller(name, "approver", via, client=key, vouched_by=key and f"key {key}", through=app.name)


def only_owner(caller: Caller) -> str | None:
    """The one owner whose continuations this caller reads, or None if it reads all."""
    return None if caller.reads_all else caller.name


def unknown(caller: Caller) -> Refusal:
    """The same refusal whether the continuation is missing or someone else's."""
    if caller.name == TOKEN_HOLDER:
        return Refusal("TOKEN_INVALID", "This token does not open this continuation. Check both.")
    return Refusal("NOT_FOUND", "You have no continuation with this id. Use list to find it.")


ONLY_READS = "An auditor can read everything, and change nothing."


def require_writer(caller: Caller) -> None:
    if caller.role == "auditor":
        raise Refusal("NOT_ALLOWED", ONLY_READS)


def require_agent(caller: Caller, operation: str) -> None:
    if not caller.is_agent:
        raise Refusal("NOT_ALLOWED", f"Only an agent or a host may {operation}. Use a key with that role.")


def require_person(caller: Caller, operation: str) -> None:
    if not (caller.is_approver and caller.is_person):
        raise Refusal("NOT_ALLOWED", f"Only an approver may {operation} this. Ask the user to.")


def gets_token(caller: Caller, state: State) -> bool:
    """Whether the asker gets a token. A model with an authorization's token could skip the sign-in."""
    if state.kind == "authorization":
        return caller.via in CALLBACKS
    return state.kind == "input" and caller.via != "a2a" and not state.demands
