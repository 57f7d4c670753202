"""The arguments of each operation, and the one place where raw ones are checked."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from enum import Enum
from pathlib import PurePath
from typing import Annotated, Any, Literal, NotRequired, TypeVar, cast

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    ValidationError,
    with_config,
)
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict

from . import values
from .errors import Refusal
from .limits import Limits, measure_json
from .model import Action, Kind, LossEntry, Outcome, Status, Until, Via, Work
from .text import shorten
from .times import format_duration, parse_duration, parse_instant

_VALUE = ("value", "const", "id")
_TITLE = ("label", "title", "name", "text")


def with_plain_choices(request: dict[str, Any]) -> dict[str, Any]:
    """Drop a pause's blank choices. If any choice is more than a text, turn them all into a `schema`."""
    if not isinstance(given := request.get("choices"), list):
        return request
    if _are_clean(cast("list[Any]", given)):
        return request
    options = [option for option in map(_option, cast("list[Any]", given)) if str(option["const"]).strip()]
    if not options:
        raise Refusal("INVALID_REQUEST", "`choices` has nothing to choose. List some, or leave it out.")
    values = [option["const"] for option in options]
    if len(set(values)) < len(values):
        raise Refusal("INVALID_REQUEST", "`choices` holds the same choice twice. List each once.")
    are_texts = all(isinstance(value, str) for value in values)
    is_plain = are_texts and all(len(option) == 1 for option in options)
    # Beside a schema or an action they stay `choices`, so that the refusal names what the caller wrote.
    is_input = request.get("kind", "input") == "input" and not request.keys() & {"schema", "action", "url"}
    if is_plain or not is_input:
        return request | {"choices": list(map(str, values))}
    rest = {name: value for name, value in request.items() if name != "choices"}
    return rest | {"schema": {"type": "string", "oneOf": options} if are_texts else {"oneOf": options}}


def _are_clean(given: list[Any]) -> bool:
    """The usual case, which is ten times as quick."""
    return all(type(each) is str and each.strip() for each in given) and 0 < len(set(given)) == len(given)


def _option(choice: Any) -> dict[str, Any]:
    parts = cast("dict[str, Any]", choice) if isinstance(choice, dict) else {"value": choice}
    title = next((parts[name] for name in _TITLE if parts.get(name) not in (None, "")), None)
    blank = "" if "" in parts.values() else None
    value = next((parts[name] for name in (*_VALUE, *_TITLE) if parts.get(name) not in (None, "")), blank)
    if not isinstance(value, str | int | float):
        raise Refusal(
            "INVALID_REQUEST", 'Each of `choices` is a text, or as in {"label": "Tea", "description": "hot"}.'
        )
    words = {"title": None if title == value else title, "description": parts.get("description")}
    return {"const": value} | {name: str(text) for name, text in words.items() if text}


class Missing(Enum):
    """No answer at all, which is not the answer `null`."""

    MISSING = 0


MISSING = Missing.MISSING

Text = Annotated[str, Field(strict=True, min_length=1)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
Approvals = Annotated[int, Field(ge=1, le=100)]
Duration = Annotated[timedelta, PlainValidator(parse_duration, json_schema_input_type=str | float)]
Instant = Annotated[datetime, PlainValidator(parse_instant, json_schema_input_type=datetime)]


def _object(given: Any) -> Any:
    return {} if given in (None, "") else values.decoded(given)


@with_config(ConfigDict(extra="forbid"))
class ActionGiven(TypedDict):
    name: Text
    arguments: NotRequired[Annotated[dict[str, Any], BeforeValidator(_object)]]


def whole_action(given: ActionGiven) -> Action:
    return Action(name=given["name"], arguments=given.get("arguments", {}))


def _names(given: Any) -> Any:
    return [name for each in given.split(",") if (name := each.strip())] if isinstance(given, str) else given


Name = Annotated[str, StringConstraints(strict=True, strip_whitespace=True, min_length=1, max_length=320)]
Names = Annotated[list[Name], Field(min_length=1, max_length=200), BeforeValidator(_names)]


@with_config(ConfigDict(extra="forbid"))
class EscalationGiven(TypedDict):
    after: Duration
    to: Names


@with_config(ConfigDict(extra="forbid"))
class DemandGiven(TypedDict, total=False):
    rule: Annotated[Text, Field(max_length=100)]
    to: Names
    approvals: Approvals
    escalate: EscalationGiven
    self_approval: bool
    via: Annotated[list[Via], Field(min_length=1)]


CallName = Annotated[Text, Field(max_length=200)]
OriginText = Annotated[str, Field(strict=True, max_length=8192)]


@with_config(ConfigDict(extra="forbid"))
class GateGiven(TypedDict, total=False):
    """What a gate knows of its call, besides the name. `calls` says how each part is used."""

    origin: Annotated[dict[CallName, OriginText], Field(min_length=1, max_length=16)]
    fingerprint: Annotated[str, Field(strict=True, pattern="^[0-9a-f]{64}$")]
    """A digest of all that the person is shown. The same name with another one is a conflict."""
    formerly: CallName
    """The name that format 2 gave this call. A question stored under it carries on."""
    related: Annotated[list[CallName], Field(max_length=4)]
    """Other names under which the same work may have run."""
    losses: Annotated[list[LossEntry], Field(max_length=100)]
    waits: Duration
    """For how long the agent will wait for the answer."""


@with_config(ConfigDict(extra="forbid"))
class PersonGiven(TypedDict):
    """Whose answer an app passes on. It needs a key that vouches for them."""

    name: Name
    via: NotRequired[Literal["mcp-form", "ag-ui", "a2a"]]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class Arguments:
    pass


@dataclass(frozen=True, kw_only=True)
class Pause(Arguments):
    message: Text
    kind: Kind | None = None
    choices: Annotated[list[Text], Field(min_length=1)] | None = None
    schema: dict[str, Any] | None = None
    action: ActionGiven | None = None
    approvals: Approvals | None = None
    url: Text | None = None
    note: str | None = None
    thread: Text | None = None
    idempotency_key: Text | None = None
    expires_in: Duration | None = None
    expires_at: Instant | None = None
    workspace: Text | None = None
    metadata: dict[str, Any] | None = None
    scope: Text | None = None
    call: Text | None = None
    follows: Text | None = None
    gate: GateGiven | None = None
    claim_within: Duration | None = None
    arguments_schema: dict[str, Any] | None = None
    to: Names | None = None
    escalate: EscalationGiven | None = None
    self_approval: bool | None = None
    demands: Annotated[list[DemandGiven], Field(max_length=100)] | None = None


@dataclass(frozen=True, kw_only=True)
class Get(Arguments):
    id: str


@dataclass(frozen=True, kw_only=True)
class Wait(Get):
    seconds: Duration | None = None
    until: Until = "settled"


@dataclass(frozen=True, kw_only=True)
class DiffWorkspace(Get):
    workspace: Text | None = None
    outcome: bool = False


@dataclass(frozen=True, kw_only=True)
class Restore(Get):
    into: Text
    home: bool = False
    outcome: bool = False


@dataclass(frozen=True, kw_only=True)
class Change(Get):
    idempotency_key: Text | None = None
    if_version: Count | None = None


@dataclass(frozen=True, kw_only=True)
class Resume(Change):
    answer: Any = MISSING
    token: str | None = None
    person: PersonGiven | None = None
    remember: Duration | None = None


@dataclass(frozen=True, kw_only=True)
class StillWaiting(Change):
    seconds: Duration


@dataclass(frozen=True, kw_only=True)
class Cancel(Change):
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Claim(Change):
    action: ActionGiven | None = None
    lease: Duration | None = None
    takeover: bool = False
    workspace: Text | None = None
    accept_drift: bool = False


@dataclass(frozen=True, kw_only=True)
class Report(Change):
    claim: Text
    outcome: Outcome
    result: Any = None
    seen: Count = 0


@dataclass(frozen=True, kw_only=True)
class SteerWork(Change):
    text: Text
    attempt: Count | None = None


@dataclass(frozen=True, kw_only=True)
class Stop(Change):
    attempt: Count | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pin(Change):
    pinned: bool = True


@dataclass(frozen=True, kw_only=True)
class List(Arguments):
    status: Literal[Status, "all"] | None = None
    work: Work | None = None
    thread: Text | None = None
    cursor: str | None = None
    limit: Annotated[int, Field(ge=1)] = 20
    full: bool = False
    for_me: bool = False
    tool_call: CallName | None = None
    prefix: Annotated[str, Field(pattern="^[0-9a-z]{1,64}$")] | None = None


A = TypeVar("A", bound=Arguments)

# Some hosts send objects as JSON strings, and a string can never fit one of these.
_STRUCTURED = frozenset(
    {"choices", "schema", "action", "metadata", "arguments_schema", "demands", "escalate"}
)
_PROSE = frozenset({"message", "reason", "text", "scope"})
_KEYS = frozenset({"thread", "idempotency_key", "call"})
_WITHOUT_NUL = frozenset({"thread", "workspace", "into"})
_MAY_SPELL_JSON, _CHECKED_TEXTS = _STRUCTURED | {"to"}, _PROSE | _KEYS | _WITHOUT_NUL


def parse(shape: type[A], given: Mapping[str, Any], limits: Limits) -> tuple[A, dict[str, Any], int, int]:
    """The checked arguments, the same as plain JSON, its size in bytes, and its `values.weight`.

    A null counts as left out, except as an answer.
    """
    sent: dict[str, Any] = {}
    size, room = 0, limits.max_json_values
    for name, value in given.items():
        if (value is None and name != "answer") or value is MISSING:
            continue
        if value.__class__ is not str or name in _MAY_SPELL_JSON:
            value = _plain(name, value)
        its_size, room = measure_json(
            value, name, limits, "INVALID_ANSWER" if name == "answer" else "INVALID_REQUEST", room
        )
        size += its_size
        if name in _CHECKED_TEXTS and isinstance(value, str):
            _check_text(name, value, limits)
        sent[name] = value
    if size > limits.max_request_bytes:
        raise Refusal(
            "TOO_LARGE",
            f"The request is {size:,} bytes, and the limit is {limits.max_request_bytes:,}. "
            "Send a reference to large content instead.",
        )
    try:
        read = with_plain_choices(sent) if shape is Pause and "choices" in sent else sent
        request = values.assemble(shape, values.sparse(shape).validator.validate_python(read))
        return request, sent, size, size + values.PER_VALUE * (limits.max_json_values - room)
    except ValidationError as error:
        problems = [_problem(shape, each) for each in error.errors(include_input=False)[:3]]
        raise Refusal("INVALID_REQUEST", " ".join(problems)) from None


def _plain(name: str, value: Any) -> Any:
    if name == "escalate" and isinstance(value, dict):
        return {key: _plain("", each) for key, each in cast("dict[str, Any]", value).items()}
    if name in _STRUCTURED:
        return values.decoded(value)
    if name == "to":
        return values.decoded(value) if isinstance(value, str) and value.startswith("[") else value
    if name not in ("answer", "result"):
        if isinstance(value, PurePath):
            return str(value)
        if isinstance(value, timedelta):
            return format_duration(value)
        if isinstance(value, datetime):
            return value.isoformat()
    return value


def _check_text(name: str, text: str, limits: Limits) -> None:
    if name in _PROSE and len(text.encode("utf-8")) > limits.max_message_bytes:
        raise Refusal("TOO_LARGE", f"`{name}` is over {limits.max_message_bytes:,} bytes. Shorten it.")
    if name in _KEYS and len(text) > limits.max_key_length:
        raise Refusal("TOO_LARGE", f"`{name}` is over {limits.max_key_length} characters. Shorten it.")
    if name in _WITHOUT_NUL and "\0" in text:
        raise Refusal("INVALID_REQUEST", f"`{name}` holds the character U+0000. Leave it out.")


def _problem(shape: type[Arguments], error: ErrorDetails) -> str:
    known = [field.name for field in fields(shape)]
    where = shorten(ascii(".".join(str(part) for part in error["loc"])).strip("'"), 80)
    if error["type"] == "missing":
        return f"`{where}` is required."
    if len(error["loc"]) <= 1 and where not in known:
        return f"`{where}` is not an argument. There are: {', '.join(known)}."
    if error["type"] == "extra_forbidden" and where.startswith("action."):
        return f"`{where}` is not part of an action, which has a `name` and `arguments`. Put it in those."
    message = error["msg"].removeprefix("Value error, ").replace("valid dictionary", "JSON object")
    return f"`{where}`: {message[:1].lower()}{message[1:]}."
