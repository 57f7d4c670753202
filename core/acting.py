"""Decisions after the answer: claim, report, steer and stop."""

from datetime import datetime, timedelta

from . import calls, policy, remembering, restored, snapshots, values
from .arguments import Claim, Report, SteerWork, Stop, whole_action
from .asking import require_pending
from .display.tool_calls import how_to_stop
from .draft import MAX_SECRETS, Draft
from .errors import Code, Refusal
from .model import Instruction, Stage, State
from .times import format_duration, format_instant

CLAIMS = "claims"

# These gates renew their own lease, so it can be short, and a worker that is killed is soon known to be lost.
_RENEWING_GATES = ("decorator", "run")
_RENEWED_LEASE = timedelta(minutes=1)

_REFUSALS_BY_STAGE: dict[Stage, tuple[Code, str]] = {
    "pending": ("STILL_PENDING", "It has no answer yet. Wait for one, or cancel it."),
    "denied": ("DENIED", "It was denied, so there is nothing to do."),
    "answered": ("INVALID_REQUEST", "It is not running, so there is no worker to reach."),
    "unclaimed": ("INVALID_REQUEST", "It is not running, so there is no worker to reach."),
    "held": ("ALREADY_CLAIMED", "It is already running. Do not run it."),
    "lost": (
        "OUTCOME_UNKNOWN",
        "Its worker stopped reporting, so it may have run. Tell the user, who can check and decide.",
    ),
    "abandoned": ("STOPPED", "It was told to stop. Ask again with a new pause if it is still needed."),
    "done": ("ALREADY_CLAIMED", "It was claimed and is done. Do not run it again."),
    "failed": ("ALREADY_CLAIMED", "It was claimed and failed. To try again, ask with a new pause."),
    "stopped": ("STOPPED", "It was stopped. Ask again with a new pause if it is still needed."),
}
_AFTER_REPORT: dict[Instruction, str] = {
    "continue": "Carry on. Report again before the lease ends.",
    "steer": "A person sent the steers shown. Follow them, and give the last number as seen next time.",
    "stop": "Stop the work now, then call report with the outcome stopped.",
}


def _refusal_for_stage(stage: Stage, state: State) -> Refusal:
    if stage in ("cancelled", "expired"):
        require_pending(state)
    if restored.has_ended(state.stage, state.reason):
        return Refusal("STOPPED", restored.ADVICE)
    return Refusal(*_REFUSALS_BY_STAGE[stage])


def claim(draft: Draft, request: Claim) -> None:
    state, limits = draft.state, draft.limits
    takeover = state.stage == "lost"
    if takeover and state.stop_requested:
        raise _refusal_for_stage("abandoned", state)
    if state.stage not in ("answered", "unclaimed") and not (takeover and request.takeover):
        raise _refusal_for_stage(state.stage, state)
    if any(each.stage == "held" for each in draft.followed):
        raise Refusal("ALREADY_CLAIMED", "An earlier run of this call is running again. Do not run it.")
    if request.action is not None and values.digest(whole_action(request.action)) != values.digest(
        state.action
    ):
        raise Refusal(
            "ACTION_CHANGED",
            "This is not the approved action. Claim and run the approved one, or ask with a new pause.",
        )
    lease = min(limits.default_lease, limits.max_hold) if request.lease is None else request.lease
    if request.lease is None and (state.origin or {}).get("gate") in _RENEWING_GATES:
        lease = min(lease, _RENEWED_LEASE)
    if not timedelta(0) < lease <= limits.max_hold:
        raise Refusal(
            "INVALID_REQUEST",
            f"`lease` must be above zero and at most {format_duration(limits.max_hold)}. Change it.",
        )
    if policy.is_outdated(draft.policy, state, draft.now):
        said = "More is now required to approve this than when it was asked. Do not run it. Ask again."
        if takeover:
            raise Refusal("NOT_ALLOWED", said)
        draft.withdraw(policy.OUTDATED)
        draft.refusal = Refusal("STOPPED", said)
        return
    calls.mark_run(draft)
    draft.append(
        "claimed",
        draft.caller.actor(draft.caller.via),
        attempt=state.attempt + 1,
        takeover=takeover or None,
        **snapshots.check_drift(draft, request.workspace, accept=request.accept_drift),
        lease_seconds=lease.total_seconds(),
        lease_ends_at=format_instant(draft.now + lease),
        hold_ends_at=format_instant(draft.now + limits.max_hold),
    )
    _hand_out(draft, draft.issue(CLAIMS, "pmc_", alone=True), may_have_acted=takeover)


def claim_again(draft: Draft, attempt: int) -> None:
    """Repeat a claim under its idempotency key. Whoever got the first reply may already be running it."""
    state = draft.state
    if state.attempt != attempt:
        raise Refusal("STALE_CLAIM", "Another worker has taken this over since. Do not run it.")
    if state.stage in ("held", "lost") and state.stop_requested:
        raise _refusal_for_stage("abandoned", state)
    if state.stage != "held":
        raise _refusal_for_stage(state.stage, state)
    secret = draft.issue(CLAIMS, "pmc_")
    if secret is None:
        raise Refusal(
            "ALREADY_CLAIMED", f"This claim was repeated {MAX_SECRETS} times. Use one that you got."
        )
    _hand_out(draft, secret, may_have_acted=True)


def _hand_out(draft: Draft, secret: str | None, *, may_have_acted: bool) -> None:
    if may_have_acted:
        draft.extra["may_have_acted"] = True
        advice = "It may have run already: check before you act. Then call report with this claim."
    elif draft.state.action is not None:
        advice = "Run this action once, then call report with this claim."
    else:
        advice = "Carry on with this answer, then call report with this claim."
    draft.extra |= {"claim": secret, "next": advice}


def may_report(draft: Draft, request: Report) -> None:
    if not draft.knows(CLAIMS, request.claim):
        raise Refusal(
            "STALE_CLAIM", "This is not the claim of the current attempt. Stop the work, and tell the user."
        )


def report(draft: Draft, request: Report) -> None:
    state, by = draft.state, draft.caller.actor(draft.caller.via)
    if state.stage in ("done", "failed", "stopped"):
        if request.outcome != state.stage or values.digest(request.result) != values.digest(state.result):
            code, _ = _REFUSALS_BY_STAGE[state.stage]
            raise Refusal(code, f"It was reported as {state.stage} already, and that report stands.")
    elif request.outcome != "progress":
        draft.append(request.outcome, by, result=request.result, snapshot=snapshots.outcome_snapshot(draft))
    elif (renewed := _renewed(state, draft.now)) > draft.now:
        draft.append("progressed", by, result=request.result, lease_ends_at=format_instant(renewed))
    instruct(draft, request)


def _renewed(state: State, now: datetime) -> datetime:
    assert state.lease_seconds is not None
    assert state.hold_ends_at is not None
    return min(now + timedelta(seconds=state.lease_seconds), state.hold_ends_at)


def instruct(draft: Draft, request: Report) -> None:
    state = draft.state
    at_work = state.stage in ("held", "lost", "abandoned")
    steers = (state.steers or [])[request.seen :]
    instruction: Instruction = "steer" if steers else "continue"
    if state.stop_requested or (at_work and _renewed(state, draft.now) <= draft.now):
        instruction = "stop"
    draft.extra |= {"instruction": instruction, "steers": steers}
    if at_work:
        draft.extra["next"] = _AFTER_REPORT[instruction]


def steer(draft: Draft, request: SteerWork) -> None:
    state = draft.state
    _require_attempt(state, request.attempt)
    if state.stage != "held":
        raise _refusal_for_stage(state.stage, state)
    _require_reachable(state)
    if len(values.encode([state.steers, request.text])) > draft.limits.max_request_bytes:
        raise Refusal("TOO_LARGE", "This attempt has as many steers as it can hold. Stop it instead.")
    draft.append("steered", draft.caller.actor(draft.caller.via), attempt=state.attempt, text=request.text)
    draft.extra["steers"] = draft.state.steers


def stop(draft: Draft, request: Stop) -> None:
    state, by = draft.state, draft.caller.actor(draft.caller.via)
    _require_attempt(state, request.attempt)
    _require_reachable(state)
    remembering.forget(draft)
    match state.stage:
        case "answered" | "unclaimed":
            draft.append("stopped", by, reason=request.reason or "A person stopped it before it was claimed.")
        case "held":
            if not state.stop_requested:
                draft.append("stop_requested", by, attempt=state.attempt, reason=request.reason)
        case "lost":
            draft.append("abandoned", by, attempt=state.attempt, reason=request.reason)
        case stage:
            raise _refusal_for_stage(stage, state)


def _require_reachable(state: State) -> None:
    if state.stage == "held" and (advice := how_to_stop(state)):
        raise Refusal("INVALID_REQUEST", advice)


def _require_attempt(state: State, attempt: int | None) -> None:
    """`attempt` may be left out until a takeover makes it unclear which worker is meant."""
    if attempt != state.attempt and (attempt is not None or state.attempt > 1):
        raise Refusal(
            "STALE_CLAIM",
            f"Nothing was changed: this is now at attempt {state.attempt}. "
            "Look again, and give that `attempt` if you still mean it.",
        )
