"""`pausemesh.testing`, `pausemesh.current()`, and the fields that are made from a call's arguments."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import pausemesh
from pausemesh.testing import approving, denying
from support.refusals import refusing


@pausemesh.requires_approval("Refund {amount}?", key="{order}", to="nobody-known", approvals=2, wait=0)
def refund(order: str, amount: int) -> int:
    return amount


def test_approving_runs_the_call_and_lists_what_it_asked():
    with approving() as asked:
        assert refund("A-17", 40) == 40
    (view,) = asked
    assert (view.message, view.action["arguments"]) == ("Refund 40?", {"order": "A-17", "amount": 40})
    assert view.demands == [{"to": ["nobody-known"], "approvals": 2}]


def test_an_edit_names_only_what_it_changes():
    with approving({"amount": 25}):
        assert refund("A-17", 40) == 25


@pytest.mark.parametrize("edit", [{"amount": "much"}, {"amonut": 1}, {"order": "A-71"}])
def test_an_edit_that_no_approver_could_make_is_refused(edit):
    with approving(edit):
        for _ in range(2):
            with refusing("INVALID_ANSWER"):
                refund("A-17", 40)


def test_denying_raises_with_the_comment():
    with denying("Too much.") as asked, refusing("DENIED") as raised:
        refund("A-17", 40)
    assert (len(asked), "Too much." in str(raised.value)) == (1, True)


def test_each_block_has_a_store_of_its_own():
    with approving() as outer:
        assert [refund("A-17", 40), refund("A-17", 40)] == [40, 40]
        with denying(), refusing("DENIED"):
            refund("A-17", 40)
        assert refund("A-18", 1) == 1
    assert len(outer) == 2


def test_it_applies_in_every_thread_and_to_async_functions():
    @pausemesh.requires_approval("Go?", mesh=pausemesh.connect_async())
    async def go(number: int) -> int:
        return number

    with approving() as asked, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: refund(str(n), 1) + asyncio.run(go(n)), range(8))) == [*range(1, 9)]
    assert len(asked) == 16


def test_no_setting_of_the_user_applies_and_nothing_is_stored(home, monkeypatch):
    (home / "policy.toml").write_text("not a policy", encoding="utf-8")
    monkeypatch.setenv("PAUSEMESH_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("PAUSEMESH_POLICY", str(home / "policy.toml"))
    with approving():
        assert refund("A-17", 40) == 40
    assert [path.name for path in home.iterdir()] == ["policy.toml"]


def test_after_the_block_a_call_asks_again(gated):
    go = gated()(lambda: "ran")
    with approving():
        assert go() == "ran"
    with refusing("STILL_PENDING"):
        go()


@pytest.mark.parametrize("is_async", [False, True])
def test_current_is_the_running_call_without_its_secrets(is_async):
    def look():
        return pausemesh.current()

    async def look_async():
        return await asyncio.to_thread(pausemesh.current)

    look = pausemesh.requires_approval("Go?")(look_async if is_async else look)
    with approving() as asked:
        view = asyncio.run(look()) if is_async else look()
    assert (type(view), view.id, view.work) == (pausemesh.Continuation, asked[0].id, "held")
    assert (view.claim, view.token, pausemesh.current()) == (None, None, None)


@pytest.mark.parametrize("thread", ["order {order}", lambda order: f"order {order}"])
def test_the_thread_and_the_metadata_can_depend_on_the_arguments(gated, mesh, thread):
    @gated(thread=thread, metadata=lambda amount: {"cents": amount * 100})
    def pay(order, amount): ...

    with refusing("STILL_PENDING"):
        pay("A-17", 4)
    assert mesh.list(thread="order A-17").items[0].metadata == {"cents": 400}


def test_a_thread_that_names_no_parameter_is_refused_at_once(gated):
    with pytest.raises(ValueError, match="The thread names"):
        gated(thread="{oder}")(lambda order: None)
