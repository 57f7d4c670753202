"""What the hook and the guard ask a person."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..core import Action, Continuation, Continuations
from ..core.identity.demands import are_met_by
from ..core.model import LossEntry
from ..core.remembering import loss_name
from ..core.text import shorten, visible
from ..library.call import GatedCall
from ..library.connection import AsyncConnection
from ..policy.judging import Verdict

_WANTS_TO = {"shell": "run a command", "edit": "change files", "read": "read a file", "fetch": "fetch a page"}
_MAX_DESCRIPTION_LENGTH = 300


def build_gated_call(
    verdict: Verdict,
    action: Action,
    *,
    scope: str,
    asker: str,
    origin: Mapping[str, str],
    description: str | None = None,
    losses: Sequence[LossEntry] = (),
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
        losses=losses,
        origin=origin,
        scope=scope,
        action=action,
        adopts=False,
        fields=fields,
    )


async def remembered_approval(connection: AsyncConnection, call: GatedCall) -> Continuation | None:
    """An approval that lets this call pass, preferring one that is not spent. A team's server has none."""
    if not isinstance(service := connection.operations, Continuations):
        return None
    return max(
        await service.remembered(call.request), key=lambda each: each.work == "unclaimed", default=None
    )


def reason_to_refuse(verdict: Verdict, claimed: Continuation) -> str | None:
    """Why an approved call must not run after all. `verdict` is a fresh one, of the call with any edit."""
    if verdict.decision == "deny":
        return f"the policy denies it. {' '.join(verdict.reasons)}"
    for rule in verdict.rules if verdict.decision == "ask" else ():
        if not are_met_by(claimed, [rule.demand]):
            return f'the rule "{rule.name}" demands other approvals for it.'
    return None


def unlisted(now: Sequence[LossEntry], shown: Sequence[LossEntry]) -> list[LossEntry]:
    """The losses that undo could not bring back, and of which the person was not told so."""
    accepted = {loss_name(each) for each in shown if not each.get("saved")}
    return [each for each in now if not each.get("saved") and loss_name(each) not in accepted]
