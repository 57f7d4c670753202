"""A reply that names no task, told apart from a new question in the same context."""

from collections.abc import Iterable

from ...core import Continuation, Limits, Refusal
from ...core.answers import accept

_VERDICTS = frozenset({"yes", "no", "ok", "approve", "approved", "deny", "denied", "reject", "rejected"})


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
