"""An approval of a function runs what was approved, and the caller gets what the function returned."""

import dataclasses
import io
import itertools
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from typing import Any

import pydantic
import pytest

import pausemesh
from support.gated import YES, asked, refusal

TWO_PEOPLE = '[[rule]]\ndecision = "ask"\ntool = "pay"\napprovals = 2'


class Order(pydantic.BaseModel):
    id: str
    amount: int = 5


class Gift(Order):
    wrapped: bool = True


@dataclasses.dataclass
class Box:
    rows: Any


def edit(ops, view, **changes):
    return ops.resume(view.id, YES | {"arguments": view.action["arguments"] | changes})


@pytest.mark.parametrize("annotation", [Any, Iterable[Any], list[Any], dict[str, Any]])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda it: it, lambda it: it),
        (lambda it: {"rows": [it]}, lambda it: it["rows"][0]),
        (Box, lambda it: it.rows),
    ],
)
def test_an_iterator_result_is_not_consumed(gated, ops, annotation, pack, unpack):
    with closing(sqlite3.connect(":memory:")) as db:
        for source, first in (
            (db.execute("SELECT 7"), (7,)),
            (io.StringIO("a\n"), "a\n"),
            (itertools.count(), 0),
        ):

            @gated()
            def query() -> annotation:
                return pack(source)  # noqa: B023

            ops.resume(asked(query).id, YES)
            assert next(unpack(query())) == first


def test_a_generator_argument_is_refused_unconsumed(gated):
    numbers = itertools.count()
    assert "`rows`" in refusal("INVALID_REQUEST", gated()(lambda rows: None), {"all": numbers}).message
    assert next(numbers) == 0


@pytest.mark.parametrize(
    "result",
    [
        (1, "a"),
        [(1, 2.5)],
        {1, 2},
        {1: b"x"},
        date(2027, 1, 1),
        {"sum": Decimal("1.10")},
        Gift(id="A"),
        {"$type": 1},
        {"$python_types": 1},
        HTTPStatus.OK,
        Counter("aab"),
    ],
    ids=repr,
)
def test_an_unannotated_result_keeps_its_type(gated, ops, result):
    make = gated(key="k")(lambda: result)
    ops.resume(asked(make).id, YES)
    assert [repr(make()), repr(make())] == [repr(result)] * 2


def test_a_key_conflict_names_the_finished_run(gated, ops):
    class Card:
        refund = gated(key="r:{order}")(staticmethod(lambda order: "card"))

    class Cash:
        refund = gated(key="r:{order}")(staticmethod(lambda order: "cash"))

    ops.resume(id := asked(Card.refund, "A1").id, YES)
    assert Card.refund("A1") == "card"
    said = refusal("IDEMPOTENCY_CONFLICT", Cash.refund, "A1").message
    assert (id in said, "has run" in said, "new key" in said) == (True, True, False)


def test_one_key_of_ask_does_not_answer_another_scope(mesh, ops):
    ops.resume(asked(mesh.ask, "Region?", key="k", scope="ann", wait=0).id, "eu")
    refusal("IDEMPOTENCY_CONFLICT", mesh.ask, "Region?", key="k", scope="bob", wait=0)


def test_a_question_mentions_a_run_in_another_directory(gated, ops, tmp_path, monkeypatch):
    remove = gated()(lambda path: 1 / 0)
    ops.resume(asked(remove, "data").id, YES)
    with pytest.raises(ZeroDivisionError):
        remove("data")
    monkeypatch.chdir(tmp_path)
    view = asked(remove, "data")
    assert ("may have run" in view.message, "another directory" in view.message) == (True, True)
    assert (view.origin["directory"], str(tmp_path) in view.message) == (str(tmp_path), False)


def test_a_call_does_not_run_if_the_directory_changes_while_it_waits(gated, ops, tmp_path, monkeypatch):
    remove = gated(wait=60)(lambda path: pytest.fail("It ran."))
    monkeypatch.chdir(tmp_path)

    def move_and_approve(text):
        os.chdir(tmp_path.parent)
        ops.resume(text.split()[-1], YES)

    monkeypatch.setattr(sys.stderr, "write", move_and_approve)
    refusal("ACTION_CHANGED", remove, "data")


def test_a_call_does_not_run_if_its_scope_changes_while_it_waits(gated, ops, monkeypatch):
    target = Box("staging")
    drop = gated(scope="{self.rows}", wait=60)(lambda self: pytest.fail("It ran."))

    def switch_and_approve(text):
        target.rows = "production"
        ops.resume(text.split()[-1], YES)

    monkeypatch.setattr(sys.stderr, "write", switch_and_approve)
    refusal("ACTION_CHANGED", drop, target)


def test_an_equal_dict_in_the_question_is_the_same_call(gated):
    tag = gated("Tag {labels}?", key="k")(lambda labels: None)
    assert asked(tag, {"a": 1, "b": 2}).id == asked(tag, {"b": 2, "a": 1}).id


def test_a_keyed_answer_is_kept_when_the_caller_demands_more(mesh, ops, home):
    (home / "policy.toml").write_text('[groups]\noncall = ["ann@example.com"]', encoding="utf-8")
    ops.resume(asked(mesh.ask, "Region?", key="k", wait=0).id, "eu")
    assert mesh.ask("Region?", key="k", wait=0, to="oncall") == "eu"


def test_a_question_that_shows_a_set_is_the_same_in_every_process(ops):
    code = """
import pausemesh
try:
    pausemesh.requires_approval("Tag {tags}?", key="k", wait=0)(lambda tags: None)(set("abcdefgh"))
except pausemesh.Refusal as refusal:
    print(refusal.code)
"""
    envs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    printed = {subprocess.check_output([sys.executable, "-c", code], env=env).strip() for env in envs}
    assert (printed, len(ops.list().items)) == ({b"STILL_PENDING"}, 1)


@pytest.mark.parametrize("key", ["r:{order}", lambda order: order, lambda self, order: order, lambda s, o: o])
def test_a_key_must_cover_hidden_parameters(gated, key):
    with pytest.raises(ValueError, match=r'scope="\{self.tenant\}".*scope=""'):
        gated(key=key)(lambda self, order: None)


@pytest.mark.parametrize(
    "options",
    [
        {"key": "{self.real}:{order}"},
        {"key": "{order}", "scope": ""},
        {"scope": ""},
        {"key": lambda s, o: f"{s}:{o}"},
    ],
)
def test_a_key_or_a_scope_can_account_for_what_is_hidden(gated, options):
    assert asked(gated(**options)(lambda self, order: None), 1, "A1").action["arguments"] == {"order": "A1"}


def test_a_new_scope_mentions_the_unscoped_run(gated, ops):
    def refund(self, order):
        return "paid"

    shared, scoped = (gated(key="r:{order}", scope=scope)(refund) for scope in ("", "{self}"))
    ops.resume(asked(shared, "ann", "A1").id, YES)
    shared("ann", "A1")
    message = asked(scoped, "ann", "A1").message
    assert ("this last ran at" in message, "without a scope" in message) == (True, True)


@pytest.mark.parametrize("role", ["key", "scope"])
def test_an_edit_cannot_change_a_templated_key_or_scope(gated, ops, role):
    @gated(**{role: "r:{order.id}:{shop}"})
    def refund(order: Order, shop: str):
        return order

    view = asked(refund, Order(id="A-17"), "north")
    for changes, place in ({"order": {"id": "A-71"}}, "/order/id"), ({"shop": "south"}, "/shop"):
        assert list(refusal("INVALID_ANSWER", edit, ops, view, **changes).fields) == [f"/arguments{place}"]
    edit(ops, view, order={"id": "A-17", "amount": 3})
    assert refund(Order(id="A-17"), "north") == Order(id="A-17", amount=3)


def test_an_edit_that_would_change_a_computed_key_does_not_run(gated, ops):
    refund = gated(key=lambda order: order.upper())(lambda order: order)
    edit(ops, asked(refund, "A-17"), order="A-71")
    assert "change its key" in refusal("INVALID_ANSWER", refund, "A-17").message
    edit(ops, asked(refund, "A-17"), order="a-17")
    assert refund("A-17") == "a-17"


@pytest.mark.parametrize(
    ("given", "wrong", "right"),
    [
        (True, "false", False),
        (5, "5", 4),
        (None, "none", None),
        ({"force": True}, {"force": "false"}, {"force": False}),
        ([True, "x"], ["false", "x"], [False, "y"]),
        ([{"n": 1}], [{"n": "1"}], [{"n": 2}, {"n": 3}]),
    ],
)
def test_an_edit_without_an_annotation_keeps_the_type_or_is_refused(gated, ops, given, wrong, right):
    work = gated()(lambda value: repr(value))
    view = asked(work, given)
    refusal("INVALID_ANSWER", edit, ops, view, value=wrong)
    edit(ops, view, value=right)
    assert work(given) == repr(right)


def test_a_wrong_type_in_a_large_edit_does_not_run(gated, ops):
    flags = {f"flag{n}": True for n in range(2000)}
    work = gated()(lambda flags: pytest.fail("It ran."))
    edit(ops, asked(work, flags), flags=flags | {"flag7": "false"})
    refusal("INVALID_ANSWER", work, flags)


def test_an_edited_subclass_keeps_its_fields(gated, ops):
    @gated()
    def ship(order: Order):
        return repr(order)

    edit(ops, asked(ship, Gift(id="A")), order={"id": "A", "amount": 3, "wrapped": False})
    assert ship(Gift(id="A")) == repr(Gift(id="A", amount=3, wrapped=False))


def test_an_edit_with_a_field_that_the_model_would_drop_does_not_run(gated, ops):
    ship = gated()(lambda order: pytest.fail("It ran."))
    edit(ops, asked(ship, Order(id="A")), order={"id": "A", "amuont": 3})
    assert "`amuont`" in refusal("INVALID_ANSWER", ship, Order(id="A")).message


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("approved", [False, True])
def test_a_stricter_policy_replaces_the_question(gated, ops, home, key, approved):
    @gated(key=key)
    def pay():
        pytest.fail("It ran.")

    first = asked(pay)
    if approved:
        ops.resume(first.id, YES)
    (home / "policy.toml").write_text(TWO_PEOPLE, encoding="utf-8")
    second = asked(pay)
    assert (second.approvals, "more is now required" in ops.get(first.id).reason) == (2, True)
    assert (ops.resume(second.id, YES).status, asked(pay).id) == ("pending", second.id)


def test_a_policy_tightened_during_the_wait_asks_again(gated, ops, home, monkeypatch):
    @gated(wait=60)
    def pay():
        pytest.fail("It ran.")

    def answer(text):
        (home / "policy.toml").write_text(TWO_PEOPLE, encoding="utf-8")
        view = ops.get(text.split()[-1])
        ops.resume(view.id, {"approved": view.approvals is None})

    monkeypatch.setattr(sys.stderr, "write", answer)
    assert refusal("DENIED", pay).continuation.approvals == 2


def test_a_caller_that_demands_less_joins_the_stricter_question(gated):
    def pay(): ...

    assert asked(gated(approvals=2)(pay)).id == asked(gated()(pay)).id


FORKS = """
import asyncio, os, sys, pausemesh

async def main():
    async with pausemesh.connect_async() as mesh:
        await mesh.pause("parent")
        parent_is_gone, held = os.pipe()
        if os.fork() == 0:
            os.close(held)
            try:
                await mesh.pause("inherited")
            except pausemesh.Refusal as refusal:
                print(refusal.code, flush=True)
            own = pausemesh.connect()
            own.pause("child")
            print(flush=True)
            os.read(parent_is_gone, 1)
            own.pause("orphan")
            print(flush=True)
            os._exit(0)
        sys.stdin.readline()

asyncio.run(main())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_must_open_its_own_async_connection():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", FORKS], **pipes) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == ["INVALID_REQUEST\n", "\n"]
        print(file=parent.stdin, flush=True)
        assert (parent.wait(60), parent.stdout.readline()) == (0, "\n")
    with pausemesh.connect() as mesh:
        assert {view.message for view in mesh.list().items} == {"parent", "child", "orphan"}
