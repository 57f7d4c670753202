"""Decisions up to the answer: pause, resume and cancel."""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from . import answers, credentials, lifecycle, policy, remembering, schemas
from .arguments import Cancel, Pause, Resume, whole_action
from .draft import Draft, new_event
from .errors import Refusal
from .identity import answering, authority, demands
from .identity.authority import Caller
from .limits import Limits
from .model import Demand, Kind, Snapshot, State, Via
from .ports import Loaded
from .text import shorten
from .times import format_duration, format_instant

TOKENS = "tokens"
# Crockford's base 32: no letter that reads as another.
_ID_LETTERS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8
_KIND_OF_FIELD = {
    **dict.fromkeys(("choices", "schema"), "input"),
    **dict.fromkeys(("action", "approvals", "arguments_schema", "demands"), "approval"),
    "url": "authorization",
}


def kind_of(request: Pause) -> Kind:
    if request.kind is None and request.action is not None:
        return "approval"
    return request.kind or ("input" if request.url is None else "authorization")


def pause(
    request: Pause,
    now: datetime,
    caller: Caller,
    limits: Limits,
    snapshot: Snapshot | None,
    follows: Sequence[str],
    remark: str,
    asked_via: Via | None = None,
) -> Draft:
    """The first event of a request that `check_question` has passed."""
    authority.check_via(asked_via)
    kind, demanded, approvals = kind_of(request), demands.of(request), request.approvals or 1
    origin = request.gate and request.gate.get("origin")
    is_app = caller.via == "python" or caller.vouches_for
    acts_for = caller.acts_for or (origin.get("client") if origin and is_app else None)
    if demanded:
        _check_demands(demanded, kind, acts_for)
        approvals = max(approvals, *(each.get("approvals", 1) for each in demanded))
    data: dict[str, Any] = {
        "kind": kind,
        "message": request.message + remark,
        "choices": request.choices,
        "schema": request.schema,
        "action": request.action and whole_action(request.action),
        "approvals": None if approvals == 1 else approvals,
        "demands": demanded or None,
        "acts_for": acts_for,
        "url": request.url,
        "note": request.note,
        "thread": request.thread,
        "metadata": request.metadata,
        "scope": request.scope or caller.directory,
        "call": request.call,
        "origin": origin,
        "losses": (request.gate or {}).get("losses") or None,
        "follows": list(follows) or None,
        "claim_within_seconds": request.claim_within and request.claim_within.total_seconds(),
        "arguments_schema": request.arguments_schema,
        "asked_via": asked_via,
        "snapshot": snapshot,
        "expires_at": format_instant(_expiry(request, now, limits)),
    }
    id = secrets.token_bytes(20).translate(_ID_LETTERS).decode("ascii")
    event = new_event(id, 1, "paused", now, caller.actor(caller.via), data)
    draft = Draft(lifecycle.apply(None, event), Loaded(None, 0, {}, now), caller, limits)
    draft.events.append(event)
    issue_token(draft)
    return draft


def issue_token(draft: Draft) -> None:
    if draft.state.stage == "pending" and authority.gets_token(draft.caller, draft.state):
        draft.extra["token"] = draft.issue(TOKENS, "pmt_")


def check_question(request: Pause) -> None:
    kind = kind_of(request)
    if not request.message.strip():
        raise Refusal("INVALID_REQUEST", "`message` is blank. Write the question for a person to read.")
    for name, value in vars(request).items():
        if (other := _KIND_OF_FIELD.get(name, kind)) != kind and value is not None:
            raise Refusal(
                "INVALID_REQUEST",
                f"`{name}` belongs to the kind {other}, and this is {kind}. Drop one of the two.",
            )
    if request.choices is not None and request.schema is not None:
        raise Refusal("INVALID_REQUEST", "Give `choices` or `schema`, not both.")
    if request.schema is not None:
        schemas.check_schema(request.schema)
    if request.arguments_schema is not None:
        if request.action is None:
            raise Refusal("INVALID_REQUEST", "`arguments_schema` describes an `action`. Add one.")
        try:
            schemas.check_schema(request.arguments_schema)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.message.replace("`schema`", "`arguments_schema`")) from None
    if request.follows is not None and request.call is None:
        raise Refusal("INVALID_REQUEST", "`follows` names the last pause of a `call`. Add that.")
    if request.claim_within == timedelta(0):
        raise Refusal("INVALID_REQUEST", "`claim_within` must be above zero. Give a longer one.")
    if kind == "authorization":
        if request.url is None:
            raise Refusal(
                "INVALID_REQUEST", "An authorization needs a `url`, where the person signs in. Add it."
            )
        credentials.check_url(request.url)


def _check_demands(demanded: Sequence[Demand], kind: Kind, acts_for: str | None) -> None:
    if demanded and kind == "authorization":
        raise Refusal(
            "INVALID_REQUEST", "An authorization is answered by its callback. Drop `to` and its like."
        )
    for demand in demanded:
        for via in demand.get("via", ()):  # A policy's demands have not been through `arguments.parse`.
            authority.check_via(via)
        if "escalate" in demand and "to" not in demand:
            raise Refusal("INVALID_REQUEST", "`escalate` adds people to those of `to`. Add `to`, or drop it.")
        if demand.get("self_approval") is False and acts_for is None:
            whose = f'The rule "{demand["rule"]}"' if "rule" in demand else "`self_approval: false`"
            raise Refusal(
                "NOT_ALLOWED",
                f"{whose} rules out the person for whom the asker acts, and it acts for nobody known. "
                "The operator names that person with: pausemesh key add NAME --for PERSON",
            )


def _expiry(request: Pause, now: datetime, limits: Limits) -> datetime:
    if request.expires_at is not None and request.expires_in is not None:
        raise Refusal("INVALID_REQUEST", "Give `expires_in` or `expires_at`, not both.")
    lasts = (
        min(limits.default_expiry, limits.max_expiry) if request.expires_in is None else request.expires_in
    )
    expires_at = request.expires_at or now + lasts
    if expires_at <= now:
        raise Refusal(
            "INVALID_REQUEST", "It would expire at once. Give a later `expires_in` or `expires_at`."
        )
    if expires_at - now > limits.max_expiry:
        raise Refusal(
            "INVALID_REQUEST",
            f"A pause lasts at most {format_duration(limits.max_expiry)}. "
            "Give an earlier `expires_in` or `expires_at`.",
        )
    return expires_at


def holds_token(draft: Draft, request: Resume) -> bool | None:
    return None if request.token is None else draft.knows(TOKENS, request.token)


def may_resume(draft: Draft, request: Resume) -> None:
    if draft.roster.revoked:
        if draft.caller.verified and demands.person(draft.caller.name) in draft.roster.revoked:
            raise Refusal("NOT_ALLOWED", "Your access has been revoked. Ask the operator.")
        strike_revoked(draft)
    if draft.state.stage == "pending" and (lapsed := demands.lapsed_votes(draft.state, draft.roster)):
        for name in lapsed:
            draft.append("revoked", None, person=name)
        draft.escalate()
    needs = demands.needs(draft.state, draft.caller, draft.roster)
    draft.permission = answering.with_needs(draft.caller, draft.state, needs, holds_token(draft, request))
    draft.permission.require()


def strike_revoked(draft: Draft, _: object = None) -> None:
    if draft.state.stage == "pending" and draft.state.approved_by:
        for name in dict.fromkeys(by["name"] for by in draft.state.approved_by):
            if demands.person(name) in draft.roster.revoked:
                draft.append("revoked", None, person=name)
        draft.escalate()


def resume(draft: Draft, request: Resume) -> None:
    require_pending(draft.state)
    answer = answers.accept(draft.state, request.answer, draft.limits)
    permission, state = draft.permission, draft.state
    verb = answering.verb_of(state, answer)
    if draft.policy is not None and draft.roster.groups is None and verb != "deny":
        draft.policy.groups()  # It says why it cannot be read.
    permission.require(verb)
    if draft.roster.doubts_caller and verb != "deny":
        raise Refusal(
            "NOT_ALLOWED",
            "Your groups must be checked again, and the identity provider did not answer. Nothing was "
            "recorded. Try again shortly, or sign in with a key.",
        )
    if verb == "edit":
        policy.check_edit(draft.policy, state, answer["arguments"])
    by = draft.caller.actor(permission.via)
    vote: dict[str, Any] = {"vouched_by": _vouched_by(draft)}
    if request.remember is not None:
        vote["remembered_until"] = remembering.until(draft, request.remember, verb)
    if verb in ("approve", "edit") and (missing := demands.missing(state)):
        if permission.has_approved:
            return
        served = demands.served(state, draft.caller, draft.roster)
        vote["serves"] = served if state.demands else None
        if any(count > (index in served) for index, count in missing.items()):
            draft.append("approved", by, answer=answer, **vote)
            return
    is_to_claim = verb != "deny" and (state.action is not None or state.snapshot is not None)
    draft.append("resumed", by, answer=answer, claim_by=_claim_by(draft) if is_to_claim else None, **vote)


def _claim_by(draft: Draft) -> str:
    longest = draft.limits.claim_window
    asked = timedelta(seconds=draft.state.claim_within_seconds or longest.total_seconds())
    return format_instant(draft.now + min(longest, asked))


def _vouched_by(draft: Draft) -> str | None:
    """What vouches for the approver. None if only their own key does, which keeps the record in format 1."""
    caller = draft.caller
    plain = caller.vouched_by == f"key {caller.name}" and not (draft.state.demands or draft.roster.by_address)
    return None if plain else caller.vouched_by


def cancel(draft: Draft, request: Cancel) -> None:
    require_pending(draft.state)
    draft.append("cancelled", draft.caller.actor(draft.caller.via), reason=request.reason)


def require_pending(state: State) -> None:
    match state.stage:
        case "pending":
            return
        case "cancelled":
            why = f": {shorten(state.reason, 1000)}\n" if state.reason else ". "
            raise Refusal("CANCELLED", f"It was cancelled{why}Pause again if you still need an answer.")
        case "expired":
            raise Refusal(
                "EXPIRED",
                f"It expired at {format_instant(state.expires_at)}. Pause again if you still need an answer.",
            )
        case _:
            raise Refusal("ALREADY_RESUMED", "It has been answered already, and that answer stands.")
