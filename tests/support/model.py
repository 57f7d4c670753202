"""The documented rules, written again as plainly as possible. It must import nothing of the product."""

from dataclasses import dataclass, field
from datetime import timedelta

WEEK = timedelta(days=7)
LONGEST_HOLD = timedelta(hours=2)
MOST_TOKENS = 32
CALLBACKS = ("rest", "python", "cli")
UNFINISHED = ("pending", "unclaimed", "held", "lost")
WORK = {each: each for each in ("unclaimed", "held", "lost", "done", "failed", "stopped")}
WORK["abandoned"] = "lost"
SETTLED = {"cancelled": "CANCELLED", "expired": "EXPIRED"}
NO_WORK = SETTLED | {"pending": "STILL_PENDING", "denied": "DENIED"}
OVER = NO_WORK | {"done": "ALREADY_CLAIMED", "failed": "ALREADY_CLAIMED", "stopped": "STOPPED"}


class No(Exception):
    """A refusal. It has several codes where the documents leave the choice open."""


def need(holds, *codes):
    if not holds:
        raise No(*codes)


@dataclass(eq=False)
class Record:
    owner: str
    request: dict
    kind: str
    action: dict | None
    deadline: object
    id: str = None
    stage: str = "pending"
    moved_at: object = None
    log: list = field(default_factory=list)
    answer: object = None
    answered_by: str = None
    approvers: list = field(default_factory=list)
    asked_at: object = None
    votes: list = field(default_factory=list)
    """A name, and the places of the demands that its approval serves."""
    escalated: bool = False
    attempt: int = 0
    lease: timedelta = None
    hold_ends: object = None
    told_to_stop: bool = False
    steers: list = field(default_factory=list)
    result: object = None
    reported: tuple = None
    pinned: bool = False
    tokens: list = field(default_factory=list)
    claims: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)

    def demands(self):
        """For each: who counts now, and how many more approvals it needs."""
        own = [self.request] if "to" in self.request else []
        for place, each in enumerate([*own, *self.request.get("demands", ())]):
            added = each["escalate"]["to"] if self.escalated and "escalate" in each else []
            given = sum(place in served for _, served in self.votes)
            yield each["to"] + added, each.get("approvals", 1) - given

    def view(self):
        work = WORK.get(self.stage)
        return {
            "version": len(self.log),
            "status": status_of(self.stage),
            "work": work,
            "kind": self.kind,
            "thread": self.request.get("thread", self.id),
            "action": self.action,
            "answer": self.answer,
            "approved": self.answer["approved"] if self.kind == "approval" and self.answer else None,
            "attempt": self.attempt or None,
            "lease_ends_at": self.deadline if work in ("held", "lost") else None,
            "result": self.result,
            "pinned": self.pinned or None,
        }


def status_of(stage):
    return stage if stage in ("pending", "cancelled", "expired") else "resumed"


def is_person(who):
    return who.role == "approver" or (who.role == "host" and who.via == "mcp-form")


def gets_token(who, it):
    return it.kind == "input" or (it.kind == "authorization" and who.via in CALLBACKS)


def content(given):
    return {name: value for name, value in given.items() if name not in ("token", "if_version")}


class Model:
    """Each operation gives the fields that belong to its result alone, or raises `No`."""

    def __init__(self, clock):
        self.clock = clock
        self.records = []
        self.feed = []

    def add(self, it, event, who=None, stage=None):
        it.log.append((event, who and who.name))
        self.feed.append((it, len(it.log), event))
        if stage:
            it.stage, it.moved_at = stage, self.clock() if who else it.deadline

    def due(self, it):
        """The stage that it is at once its deadline is counted."""
        after = {"pending": "expired", "unclaimed": "stopped", "held": "lost"}
        return after[it.stage] if it.stage in after and it.deadline <= self.clock() else it.stage

    def look(self, it):
        if (stage := self.due(it)) != it.stage:
            self.add(it, stage, stage=stage)
        later = it.stage == "pending" and not it.escalated and it.request.get("escalate")
        if later and self.clock() >= it.asked_at + timedelta(seconds=later["after"]):
            it.escalated = True
            self.add(it, "escalated")

    def revoke(self, name):
        """Gives what loses its vote."""
        voted = [it for it in self.records if self.due(it) == "pending" and name in it.approvers]
        for it in voted:
            self.look(it)
            it.approvers.remove(name)
            it.votes = [vote for vote in it.votes if vote[0] != name]
            self.add(it, "revoked")
        return voted

    def sees(self, who, it):
        return it in self.records and (who.role == "approver" or who.name == it.owner)

    def read(self, who, it):
        need(self.sees(who, it), "NOT_FOUND")
        self.look(it)

    def listed(self, who, status=None, work=None, thread=None):
        def shown(it):
            stage = self.due(it)
            if not self.sees(who, it) or thread not in (None, it.view()["thread"]):
                return False
            if status is None and work is None:
                ended = it.moved_at if stage == it.stage else it.deadline
                return stage in UNFINISHED or (self.clock() < ended + WEEK and stage != "abandoned")
            return status in (None, "all", status_of(stage)) and work in (None, WORK.get(stage))

        return [it for it in reversed(self.records) if shown(it)]

    def collect(self, keep):
        finished = [it for it in self.records if it.stage not in UNFINISHED and not it.pinned]
        cutoff = self.clock() - keep
        old = [it for it in finished if it.moved_at < cutoff]
        self.records = [it for it in self.records if it not in old]
        return old

    def pause(self, who, given):
        need(who.role != "approver", "NOT_ALLOWED")
        scope = ("idempotency_key", "thread")
        for it in self.records if "idempotency_key" in given else ():
            if it.owner == who.name and all(it.request.get(name) == given.get(name) for name in scope):
                self.look(it)
                need(it.request == given, "IDEMPOTENCY_CONFLICT")
                more = it.stage == "pending" and gets_token(who, it) and len(it.tokens) < MOST_TOKENS
                return it, {"first": False, "token": more}
        kind = given.get("kind") or (
            "approval" if "action" in given else "authorization" if "url" in given else "input"
        )
        lasts = timedelta(seconds=given["expires_in"]) if "expires_in" in given else WEEK
        it = Record(who.name, given, kind, given.get("action"), self.clock() + lasts, asked_at=self.clock())
        self.records.append(it)
        self.add(it, "paused", who)
        return it, {"first": True, "token": gets_token(who, it)}

    def change(self, operation, who, it, given):
        """Authority, deadline, idempotency key, `if_version`; then state and content, by the operation."""
        has_token = it in self.records and given.get("token") in it.tokens
        need(has_token or self.sees(who, it), "NOT_FOUND")
        self.look(it)
        self.authorize(operation, who, it, given)
        key = (who.name, operation, given.get("idempotency_key"))
        if key in it.keys:
            sent, attempt = it.keys[key]
            need(sent == content(given), "IDEMPOTENCY_CONFLICT")
            more = self.claim_again(it, attempt) if operation == "claim" else {}
            return {"first": False} | more | (self.orders(it, given) if operation == "report" else {})
        need(given.get("if_version") in (None, len(it.log)), "STALE_VERSION")
        version = len(it.log)
        more = getattr(self, operation)(who, it, given) or {}
        if "idempotency_key" in given:
            it.keys[key] = content(given), it.attempt
        return {"first": len(it.log) > version} | more

    def authorize(self, operation, who, it, given):
        if operation == "resume":
            need("token" not in given or given["token"] in it.tokens, "TOKEN_INVALID", "NOT_ALLOWED")
            need("token" in given or is_person(who), "NOT_ALLOWED")
            need(it.kind != "authorization" or who.via in CALLBACKS, "NOT_ALLOWED")
            need(it.kind != "approval" or who.role != "approver" or who.name != it.owner, "NOT_ALLOWED")
        elif operation in ("claim", "report"):
            need(who.role != "approver", "NOT_ALLOWED")
            need(operation == "claim" or it.claims.get(given["claim"]) == it.attempt, "STALE_CLAIM")
        elif operation != "cancel":
            need(who.role == "approver", "NOT_ALLOWED")

    def resume(self, who, it, given):
        need(it.stage == "pending", SETTLED.get(it.stage, "ALREADY_RESUMED"))
        answer, stage = given["answer"], "answered"
        if it.kind == "input":
            need(isinstance(answer, str) and answer in it.request.get("choices", [answer]), "INVALID_ANSWER")
        else:
            need(isinstance(answer, dict), "INVALID_ANSWER")
        if it.kind == "approval":
            needed = it.request.get("approvals", 1)
            need("approved" in answer, "INVALID_ANSWER")
            if not answer["approved"]:
                stage = "denied"
            else:
                need("arguments" not in answer or (it.action and needed == 1), "INVALID_ANSWER")
                demands = list(it.demands())
                need(
                    (needed == 1 and not demands) or (who.role == "approver" and who.verified), "NOT_ALLOWED"
                )
                served = [place for place, (names, _) in enumerate(demands) if who.name in names]
                unmet = [place for place, (_, more) in enumerate(demands) if more > 0]
                if "arguments" in answer:
                    need(set(unmet) <= set(served) and not it.approvers, "NOT_ALLOWED")
                if who.name in it.approvers:
                    return
                need(not demands or set(served) & set(unmet), "NOT_ALLOWED")
                it.approvers.append(who.name)
                it.votes.append((who.name, served))
                if len(it.approvers) < needed or any(more > 0 for _, more in it.demands()):
                    self.add(it, "approved", who)
                    return
                if it.action:
                    it.action = it.action | {"arguments": answer.get("arguments", it.action["arguments"])}
                    stage, it.deadline = "unclaimed", self.clock() + WEEK
        it.answer, it.answered_by = answer, who.name
        self.add(it, "resumed", who, stage)

    def cancel(self, who, it, given):
        need(it.stage == "pending", SETTLED.get(it.stage, "ALREADY_RESUMED"))
        self.add(it, "cancelled", who, "cancelled")

    def not_over(self, it):
        need(it.stage not in OVER, OVER.get(it.stage))
        need(it.stage != "abandoned", "STOPPED")

    def claim(self, who, it, given):
        self.not_over(it)
        need(it.stage != "held", "ALREADY_CLAIMED")
        if lost := it.stage == "lost":
            need(not it.told_to_stop, "STOPPED")
            need(given.get("takeover"), "OUTCOME_UNKNOWN")
        need(given.get("action", it.action) == it.action, "ACTION_CHANGED")
        it.attempt += 1
        it.lease = timedelta(seconds=given.get("lease", 600))
        it.deadline, it.hold_ends = self.clock() + it.lease, self.clock() + LONGEST_HOLD
        it.steers, it.result = [], None
        self.add(it, "claimed", who, "held")
        return {"claim": True, "may_have_acted": lost or None}

    def claim_again(self, it, attempt):
        need(attempt == it.attempt, "STALE_CLAIM")
        self.not_over(it)
        need(not it.told_to_stop, "STOPPED")
        need(it.stage == "held", "OUTCOME_UNKNOWN")
        return {"claim": True, "may_have_acted": True}

    def report(self, who, it, given):
        outcome, result = given["outcome"], given.get("result")
        if it.reported != (outcome, result):
            need(it.stage not in OVER, OVER.get(it.stage))
            if outcome != "progress":
                it.reported, it.result = (outcome, result), result
                self.add(it, outcome, who, outcome)
            elif self.clock() < it.hold_ends:
                it.deadline = min(self.clock() + it.lease, it.hold_ends)
                it.result = it.result if result is None else result
                self.add(it, "progressed", who, "held")
        return self.orders(it, given)

    def orders(self, it, given):
        steers = it.steers[given.get("seen", 0) :]
        stop = it.told_to_stop or (not it.reported and self.clock() >= it.hold_ends)
        return {"instruction": "stop" if stop else "steer" if steers else "continue", "steers": steers}

    def meant_for_the_holder(self, it, given):
        need(given.get("attempt", min(it.attempt, 1)) == it.attempt, "STALE_CLAIM")

    def steer(self, who, it, given):
        self.meant_for_the_holder(it, given)
        self.not_over(it)
        need(it.stage != "lost", "OUTCOME_UNKNOWN")
        need(it.stage == "held", "INVALID_REQUEST")
        it.steers.append(given["text"])
        self.add(it, "steered", who)
        return {"steers": it.steers}

    def stop(self, who, it, given):
        self.meant_for_the_holder(it, given)
        self.not_over(it)
        if it.stage in ("answered", "unclaimed"):
            self.add(it, "stopped", who, "stopped")
        elif it.stage == "lost":
            self.add(it, "abandoned", who, "abandoned")
        elif not it.told_to_stop:
            self.add(it, "stop_requested", who)
        it.told_to_stop = True

    def pin(self, who, it, given):
        if it.pinned != given["pinned"]:
            it.pinned = given["pinned"]
            self.add(it, "pinned" if it.pinned else "unpinned", who)
