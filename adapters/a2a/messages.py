"""An A2A 1.0 message, read as a new question or as the answer to an open one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from ...core import Code, Continuation, Limits, Refusal
from ...core.answers import accept
from ...core.values import decoded
from .tasks import EXACT_BELOW, Binding

_JSON = "application/json"
_REPLY_FIELDS = frozenset({"answer", "id", "if_version"})
_VERDICTS = frozenset({"yes", "no", "ok", "approve", "approved", "deny", "denied", "reject", "rejected"})


@dataclass(frozen=True, slots=True)
class TaskReceipt:
    """Records which task showed which continuation. It has no secret, and gives no right to answer."""

    id: str
    binding: Binding


def receipt_for(view: Continuation, binding: Binding) -> TaskReceipt:
    """Record that the continuation `view` was shown as the task `binding`. Keep it for `check_reply`."""
    return TaskReceipt(view.id, binding)


def read_request(message: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `pause` for a message that names no task."""
    text, data = _text_and_data(message, "INVALID_REQUEST")
    if data is not None and "answer" in data:
        raise _invalid("An answer must name the task that asked. Send it again with that `taskId`.")
    request = {"idempotency_key": _message_id(message), **(data or {})}
    for name, value, source in (("message", text, "text"), ("thread", message.get("contextId"), "contextId")):
        if value and request.setdefault(name, value) != value:
            raise _invalid(f"The data part's `{name}` differs from the message's {source}. Give one of them.")
    return request


def is_only_text(message: Mapping[str, Any]) -> bool:
    """Whether the message has no data part. Call it only after `read_request` has accepted the message."""
    return not any("data" in part or part.get("mediaType") == _JSON for part in message["parts"])


def check_reply(message: Mapping[str, Any], receipt: TaskReceipt) -> dict[str, Any]:
    """Return the arguments of `resume` for `message`, or refuse it if it is not for the task in `receipt`.

    `resume` itself decides whether the sender may answer, and whether the answer fits.
    """
    if message.get("taskId") != receipt.binding.task_id:
        raise _invalid("The message does not name the task that asked. Give its `taskId`.")
    if message.get("contextId") not in (None, "", receipt.binding.context_id):
        raise _invalid("The `contextId` is not this task's. Give the task's own, or leave it out.")
    text, data = _text_and_data(message, "INVALID_ANSWER")
    if data is None:
        data = {"answer": text}
    elif "answer" not in data or data.keys() - _REPLY_FIELDS:
        raise Refusal(
            "INVALID_ANSWER",
            'A reply\'s data part is {"answer": …}, with at most `id` and `if_version` beside it. '
            "Nothing was changed: send another.",
        )
    if data.get("id", receipt.id) != receipt.id:
        raise _invalid("The reply's `id` belongs to another question. Read the task again, and answer that.")
    return {**data, "id": receipt.id, "idempotency_key": _message_id(message)}


def refuse_stray_reply(text: str, waiting: Iterable[Continuation], limits: Limits) -> None:
    """Refuse a new question that looks like an answer to one of the `waiting` tasks.

    The text is not used as the answer, because this is only a guess and an answer cannot be undone.
    """
    for view in waiting:
        if view.kind != "authorization" and _reads_as_answer(text, view, limits):
            raise Refusal(
                "INVALID_REQUEST",
                f"This reads as an answer to the task {view.id}. To answer, send it again with that "
                '`taskId`. To ask it as a new question, send the data part {"message": …}.',
                continuation=view,
            )


def _message_id(message: Mapping[str, Any]) -> str:
    if not isinstance(id := message.get("messageId"), str) or not id:
        raise _invalid("The message has no `messageId`. Give a new one, and the same again on a retry.")
    return id


def _text_and_data(message: Mapping[str, Any], code: Code) -> tuple[str | None, dict[str, Any] | None]:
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
            found.append(_from_data(part["data"], code))
        elif not isinstance(part.get("text"), str):
            raise _invalid("A part is neither text nor data. Send only those.")
        elif part.get("mediaType") == _JSON:
            found.append(decoded(part["text"]))
        else:
            texts.append(part["text"])
    if len(found) > 1 or (found and not isinstance(found[0], dict)):
        raise Refusal(code, "A message takes at most one data part, a JSON object. Put everything in that.")
    return "\n".join(texts) if texts else None, cast("dict[str, Any]", found[0]) if found else None


def _from_data(value: Any, code: Code) -> Any:
    """Turn protobuf's whole floats back into integers, which fit both `integer` and `number` in a schema."""
    if isinstance(value, dict):
        return {key: _from_data(item, code) for key, item in cast("dict[str, Any]", value).items()}
    if isinstance(value, list):
        return [_from_data(item, code) for item in cast("list[Any]", value)]
    if isinstance(value, float) and abs(value) >= EXACT_BELOW:
        raise Refusal(
            code, "A number of 2^53 or more loses digits in a data part. Send that field as JSON text."
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_REQUEST", message)


def _reads_as_answer(text: str, view: Continuation, limits: Limits) -> bool:
    bare = text.strip().rstrip(".!")
    if bare.lower() in _VERDICTS:
        return True
    if view.choices is not None:
        return bare.casefold() in {choice.strip().rstrip(".!").casefold() for choice in view.choices}
    # If a question would be a valid answer too, as with free text, then being valid proves nothing.
    if _fits(f"{bare[:-1]}?", view, limits):
        return False
    return any(_fits(each, view, limits) for each in {text, bare.lower(), bare.capitalize()})


def _fits(text: str, view: Continuation, limits: Limits) -> bool:
    try:
        accept(view, text, limits)
    except Refusal:
        return False
    return True
