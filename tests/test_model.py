"""Random histories of every operation, on every store, beside a model of the documented rules."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.core.identity import keys, people, revoking
from pausemesh.core.maintenance import upkeep
from pausemesh.core.model import EventType, Stage
from pausemesh.store import open_store
from support.model import WEEK, Model, No

BOT, RIVAL = Caller("bot", "agent"), Caller("rival", "agent", "rest")
HOST, FORM = Caller("desk", "host", None), Caller("desk", "host", "mcp-form")
ANN, BOB = Caller("ann", "approver", "rest"), Caller("bob", "approver", "inbox")
OS_USER, NAMESAKE = Caller("root", "approver", "cli", verified=False), Caller("bot", "approver")
EVERYONE = [BOT, RIVAL, HOST, FORM, ANN, BOB, OS_USER, NAMESAKE]
OWNERS = {"bot": BOT, "rival": RIVAL, "desk": FORM}

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
YES, NO, EDITED = {"approved": True}, {"approved": False}, {"approved": True, "arguments": {"replicas": 1}}
ESCALATING = {"action": DEPLOY, "to": ["ann"], "approvals": 2, "escalate": {"after": 60, "to": ["bob"]}}
TWO_DEMANDS = {"action": DEPLOY, "to": ["ann", "bob"], "demands": [{"rule": "second", "to": ["bob"]}]}
QUESTIONS = [
    {"action": DEPLOY, "to": ["bob"]},
    TWO_DEMANDS,
    ESCALATING,
    {"action": DEPLOY, "to": ["bob"], "escalate": {"after": 600, "to": ["ann"]}},
    {"action": DEPLOY},
    {"action": DEPLOY, "approvals": 2},
    {"kind": "approval"},
    {"choices": ["eu", "us"]},
    {},
    {"url": "https://pay.example/1"},
]
ANSWERS = {"approval": [YES, YES, NO, EDITED, "eu"], "input": ["eu", "us", "mars", 7]}
ANSWERS["authorization"] = [{}, {"paid": True}, "eu"]
# Each deadline exactly, and a millisecond short of it.
JUMPS = [each - short for each in (60, 600, 7200, WEEK.total_seconds()) for short in (0, 0.001)]
# Chance alone seldom gets far, so each history begins with a walk along each of these.
WALKS = [
    ({"expires_in": 60}, "lapse get"),
    ({}, "cancel"),
    ({"choices": ["eu", "us"]}, "answer claim lapse ask-stop progress"),
    ({"action": DEPLOY}, "approve claim progress steer lapse takeover steer progress ask-stop stopped"),
    ({"action": DEPLOY}, "approve claim ask-stop lapse ask-stop progress done"),
    ({"action": DEPLOY}, "pin approve unpin claim lapse takeover lapse failed"),
    ({"action": DEPLOY, "approvals": 2}, "approve deny"),
    (ESCALATING, "approve second lapse get revoke second"),
    (TWO_DEMANDS, "approve second"),
]


def one(*values):
    return st.sampled_from(values)


def some(**optional):
    """Arguments, each left out more often than not."""
    drawn = st.fixed_dictionaries({name: one(None, None, *values) for name, values in optional.items()})
    return drawn.map(lambda given: {name: value for name, value in given.items() if value is not None})


KEYS = ["k1", "k2"]
WHICH = st.integers(0, 11)
# None is whoever may do it.
WHO = one(*[None] * 16, *EVERYONE)
COMMON = {"which": WHICH, "who": WHO, "guards": some(idempotency_key=KEYS, behind=[0, 0, 1])}


class Machine(RuleBasedStateMachine):
    def __init__(self, portal, store, clock, reached):
        super().__init__()
        self.portal, self.store, self.clock, self.reached = portal, store, clock, reached
        clock.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.model = Model(clock)
        self.known, self.sent = [], []
        self.cursor = portal.call(store.log.end)
        for who in (ANN, BOB):
            portal.call(keys.add, store, who.name, "approver")

    def call(self, who, operation, given):
        try:
            return self.portal.call(Continuations(self.store, who).perform, operation, given)
        except Refusal as refusal:
            return refusal

    def gather(self, items):
        async def every():
            return [item async for item in items]

        return self.portal.call(every)

    def pick(self, which):
        return self.known[-1 - which % len(self.known)]

    def same(self, view, it):
        expected = it.view()
        assert {name: getattr(view, name) for name in expected} == expected
        assert (view.id, view.requested_by["name"]) == (it.id, it.owner)
        assert (view.answered_by or {}).get("name") == it.answered_by
        if "approvals" in it.request or "to" in it.request:
            assert [each["name"] for each in view.approved_by] == it.approvers
        if "to" in it.request:
            unmet = [each for each in it.demands() if each[1] > 0 and it.stage == "pending"]
            assert [(need["to"], need["approvals"]) for need in view.needs or ()] == unmet
        self.reached[it.stage] += 1

    def refused(self, got, no, who, it, token=None):
        assert isinstance(got, Refusal), (got, no)
        assert got.code in no.args, (got, no, it)
        if got.continuation is not None and it is not None:
            assert self.model.sees(who, it) or token in it.tokens
            self.same(got.continuation, it)
        elif got.code in ("ALREADY_RESUMED", "CANCELLED", "EXPIRED", "ALREADY_CLAIMED"):
            pytest.fail("The loser was not told what stands.")

    def send(self, operation, who, it, given):
        self.sent.append((operation, who, it, given))
        got = self.call(who, operation, given | ({"id": it.id} if it else {}))
        try:
            if operation == "pause":
                it, own = self.model.pause(who, given)
            else:
                own = self.model.change(operation, who, it, given)
        except No as no:
            self.refused(got, no, who, it, given.get("token"))
            return
        assert not isinstance(got, Refusal), (operation, who, given, got, it)
        if it.id is None:
            it.id = got.id
            self.known.append(it)
        self.same(got, it)
        assert {
            "first": got.first,
            "token": got.token is not None,
            "claim": got.claim is not None,
            "may_have_acted": got.may_have_acted,
            "instruction": got.instruction,
            "steers": [steer["text"] for steer in got.steers or ()],
        } == {"token": False, "claim": False, "may_have_acted": None, "instruction": None, "steers": []} | own
        if got.token:
            assert got.token not in it.tokens
            it.tokens.append(got.token)
        if got.claim:
            assert got.claim not in it.claims
            it.claims[got.claim] = it.attempt

    def change(self, operation, which, who, guards, given):
        it = self.pick(which)
        given = given | guards
        if "behind" in given:
            given["if_version"] = max(1, len(it.log) - given.pop("behind"))
        rightful = OWNERS[it.owner] if operation in ("claim", "report", "cancel") else ANN
        self.send(operation, who or rightful, it, given)

    @initialize(lengths=st.tuples(*[st.integers(0, len(walk.split())) for _, walk in WALKS]))
    def begin(self, lengths):
        for (question, walk), short in zip(WALKS, lengths, strict=True):
            self.send("pause", BOT, None, {"message": "Go on?", **question})
            for step in walk.split()[: len(walk.split()) - short]:
                self.walk(step, self.known[-1])
        for question in QUESTIONS[1::2]:
            self.send("pause", BOT, None, {"message": "Go on?", **question})

    def walk(self, step, it):
        match step:
            case "approve":
                self.send("resume", ANN, it, {"answer": YES, "idempotency_key": "k1"})
            case "answer" | "deny":
                self.send("resume", BOB, it, {"answer": NO if step == "deny" else "eu"})
            case "second":
                self.send("resume", BOB, it, {"answer": YES})
            case "revoke":
                self.revoke(ANN)
            case "cancel":
                self.send("cancel", BOT, it, {"idempotency_key": "k1"})
            case "get":
                self.read(0, BOT, "get")
            case "claim" | "takeover":
                self.send("claim", BOT, it, {"takeover": step == "takeover", "idempotency_key": step})
            case "lapse":
                self.clock.advance(minutes=10)
            case "steer":
                self.send("steer", ANN, it, {"text": "Slowly.", "attempt": it.attempt})
            case "ask-stop":
                self.send("stop", ANN, it, {"attempt": it.attempt})
            case "pin" | "unpin":
                self.send("pin", ANN, it, {"pinned": step == "pin"})
            case outcome:
                self.send("report", BOT, it, {"claim": [*it.claims][-1], "outcome": outcome})

    @rule(
        who=one(BOT, BOT, RIVAL, HOST, HOST, ANN),
        question=one(*QUESTIONS),
        more=some(idempotency_key=KEYS, thread=["a", "b"], expires_in=[60, 600]),
    )
    def pause(self, who, question, more):
        self.send("pause", who, None, {"message": "Go on?", **question, **more})

    @rule(**COMMON, answer=st.integers(0, 4), token=one(None, None, None, 0, -1, "another's"))
    def resume(self, which, who, guards, answer, token):
        it = self.pick(which)
        given = {"answer": ANSWERS[it.kind][answer % len(ANSWERS[it.kind])]}
        if token == "another's":
            given["token"] = next((t for each in self.known if each is not it for t in each.tokens), "none")
        elif token is not None and it.tokens:
            given["token"], who = it.tokens[token], who or RIVAL
        self.change("resume", which, who, guards, given)

    @rule(
        which=WHICH,
        votes=st.lists(st.tuples(one(ANN, BOB, OS_USER, FORM), one(YES, YES, EDITED, NO)), max_size=3),
    )
    def vote(self, which, votes):
        if asked := [it for it in self.known if it.kind == "approval" and it.stage == "pending"]:
            for who, answer in votes:
                self.send("resume", who, asked[-1 - which % len(asked)], {"answer": answer})

    @rule(who=one(ANN, BOB))
    def revoke(self, who):
        """They come back at once, with a new key. Their votes do not."""
        done = self.portal.call(revoking.revoke, Continuations(self.store), who.name)
        assert sorted(done.lost_votes) == sorted(it.id for it in self.model.revoke(who.name))
        self.portal.call(people.reinstate, self.store, who.name)
        self.portal.call(keys.add, self.store, who.name, "approver")

    @rule(**COMMON)
    def cancel(self, which, who, guards):
        self.change("cancel", which, who, guards, {})

    @rule(**COMMON, given=some(takeover=[True] * 3, lease=[60], action=[DEPLOY, DEPLOY | {"arguments": {}}]))
    def claim(self, which, who, guards, given):
        self.change("claim", which, who, guards, given)

    @rule(
        **COMMON,
        claim=one(-1, -1, 0),
        outcome=one("progress", "progress", "done", "failed", "stopped"),
        given=some(result=["half", "all"], seen=[1]),
    )
    def report(self, which, who, guards, claim, outcome, given):
        claims = [*self.pick(which).claims] or ["never issued"]
        self.change("report", which, who, guards, given | {"claim": claims[claim], "outcome": outcome})

    @rule(**COMMON, text=one("Slowly.", "Skip eu."), given=some(attempt=[1, 2]))
    def steer(self, which, who, guards, text, given):
        self.change("steer", which, who, guards, given | {"text": text})

    @rule(**COMMON, given=some(attempt=[1, 2]))
    def stop(self, which, who, guards, given):
        self.change("stop", which, who, guards, given)

    @rule(**COMMON, pinned=st.booleans())
    def pin(self, which, who, guards, pinned):
        self.change("pin", which, who, guards, {"pinned": pinned})

    @rule(which=st.lists(st.integers(0, 60), min_size=1, max_size=3))
    def retry(self, which):
        for each in which:
            self.send(*self.sent[-1 - each % len(self.sent)])

    @rule(seconds=one(*JUMPS), way=one(1, 1, -1))
    def jump(self, seconds, way):
        self.clock.advance(seconds=seconds * way)

    @rule(which=WHICH, who=WHO, operation=one("get", "wait", "history", "diff", "restore"))
    def read(self, which, who, operation):
        it, who = self.pick(which), who or ANN
        more = {"wait": {"seconds": 0}, "restore": {"into": "copy"}}.get(operation, {})
        got = self.call(who, operation, {"id": it.id, **more})
        try:
            self.model.read(who, it)
            if operation in ("diff", "restore"):
                raise No("INVALID_REQUEST")  # None of these has a workspace.
        except No as no:
            self.refused(got, no, who, it)
            return
        if operation == "history":
            assert [(event.type, event.by and event.by["name"]) for event in got] == it.log
        else:
            self.same(got, it)

    @rule(
        who=one(*EVERYONE),
        filters=some(
            status=["all", "pending", "resumed", "cancelled", "expired"],
            work=["unclaimed", "held", "lost", "done", "stopped"],
            thread=["a"],
        ),
        limit=one(2, 20),
        pages=one(1, 9),
    )
    def page(self, who, filters, limit, pages):
        left, given = self.model.listed(who, **filters), filters | {"limit": limit}
        for _ in range(pages):
            page = self.call(who, "list", given)
            assert not isinstance(page, Refusal), page
            assert [view.id for view in page.items] == [it.id for it in left[:limit]], left
            for view, it in zip(page.items, left, strict=False):
                self.model.look(it)
                self.same(view, it)
            left, given = left[limit:], given | {"cursor": page.cursor}
            assert (page.cursor is not None) == bool(left)
            if not left:
                break

    @rule(which=st.lists(WHICH, min_size=1, max_size=3), spoiled=st.booleans())
    def settle(self, which, spoiled):
        """A batch of cancels, which one bad step undoes."""
        batch = [it for it in dict.fromkeys(map(self.pick, which)) if it in self.model.records]
        steps = [("cancel", {"id": it.id}) for it in batch] + [("cancel", {"id": "absent"})] * spoiled
        settle = Continuations(self.store, ANN).settle
        if spoiled:
            with pytest.raises(Refusal, match="NOT_FOUND"):
                self.portal.call(settle, steps)
            return
        for view, it in zip(self.portal.call(settle, steps), batch, strict=True):
            self.model.look(it)
            assert view.first == (it.stage == "pending")
            if view.first:
                self.model.cancel(ANN, it, {})
            self.same(view, it)

    @rule()
    def sweep(self):
        due = sum(self.model.due(it) != it.stage for it in self.model.records)
        for it in self.model.records:
            self.model.look(it)
        assert self.portal.call(Continuations(self.store).sweep) == due

    @rule(keep=one(timedelta(minutes=30), WEEK))
    def collect(self, keep):
        removed = self.gather(upkeep.collect(self.store.log, keep))
        assert sorted(removed) == sorted(it.id for it in self.model.collect(keep)), self.known

    @invariant()
    def exactly_the_expected_events_were_committed(self):
        """Through the feed, since any other reading would itself commit deadlines."""
        entries, self.cursor = self.portal.call(self.store.log.feed, self.cursor, 500)
        found = [(entry.event.id, entry.event.version, entry.event.type) for entry in entries]
        assert sorted(found) == sorted((it.id, version, type) for it, version, type in self.model.feed)
        self.reached.update(f"event {type}" for *_, type in found)
        self.model.feed.clear()

    def teardown(self):
        """One store serves every history, since a new PostgreSQL database for each would be slow."""
        self.clock.advance(days=10_000)
        self.portal.call(empty, self.store)


async def empty(store):
    """Every head must be the fold of its log, and whatever is left must be able to end."""
    person = Continuations(store, ANN)
    assert [problem async for _, problem in upkeep.verify(store.log) if problem] == []
    for view in (await person.list(status="all", limit=500)).items:
        if view.work == "lost":
            with suppress(Refusal):  # It may have been stopped already.
                await person.stop(view.id, attempt=view.attempt)
        assert await store.log.remove(view.id, (await store.log.load(view.id)).revision)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def where(request, home):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "memory:" if request.param == "memory" else str(home / "pausemesh.db")


def test_every_history_goes_as_the_model_says(where, clock):
    reached = Counter()
    examples = settings().max_examples // (2 if where == "memory:" else 6)
    # Shrinking a history takes minutes, and the time-out would then hide the failure.
    chosen = settings(
        max_examples=examples,
        stateful_step_count=60,
        suppress_health_check=list(HealthCheck),
        phases=["generate"],
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_store(where, clock=clock)) as store,
    ):
        run_state_machine_as_test(lambda: Machine(portal, store, clock, reached), settings=chosen)
    by_no_operation = ("evicted", "forgotten")
    types = (type for type in get_args(EventType) if type not in by_no_operation)
    wanted = {*get_args(Stage), *(f"event {type}" for type in types)}
    assert wanted - set(+reached) == set()
