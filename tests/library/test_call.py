"""What a call gets, by what became of the last one like it: on each store, and through a server."""

import anyio
import pytest

from pausemesh.adapters.client import Client
from pausemesh.core import Claimed, Continuations
from pausemesh.library.call import Gate, GatedCall, ToolStep
from pausemesh.library.worker import Worker
from pausemesh.store.postgres import migrate
from support.http import serving
from support.refusals import refused

YES, NO = {"approved": True}, {"approved": False, "comment": "Not today."}
ORIGIN = {"gate": "test"}
both = pytest.mark.parametrize("key", [None, "k"])


@pytest.fixture(params=["sqlite", "postgres", "server"])
def way(request):
    return request.param


@pytest.fixture
def address(way, request, home):
    return request.getfixturevalue("postgres_url") if way == "postgres" else str(home / "pausemesh.db")


@pytest.fixture
async def where(way, address):
    if way == "postgres":
        await migrate(address)
    return address


@pytest.fixture
async def operations(way, store):
    if way != "server":
        yield Continuations(store)
        return
    async with (
        serving(store, doors=["rest"]) as server,
        Client(server.url, await server.key("bot", "agent")) as client,
    ):
        yield client


@pytest.fixture
def reached():
    return []


@pytest.fixture
def gate(operations, clock, reached):
    async def reach(view, waits):
        reached.append(view.id)

    return Gate(Worker(operations, print), reach, clock)


def refund(key, amount=5, **more):
    action = {"name": "refund", "arguments": {"amount": amount}}
    return GatedCall(
        **{"message": "Refund?", "origin": ORIGIN, "scope": "billing", "action": action, "key": key} | more
    )


async def asked(gate, call):
    return (await refused("STILL_PENDING", gate.admit(call, 0))).continuation


async def running(gate, person, call):
    await person.resume((await asked(gate, call)).id, YES)
    return await gate.admit(call, 0)


async def meanwhile(call, ready, then):
    """The result of `call`, or its refusal, with `then` done once it has got that far."""
    results = []

    async def run():
        try:
            results.append(await call())
        except Exception as error:
            results.append(error)

    with anyio.fail_after(30):
        async with anyio.create_task_group() as group:
            group.start_soon(run)
            while not ready():
                await anyio.sleep(0.005)
            await then()
    return results[0]


@both
async def test_a_waiting_question_is_joined(gate, key):
    first = await asked(gate, refund(key))
    again = await asked(gate, refund(key, remark="Please?", fields={"thread": "other"}))
    assert (again.id, again.scope) == (first.id, "billing")


async def test_unkeyed_calls_differ_by_arguments_or_scope(gate):
    calls = [refund(None), refund(None, 6), refund(None, scope="shop")]
    assert len({(await asked(gate, call)).id for call in calls}) == 3


@both
async def test_the_next_caller_gets_the_edited_approval(gate, person, key):
    await person.resume((await asked(gate, refund(key))).id, YES | {"arguments": {"amount": 4}})
    claimed = await gate.admit(refund(key), 0)
    assert (type(claimed), claimed.action["arguments"]) == (Claimed, {"amount": 4})


@both
async def test_a_running_call_is_not_run_again(gate, person, key):
    await running(gate, person, refund(key))
    await refused("ALREADY_CLAIMED", gate.admit(refund(key), 0))


async def test_a_keyed_caller_shares_the_running_result(gate, person, operations, store):
    held = await running(gate, person, refund("k"))
    done = await meanwhile(
        lambda: gate.admit(refund("k")),
        lambda: store.log.watching,
        lambda: operations.report(held.id, claim=held.claim, outcome="done", result=7),
    )
    assert (done.result, (await gate.admit(refund("k"), 0)).result, done.claim) == (7, 7, None)


async def test_an_unkeyed_repeat_says_when_it_last_ran(gate, person, operations, clock):
    held = await running(gate, person, refund(None))
    await operations.report(held.id, claim=held.claim, outcome="done")
    ran = f"last ran at {clock():%Y-%m-%d %H:%M} UTC"
    clock.advance(hours=1)
    assert ran in (await asked(gate, refund(None))).message


@both
@pytest.mark.parametrize("ending", ["failed", "stopped", "lost"])
async def test_a_question_after_a_failure_warns_that_it_may_have_run(
    gate, person, operations, clock, key, ending
):
    held = await running(gate, person, refund(key))
    if ending != "lost":
        await operations.report(held.id, claim=held.claim, outcome=ending)
    for _ in range(2):  # The warning outlasts a question that expires.
        clock.advance(days=8)
        view = await asked(gate, refund(key))
        assert (view.id != held.id, ending in view.message, "may have run" in view.message) == (True,) * 3


@both
async def test_a_denial_expires_only_without_a_key(gate, person, clock, key):
    await person.resume((await asked(gate, refund(key))).id, NO)
    clock.advance(seconds=599)
    assert "Not today." in (await refused("DENIED", gate.admit(refund(key), 0))).message
    clock.advance(seconds=1)
    await refused("DENIED" if key else "STILL_PENDING", gate.admit(refund(key), 0))


@both
@pytest.mark.parametrize("ending", ["expired", "cancelled"])
async def test_an_unanswered_question_is_asked_again(gate, person, clock, key, ending):
    first = await asked(gate, refund(key))
    await person.cancel(first.id) if ending == "cancelled" else clock.advance(days=8)
    again = await asked(gate, refund(key))
    assert (again.id != first.id, again.message) == (True, "Refund?")


@both
async def test_a_waiting_caller_does_not_ask_again(gate, person, reached, key):
    ended = await meanwhile(
        lambda: gate.admit(refund(key)), lambda: reached, lambda: person.cancel(reached[0])
    )
    assert (ended.code, len((await person.list()).items)) == ("CANCELLED", 1)


async def test_a_replayed_step_gets_its_own_outcome(gate, person):
    await person.cancel((await asked(gate, refund("k", step=ToolStep("call", "1", 0, False)))).id)
    await refused("CANCELLED", gate.admit(refund("k", step=ToolStep("call", "1", 0, False)), 0))
    await asked(gate, refund("k", step=ToolStep("call", "2", 0, False)))


async def test_a_key_accepts_other_arguments_only_after_a_denial(gate, person):
    first = await asked(gate, refund("k"))
    await refused("IDEMPOTENCY_CONFLICT", gate.admit(refund("k", 6), 0))
    await person.resume(first.id, NO)
    await running(gate, person, refund("k", 6))
    await refused("IDEMPOTENCY_CONFLICT", gate.admit(refund("k"), 0))


@both
async def test_without_a_key_an_unused_approval_lapses_in_a_day(gate, person, clock, key):
    await person.resume((await asked(gate, refund(key))).id, YES)
    clock.advance(hours=25)
    if key:
        assert (await gate.admit(refund(key), 0)).work == "held"
    else:
        assert "may have run" not in (await asked(gate, refund(key))).message


@both
@pytest.mark.parametrize("approved", [False, True])
async def test_a_lost_run_that_comes_back_withdraws_the_next_question(
    gate, person, operations, clock, key, approved
):
    lost = await running(gate, person, refund(key))
    clock.advance(minutes=11)
    second = await asked(gate, refund(key))
    await operations.report(lost.id, claim=lost.claim, outcome="progress")
    if approved:
        await person.resume(second.id, YES)
        await refused("ALREADY_CLAIMED", operations.claim(second.id))
        await refused("ALREADY_CLAIMED", gate.admit(refund(key), 0))
    await operations.report(lost.id, claim=lost.claim, outcome="done", result=7)
    assert "Withdrawn" in (await person.get(second.id)).reason
    if key:
        assert (await gate.admit(refund(key), 0)).result == 7
    else:
        assert "last ran" in (await asked(gate, refund(key))).message


async def test_a_keyed_caller_that_waits_behind_a_lost_run_gets_its_result(
    gate, person, operations, clock, reached
):
    lost = await running(gate, person, refund("k"))
    clock.advance(minutes=11)
    done = await meanwhile(
        lambda: gate.admit(refund("k")),
        lambda: len(reached) == 2,
        lambda: operations.report(lost.id, claim=lost.claim, outcome="done", result=7),
    )
    assert done.result == 7


async def test_racing_callers_make_one_new_question(gate, person):
    await person.cancel((await asked(gate, refund(None))).id)
    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(asked, gate, refund(None))
    assert len((await person.list(status="pending")).items) == 1


async def test_an_edit_must_fit_the_schema(gate, person):
    schema = {"properties": {"amount": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}
    view = await asked(gate, refund(None, fields={"arguments_schema": schema}))
    refusal = await refused("INVALID_ANSWER", person.resume(view.id, YES | {"arguments": {"amount": "x"}}))
    assert list(refusal.fields) == ["/arguments/amount"]


@both
async def test_an_answer_is_reused_only_with_a_key(gate, person, key):
    question = GatedCall(message="Region?", origin=ORIGIN, key=key, fields={"choices": ["eu", "us"]})
    await person.resume((await refused("STILL_PENDING", gate.answer(question, 0))).continuation.id, "eu")
    assert await gate.answer(question, 0) == "eu"
    if key:
        assert await gate.answer(question, 0) == "eu"
    else:
        await refused("STILL_PENDING", gate.answer(question, 0))
