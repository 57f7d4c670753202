"""What the hook and the guard ask a person, and what they tell the model when a call does not run."""

from typing import Any

from ..core import Action, Refusal
from ..core.identity.demands import in_words
from ..core.text import shorten, visible
from .call import Call
from .policy.judging import Verdict

_WANTS_TO = {"shell": "run a command", "edit": "change files", "read": "read a file", "fetch": "fetch a page"}
_LONGEST_DESCRIPTION = 300


def gated_call(
    verdict: Verdict, action: Action, *, scope: str, asker: str, description: str | None = None, **fields: Any
) -> Call:
    """`asker` names the host. `description` is the model's own, which is shown and is no part of the call.

    `fields` are more arguments of `pause`. The rules go along, since the service may not have this policy,
    and cannot see a tool's hints or this machine's links.
    """
    name = action["name"]
    lines = [f"{asker} wants to {_WANTS_TO.get(name) or f'call {name}'}.", *verdict.reasons]
    if description and description.strip():
        said = shorten(visible(" ".join(description.split())), _LONGEST_DESCRIPTION)
        lines.append(f"The model says: {said}")
    for time in ("expires_in", "claim_within"):
        fields[time] = min((each for rule in verdict.rules if (each := getattr(rule, time))), default=None)
    fields["demands"] = [dict(rule.demand) for rule in verdict.rules] or None
    return Call(message="\n\n".join(lines), scope=scope, action=action, fields=fields)


def not_run(refusal: Refusal) -> str:
    """For the model."""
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
            return (
                f"Not run: its approval was not given, or no longer stands ({refusal.code}). Tell the user."
            )
        case "TOO_LARGE":
            return f"Not run: it is too large to put before a person. Split it into smaller calls. {refusal}"
        case "STORE_UNAVAILABLE" | "BUSY" | "UNAUTHENTICATED" | "UNSUPPORTED_VERSION":
            return f"Not run: nobody could be asked. Tell the user to run `pausemesh doctor`. {refusal}"
        case _:
            return f"Not run. {refusal}"
