"""An A2A 1.0 message, read as a new question or as the answer to an open one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from ...core import Code, Continuation, Limits, Refusal
from ...core.answers import accept
from ...core.values import decoded
from .tasks import Binding, from_data

_JSON = "application/json"
_REPLY_FIELDS = frozenset({"answer", "id", "if_version"})

_VERDICTS = frozenset({"yes", "no", "ok", "approve", "approved", "deny", "denied", "reject", "rejected"})


@dataclass(frozen=True, slots=True)
class TaskReceipt:
    """Which continuation was shown as which task. It holds no secret, and gives no right to answer."""

    id: str
    binding: Binding


def receipt_for(view: Continuation, binding: Binding) -> TaskReceipt:
    return TaskReceipt(view.id, binding)


def read_request(message: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `pause`, from a message that names no task."""
    text, data = _content(message, "INVALID_REQUEST")
    if data is not None and "answer" in data:
        raise _invalid("An answer must name the task that asked. Send it again with that `taskId`.")
    request = {"idempotency_key": _id(message), **(data or {})}
    for name, value, source in (("message", text, "text"), ("thread", message.get("contextId"), "contextId")):
        if value and request.setdefault(name, value) != value:
            raise _invalid(f"The data part's `{name}` differs from the message's {source}. Give one of them.")
    return request


def is_only_text(message: Mapping[str, Any]) -> bool:
    """Of a message that `read_request` has accepted."""
    return not any("data" in part or part.get("mediaType") == _JSON for part in message["parts"])


def check_reply(message: Mapping[str, Any], receipt: TaskReceipt) -> dict[str, Any]:
    """The arguments of `resume`, if the message replies to the task of this receipt.

    Whether the sender may answer, and whether the answer fits, is for `resume` to decide.
    """
    if message.get("taskId") != receipt.binding.task_id:
        raise _invalid("The message does not name the task that asked. Give its `taskId`.")
    if message.get("contextId") not in (None, "", receipt.binding.context_id):
        raise _invalid("The `contextId` is not this task's. Give the task's own, or leave it out.")
    text, data = _content(message, "INVALID_ANSWER")
    if data is None:
        data = {"answer": text}
    elif "answer" not in data or data.keys() - _REPLY_FIELDS:
        raise Refusal(
            "INVALID_ANSWER",
            'A reply\'s data part is {"answer": …}, with at most `id` and `if_version` beside it. '
            "Nothing was changed: send another.",
        )
    if data.get("id", receipt.id) != receipt.id:
        raise _invalid("The reply's `id` is of another question. Read the task again, and answer that.")
    return {**data, "id": receipt.id, "idempotency_key": _id(message)}


def _id(message: Mapping[str, Any]) -> str:
    if not isinstance(id := message.get("messageId"), str) or not id:
        raise _invalid("The message has no `messageId`. Give a new one, and the same again on a retry.")
    return id


def _content(message: Mapping[str, Any], code: Code) -> tuple[str | None, dict[str, Any] | None]:
    """Its text, and its one data part."""
    if message.get("role") != "ROLE_USER":
        raise _invalid("A client's message has the role ROLE_USER. Set it.")
    parts = message.get("parts")
    if not isinstance(parts, list) or not parts:
        raise _invalid("The message has no parts. Send text or a data part.")
    texts: list[str] = []
    found: list[Any] = []
    for given in cast("list[Any]", parts):
        part = cast("dict[str, Any]", given) if isinstance(given, dict) else {}
        if "data" in part:
            found.append(from_data(part["data"], code))
        elif not isinstance(part.get("text"), str):
            raise _invalid("A part is neither text nor data. Send only those.")
        elif part.get("mediaType") == _JSON:
            found.append(decoded(part["text"]))
        else:
            texts.append(part["text"])
    if len(found) > 1 or (found and not isinstance(found[0], dict)):
        raise Refusal(code, "A message takes at most one data part, a JSON object. Put everything in that.")
    return "\n".join(texts) if texts else None, cast("dict[str, Any]", found[0]) if found else None


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_REQUEST", message)


def refuse_stray_reply(text: str, waiting: Iterable[Continuation], limits: Limits) -> None:
    """It is not taken as the answer: an answer cannot be undone, and this is only a guess."""
    for view in waiting:
        if view.kind != "authorization" and _reads_as_answer(text, view, limits):
            raise Refusal(
                "INVALID_REQUEST",
                f"This reads as an answer to the task {view.id}. To answer, send it again with that "
                '`taskId`. To ask it as a new question, send the data part {"message": …}.',
                continuation=view,
            )


def _reads_as_answer(text: str, view: Continuation, limits: Limits) -> bool:
    bare = text.strip().rstrip(".!")
    if bare.lower() in _VERDICTS:
        return True
    if view.choices is not None:
        return bare.casefold() in {choice.strip().rstrip(".!").casefold() for choice in view.choices}
    # Where a question would fit as well, as with free text, fitting says nothing.
    if _fits(f"{bare[:-1]}?", view, limits):
        return False
    return any(_fits(each, view, limits) for each in {text, bare.lower(), bare.capitalize()})


def _fits(text: str, view: Continuation, limits: Limits) -> bool:
    try:
        accept(view, text, limits)
    except Refusal:
        return False
    return True
