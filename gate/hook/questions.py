"""The question that the hook asks about a call, and the last check of a call that was approved."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from ...core import Action, Continuation
from ...core.display.losses import loss_summary
from ...core.model import LossEntry
from ...core.remembering import loss_name
from ...core.text import shorten, visible
from ...library.call import GatedCall
from ...policy.judging import Verdict
from ..json_data import Data
from ..policies import Policies
from ..questions import build_gated_call, reason_to_refuse, unlisted
from .events import HookEvent, UnreadableEvent, judge_event
from .host_io import Blocked

# Claude Code shows ten rows of a reason, and uses one of them itself. A row has about 75 characters.
_ROOM_FOR_RULES, _ROOM_FOR_LOSSES, _ROOM_FOR_REMARKS = 200, 170, 130


def origin_of(event: HookEvent, more: Mapping[str, str]) -> dict[str, str]:
    origin = {"gate": "hook", "host": event.format.title}
    if event.conversation:
        origin["conversation"] = visible(str(event.conversation), one_line=True)
    return origin | dict(more)


def question_about(
    event: HookEvent, verdict: Verdict, losses: Sequence[LossEntry], origin: Mapping[str, str]
) -> GatedCall:
    return build_gated_call(
        verdict,
        cast("Action", event.action()),
        scope=visible(event.cwd, one_line=True),
        asker=event.format.title,
        origin=origin_of(event, origin),
        description=event.description,
        losses=losses,
        exact_form=sorted(map(loss_name, losses)) or None,
        arguments_schema=event.arguments_schema(),
    )


def dialog_reason(call: GatedCall, verdict: Verdict, view: Continuation) -> str:
    """The dialog shows the call itself, and then this."""
    remarks = view.message.removeprefix(call.request["message"])
    lost = loss_summary(view.losses or ())
    rows = [
        shorten(f"PauseMesh: {' '.join(verdict.reasons)}", _ROOM_FOR_RULES),
        lost and shorten(f"It would destroy {lost}.", _ROOM_FOR_LOSSES),
        shorten(" ".join(remarks.split()), _ROOM_FOR_REMARKS),
        f"For details: pausemesh inbox {view.id[:8]}",
    ]
    return "\n".join(visible(row, one_line=True) for row in rows if row)


def approved_event(event: HookEvent, claimed: Continuation) -> tuple[HookEvent, Data | None]:
    """The event as it was approved, and its input if that was edited. Raises `Blocked`."""
    assert claimed.action is not None
    approved = event.edited(claimed.action["arguments"])
    try:
        is_same = approved.action() == claimed.action
    except UnreadableEvent:
        is_same = False
    if not is_same:
        raise Blocked("it would act on other files than those that were shown.")
    # Compared as JSON, because in Python 1 == True.
    before, after = (json.dumps(each.input, sort_keys=True) for each in (event, approved))
    return approved, None if before == after else approved.input


def judge_again(
    policies: Policies, event: HookEvent, claimed: Continuation, save: Callable[[HookEvent, Verdict], Verdict]
) -> Verdict:
    """The policy or the files may have changed while the question waited. Raises `Blocked`."""
    verdict = save(event, judge_event(policies, event)[1])
    try:
        if why := reason_to_refuse(verdict, claimed):
            raise Blocked(why)
        # Whoever edits a call has written it, and was shown the losses of another.
        is_as_asked = verdict.decision == "ask" and "arguments" not in claimed.answer
        if is_as_asked and (more := unlisted(verdict.losses(event.action()), claimed.losses or ())):
            raise Blocked(f"it would now also destroy {loss_summary(more)}. Repeating it asks again.")
    finally:
        verdict.close()
    return verdict
