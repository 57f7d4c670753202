"""What the hook and the guard ask a person, and what they tell the model when a call does not run."""

import json
from collections.abc import Mapping
from typing import Any

from ..core import Action, Continuation, Refusal
from ..core.identity.demands import are_met_by, in_words
from ..core.text import shorten, visible
from ..library.call import GatedCall
from ..policy.judging import Verdict

_WANTS_TO = {"shell": "run a command", "edit": "change files", "read": "read a file", "fetch": "fetch a page"}
_MAX_DESCRIPTION_LENGTH = 300
_MAX_EDIT_LENGTH = 4000


def build_gated_call(
    verdict: Verdict,
    action: Action,
    *,
    scope: str,
    asker: str,
    origin: Mapping[str, str],
    description: str | None = None,
    exact_form: object = None,
    **fields: Any,
) -> GatedCall:
    """Build the question about a tool call.

    `asker` names the host. `description` is the model's own, which is shown but does not identify the call.
    `exact_form` tells apart two calls whose actions look the same. `fields` are further arguments of `pause`.
    """
    name = action["name"]
    wants = f"{asker} wants to {_WANTS_TO.get(name) or f'call {name}'}."
    remark = None
    if description and description.strip():
        remark = f"The model says: {shorten(visible(' '.join(description.split())), _MAX_DESCRIPTION_LENGTH)}"
    for time in ("expires_in", "claim_within"):
        fields[time] = min((each for rule in verdict.rules if (each := getattr(rule, time))), default=None)
    # The service may not have this policy, and cannot see a tool's hints or this machine's links.
    fields["demands"] = [dict(rule.demand) for rule in verdict.rules] or None
    return GatedCall(
        message="\n\n".join([wants, *verdict.reasons]),
        # The reasons are left out, so that a stricter rule replaces the open question instead of adding one.
        question=[wants, exact_form],
        remark=remark,
        origin=origin,
        scope=scope,
        action=action,
        adopts=False,
        fields=fields,
    )


def reason_to_refuse(verdict: Verdict, claimed: Continuation) -> str | None:
    """Why an approved call must not run after all. `verdict` is a fresh one, of the call with any edit."""
    if verdict.decision == "deny":
        return f"the policy denies it. {' '.join(verdict.reasons)}"
    for rule in verdict.rules if verdict.decision == "ask" else ():
        if not are_met_by(claimed, [rule.demand]):
            return f'the rule "{rule.name}" demands other approvals for it.'
    return None


def approval_notes(claimed: Continuation, was_edited: bool) -> str:
    """Tell the model of the approver's edit and comments. Empty if there were none."""
    notes: list[str] = []
    if was_edited and claimed.action:
        arguments = shorten(json.dumps(claimed.action["arguments"], ensure_ascii=False), _MAX_EDIT_LENGTH)
        notes.append(f"The person who approved this call edited the arguments to: {arguments}")
    comments = [each["text"] for each in claimed.comments or ()] or [claimed.answer.get("comment")]
    notes += [f"The approver's comment: {comment}" for comment in comments if comment]
    return "\n".join(notes)


def refusal_message(refusal: Refusal) -> str:
    """Tell the model why its call did not run, and what to do next."""
    view = refusal.continuation
    match refusal.code:
        case "STILL_PENDING":
            needs = f", which needs {in_words(view.needs)}" if view and view.demands and view.needs else ""
            where = f" ({view.id}{needs})" if view else ""
            return (
                f"Not run: it waits for a person's approval{where}. Tell the user, and try no other way. "
                "Repeat exactly the same call later: it carries on, and runs once it is approved."
            )
        case "DENIED":
            return f"Not run. {refusal.message}\nDo not try to do the same in another way."
        case "ALREADY_CLAIMED":
            return (
                "Not run: the same call was approved once, and another caller has taken it. Do not repeat it."
            )
        case "EXPIRED" | "CANCELLED" | "STOPPED":
            return f"Not run: it was not approved, or the approval has ended ({refusal.code}). Tell the user."
        case "TOO_LARGE":
            return f"Not run: it is too large to show to a person. Split it into smaller calls. {refusal}"
        case "STORE_UNAVAILABLE" | "BUSY" | "UNAUTHENTICATED" | "UNSUPPORTED_VERSION":
            return f"Not run: nobody could be asked. Tell the user to run `pausemesh doctor`. {refusal}"
        case _:
            return f"Not run. {refusal}"
