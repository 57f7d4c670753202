from datetime import timedelta

import anyio
import pytest

from pausemesh.core import Continuations, Refusal
from pausemesh.core.lifecycle import fold
from pausemesh.core.view import show
from pausemesh.store import open_store
from support.refusals import race, refused


async def test_of_twenty_answers_one_wins_and_the_rest_learn_it(agent, types):
    p = await agent.pause("Which?")
    results = await race(agent.resume(p.id, f"a{n}", token=p.token) for n in range(20))
    (winner,) = [r for r in results if not isinstance(r, Refusal)]
    assert winner.first is True
    assert {(r.code, r.continuation.answer) for r in results if r is not winner} == {
        ("ALREADY_RESUMED", winner.answer)
    }
    assert await types(p.id) == ["paused", "resumed"]


async def test_a_repeated_pause_gives_one_more_token_up_to_32(agent, types):
    tries = [await agent.pause("Which?", idempotency_key="k") for _ in range(33)]
    assert [t.first for t in tries] == [True] + [False] * 32
    assert {(t.id, t.version) for t in tries} == {(tries[0].id, 1)}
    assert len({t.token for t in tries[:32]} - {None}) == 32
    assert tries[32].token is None
    await agent.resume(tries[0].id, "eu", token=tries[31].token)
    await refused("ALREADY_RESUMED", agent.resume(tries[0].id, "us", token=tries[0].token))


async def test_racing_pauses_under_one_key_make_one(agent):
    results = await race(agent.pause("Which?", idempotency_key="k") for _ in range(10))
    assert len({r.id for r in results}) == sum(r.first for r in results) == 1


async def test_a_pauses_key_is_scoped_to_owner_and_thread(agent, stranger):
    made = [
        await who.pause("Which?", idempotency_key="k", thread=t)
        for who in (agent, stranger)
        for t in (None, "a", "b")
    ]
    assert len({p.id for p in made}) == 6
    await refused("IDEMPOTENCY_CONFLICT", agent.pause("Other?", idempotency_key="k"))


async def test_a_pause_retried_after_its_deadline_is_recognised(agent, clock):
    request = {"idempotency_key": "k", "expires_at": clock.now + timedelta(seconds=5)}
    p = await agent.pause("Which?", **request)
    clock.advance(seconds=5)
    again = await agent.pause("Which?", **request)
    assert (again.id, again.first, again.status, again.token) == (p.id, False, "expired", None)


async def test_a_retry_may_change_its_token_and_version_but_not_its_content(agent, person, types):
    p, q = [await agent.pause("Which?", idempotency_key="k") for _ in range(2)]
    await agent.resume(p.id, "eu", token=p.token, idempotency_key="k", if_version=1)
    again = await agent.resume(p.id, "eu", token=q.token, idempotency_key="k", if_version=9)
    assert (again.first, again.answer) == (False, "eu")
    await refused("IDEMPOTENCY_CONFLICT", agent.resume(p.id, "us", token=p.token, idempotency_key="k"))
    await refused("ALREADY_RESUMED", person.resume(p.id, "eu", idempotency_key="k"))
    await refused("ALREADY_RESUMED", agent.cancel(p.id, idempotency_key="k"))
    assert await types(p.id) == ["paused", "resumed"]


async def test_a_bad_answer_spends_neither_token_nor_key(agent):
    p = await agent.pause("Which?", choices=["eu"])
    await refused("INVALID_ANSWER", agent.resume(p.id, "us", token=p.token, idempotency_key="k"))
    assert (await agent.resume(p.id, "eu", token=p.token, idempotency_key="k")).first


async def test_checks_run_in_the_order_authority_key_version_state_content(agent, stranger):
    p = await agent.pause("Which?")
    await agent.resume(p.id, "eu", token=p.token, idempotency_key="k")
    wrong = {"answer": 5, "idempotency_key": "k", "if_version": 1}
    assert (await refused("NOT_FOUND", stranger.resume(p.id, **wrong))).continuation is None
    await refused("TOKEN_INVALID", agent.resume(p.id, token="no", **wrong))
    await refused("IDEMPOTENCY_CONFLICT", agent.resume(p.id, token=p.token, **wrong))
    await refused("STALE_VERSION", agent.resume(p.id, 5, token=p.token, if_version=1))
    await refused("ALREADY_RESUMED", agent.resume(p.id, 5, token=p.token, if_version=2))


@pytest.mark.parametrize("id", ["0" * 20, "", "../x", "a\0", "é"])
async def test_resuming_an_unknown_id_creates_nothing(person, id):
    await refused("NOT_FOUND", person.resume(id, "eu"))
    assert (await person.list(status="all")).items == []


async def test_a_deadline_is_committed_even_by_a_refused_call(agent, store, clock):
    p = await agent.pause("Which?", expires_in="90s")
    clock.advance(seconds=89.999)
    assert (await agent.get(p.id)).status == "pending"
    clock.advance(milliseconds=1)
    await refused("STALE_VERSION", agent.resume(p.id, "eu", token=p.token, if_version=1))
    assert [e.type for e in await store.log.events(p.id)] == ["paused", "expired"]
    await refused("EXPIRED", agent.resume(p.id, "eu", token=p.token))
    await refused("EXPIRED", agent.cancel(p.id))


async def test_the_sweep_commits_every_owners_deadlines(agent, stranger, clock):
    for who in (agent, stranger):
        await who.pause("Which?")
    clock.advance(days=7)
    assert [await agent.sweep(), await agent.sweep()] == [2, 0]


async def test_a_cancelled_pause_takes_no_answer(agent):
    p = await agent.pause("Which?")
    await agent.cancel(p.id, reason="Moot", idempotency_key="k")
    assert (await agent.cancel(p.id, reason="Moot", idempotency_key="k")).first is False
    assert (await refused("CANCELLED", agent.resume(p.id, "eu", token=p.token))).continuation.reason == "Moot"


async def test_a_wait_that_times_out_approves_nothing(agent, action):
    p = await agent.pause("Delete?", action=action)
    view = await agent.wait(p.id, 0.01)
    assert (view.status, view.approved, view.version) == ("pending", None, 1)


async def test_a_wait_returns_an_answer_that_comes_during_or_before_it(agent, person):
    p = await agent.pause("Which?")
    with anyio.fail_after(10):
        during, _ = await race([agent.wait(p.id), person.resume(p.id, "eu")])
        assert during.answer == (await agent.wait(p.id)).answer == "eu"


async def test_after_reopening_the_log_folds_to_the_view_and_no_secret_is_stored(tmp_path):
    where = str(tmp_path / "store.db")
    async with open_store(where) as store:
        c = Continuations(store)
        p = await c.pause("Which?", schema={})
        await c.resume(p.id, None, token=p.token)
        claim = (await c.claim(p.id)).claim
        await c.report(p.id, claim=claim, outcome="done", result={"n": None})
    async with open_store(where) as store:
        view, events = await Continuations(store).get(p.id), await Continuations(store).history(p.id)
    assert show(fold(events)) == view
    assert (view.work, view.result, view.token, view.claim) == ("done", {"n": None}, None, None)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*") if file.is_file())
    assert p.id.encode() in stored
    assert p.token[4:].encode() not in stored
    assert claim[4:].encode() not in stored
