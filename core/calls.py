"""The continuations of one gated call: which is the last, and when another may follow it.

Each has a unique mark that counts up, so that of two callers who would add the next, one does.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import values
from .arguments import Pause, whole_action
from .asking import kind_of
from .errors import Refusal
from .identity.authority import Caller
from .model import State
from .ports import UNIQUE

_MOST_FOLLOWED = 16
_NEVER_APPROVED = ("denied", "expired", "cancelled")


class Successor(NamedTuple):
    """What makes a new pause the next of its call."""

    marks: Mapping[str, str] = {}
    follows: Sequence[str] = ()


def prefix(caller: Caller, call: str) -> str:
    return f"{UNIQUE}call:{values.digest([caller.name, call])}:"


def first(prefix: str, request: Pause) -> Successor:
    return Successor({f"{prefix}{1:012}": _content(request)})


def after(request: Pause, mark: str, content: str, last: State, lost: Sequence[State]) -> State | Successor:
    """The continuation to return, or else how to make the next. `lost` are those that `last` follows."""
    prefix, _, number = mark.rpartition(":")
    asked = _content(request)
    marks = {f"{prefix}:{int(number) + 1:012}": asked}
    if content != asked:
        if last.stage in _NEVER_APPROVED:
            return Successor(marks)
        raise Refusal(
            "IDEMPOTENCY_CONFLICT",
            "This key was used with other content. Repeat that exactly, or use a new key.",
        )
    if not last.attempt and last.stage not in ("pending", "unclaimed"):
        last = next((each for each in lost if each.stage in ("held", "done")), last)
    if request.follows != last.id or last.stage in ("pending", "unclaimed", "held"):
        return last
    if last.stage == "done":
        return Successor(marks)
    may_finish = [each.id for each in (*lost, last) if each.stage in ("held", "lost", "abandoned")]
    return Successor(marks, may_finish[-_MOST_FOLLOWED:])


def _content(request: Pause) -> str:
    """The action as it was asked. Its message may be reworded, and an approver may edit the stored one."""
    if request.action is not None:
        return values.digest(whole_action(request.action))
    return values.digest([kind_of(request), request.message, request.choices, request.schema, request.url])
