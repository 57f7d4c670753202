import enum
import functools
import inspect
from datetime import date
from decimal import Decimal
from typing import Annotated

import anyio
import pydantic
import pytest

import pausemesh
from pausemesh import Refusal
from support.gated import YES, asked, refusal


class Speed(enum.Enum):
    FAST = "fast"


class Line(pydantic.BaseModel):
    sku: str
    tags: set[str] = set()


def test_arguments_are_shown_by_name(gated, ops):
    def refund(order: str, /, amount: int = 5, *more: int, **labels: str) -> str:
        """Pay it back."""
        return f"{order} {amount} {more} {labels}"

    wrapped = gated("Refund {amount} on {order}?")(refund)
    assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(refund), "Pay it back.")
    view = asked(wrapped, "A1", why="late")
    assert (view.message, view.scope) == ("Refund 5 on A1?", f"{__name__}.{refund.__qualname__}")
    assert view.action == {
        "name": "refund",
        "arguments": {"order": "A1", "amount": 5, "more": [], "labels": {"why": "late"}},
    }
    ops.resume(view.id, YES)
    assert wrapped("A1", 5, why="late") == "A1 5 () {'why': 'late'}"


def test_python_types_survive_json(gated, ops):
    runs = []

    @gated(key="k")
    def ship(
        on: date, price: Decimal, speed: Speed, line: Line, size: tuple[int, int]
    ) -> tuple[date, Decimal]:
        runs.append((on, price, speed, line, size))
        return on, price

    given = date(2027, 1, 1), Decimal("1.10"), Speed.FAST, Line(sku="a", tags={*"zyxw"}), (1, 2)
    view = asked(ship, *given)
    shown = view.action["arguments"]
    assert shown == {
        "on": "2027-01-01",
        "price": "1.10",
        "speed": "fast",
        "line": {"sku": "a", "tags": [*"wxyz"]},
        "size": [1, 2],
    }
    for wrong in ({"on": "soon"}, {"other": 1}):
        refusal("INVALID_ANSWER", ops.resume, view.id, YES | {"arguments": shown | wrong})
    ops.resume(view.id, YES | {"arguments": shown | {"on": "2027-02-02", "price": "2.20", "size": [3, 4]}})
    assert ship(*given) == ship(*given) == (date(2027, 2, 2), Decimal("2.20"))
    assert runs == [(date(2027, 2, 2), Decimal("2.20"), Speed.FAST, given[3], (3, 4))]


def test_a_mutated_argument_runs_as_it_was_shown(mesh, ops):
    paths = ["build"]

    def scope():
        paths.append("/")  # After the action was read, as another thread might.
        return "s"

    remove = pausemesh.requires_approval("Remove?", scope=scope, mesh=mesh, wait=0)(lambda paths: paths)
    ops.resume(asked(remove, paths).id, YES)
    paths[:] = ["build"]
    assert remove(paths) == ["build"]


def test_an_edit_that_fails_validation_does_not_run(gated, ops):
    def even(number):
        assert number % 2 == 0, "it is odd"
        return number

    @gated()
    def scale(replicas: Annotated[int, pydantic.AfterValidator(even)]):
        pytest.fail("It ran.")

    ops.resume(asked(scale, 2).id, YES | {"arguments": {"replicas": 3}})
    refusal("INVALID_ANSWER", scale, 2)
    message = asked(scale, 2).message
    assert ("it is odd" in message, "may have run" in message) == (True, False)


@pytest.mark.parametrize(
    "value", [pydantic.SecretStr("hush"), object(), float("nan"), {1: "a"}, [date.today]]
)
def test_a_non_json_argument_must_be_hidden(gated, mesh, value):
    assert "`thing`" in refusal("INVALID_REQUEST", gated()(lambda thing: None), value).message
    assert mesh.list().items == []
    view = asked(gated(hide=["thing"], scope="ours")(lambda thing: None), value)
    assert view.action["arguments"] == {}
    assert "hush" not in str([event.to_json() for event in mesh.history(view.id)])


def test_one_tenants_approval_does_not_serve_another(gated, ops):
    class Shop:
        def __init__(self, tenant):
            self.tenant = tenant

        @gated(scope="{self.tenant}", key=lambda order: order)
        def refund(self, order):
            return self.tenant

    view = asked(Shop("a").refund, "A1")
    ops.resume(view.id, YES)
    assert (view.scope.endswith("Shop.refund (a)"), asked(Shop("b").refund, "A1").id != view.id) == (
        True,
        True,
    )
    assert Shop("a").refund("A1") == "a"


def generator():
    yield


@pytest.mark.parametrize(
    ("options", "function", "said"),
    [
        ({"message": "Refund {amuont}?"}, lambda amount: None, "{amuont}"),
        ({"message": "Refund {}?"}, lambda amount: None, "not a parameter"),
        ({"key": "{order}"}, lambda amount: None, "{order}"),
        ({"message": "{pin}", "hide": "pin", "key": "k"}, lambda pin: None, "is hidden"),
        ({"hide": ["pni"]}, lambda pin: None, "pni"),
        ({"hide": ["pin"]}, lambda pin: None, "`key` or a `scope`"),
        ({}, lambda self: None, "`key` or a `scope`"),
        ({"when": lambda a, b: True}, lambda amount: None, "`when`"),
        ({"idempotency_key": "k"}, lambda: None, "Use `key`"),
        ({}, generator, "generator"),
        ({"message": generator}, None, "Give the question"),
    ],
)
def test_a_mistake_fails_when_the_function_is_decorated(gated, options, function, said):
    with pytest.raises((ValueError, TypeError)) as raised:
        gated(**options)(function)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    "when", [lambda amount: amount > 9, lambda o, a: a > 9, lambda **given: given["amount"] > 9]
)
def test_a_false_when_skips_the_question(gated, when):
    refund = gated(when=when)(lambda order, amount: amount)
    assert refund("A1", 9) == 9
    asked(refund, "A1", amount=10)


@pytest.mark.parametrize("result", ["x" * 2_000_000, object()], ids=["too large", "not JSON"])
def test_a_result_that_cannot_be_kept_is_still_a_success(gated, ops, result):
    make = gated(key="k")(lambda: result)
    ops.resume(id := asked(make).id, YES)
    assert (make() is result, ops.get(id).work) == (True, "done")
    assert "has run already" in refusal("ALREADY_CLAIMED", make).message


def test_only_an_exceptions_type_is_recorded(gated, ops):
    divide = gated()(lambda: {}["hush"])
    ops.resume(id := asked(divide).id, YES)
    with pytest.raises(KeyError):
        divide()
    assert (ops.get(id).work, ops.get(id).result) == ("failed", {"error": "KeyError"})


def test_a_stop_does_not_interrupt_a_plain_function(gated, ops):
    work = gated()(lambda: ops.stop(id).stop_requested)
    ops.resume(id := asked(work).id, YES)
    assert (work(), ops.get(id).work) == (True, "done")


@pytest.mark.parametrize("connection", ["default", "async"])
async def test_a_stop_cancels_an_async_function(ops, connection):
    async with pausemesh.connect_async() as mesh:

        @pausemesh.requires_approval("Go?", mesh=mesh if connection == "async" else None)
        async def work(stops: bool):
            if stops:
                ops.stop(ops.list(work="held").items[0].id)
                await anyio.sleep_forever()
            return "worked"

        async def approve():
            while True:
                for view in ops.list(status="pending").items:
                    ops.resume(view.id, YES)
                await anyio.sleep(0.01)

        async with anyio.create_task_group() as group:
            group.start_soon(approve)
            assert await work(False) == "worked"
            with pytest.raises(Refusal, match="STOPPED"):
                await work(True)
            group.cancel_scope.cancel()
    assert [view.work for view in ops.list().items] == ["stopped", "done"]


def test_class_or_static_methods_can_be_decorated(gated, ops):
    class Shop:
        @gated(scope="{cls.__name__}")
        @classmethod
        def above(cls, order):
            return f"{cls.__name__} {order}"

        @classmethod
        @gated(scope="{cls.__name__}")
        def below(cls, order):
            return f"{cls.__name__} {order}"

        @gated()
        @staticmethod
        def static(order):
            return f"Shop {order}"

    for method in (Shop().above, Shop().below, Shop().static):
        assert ops.resume(asked(method, "A1").id, YES).action["arguments"] == {"order": "A1"}
        assert method("A1") == "Shop A1"


def test_a_bound_method_needs_a_scope(gated):
    with pytest.raises(ValueError, match="`self` is hidden"):
        gated()(Line(sku="a").model_dump_json)


def test_a_partial_is_refused(gated):
    with pytest.raises(TypeError, match="not a partial"):
        gated()(functools.partial(print, "unseen"))


def test_a_plain_function_that_returns_a_coroutine_fails(gated, ops):
    function = gated()(lambda: anyio.sleep(0))
    id = ops.resume(asked(function).id, YES).id
    with pytest.raises(TypeError, match="async def"):
        function()
    assert ops.get(id).work == "failed"


def test_the_inbox_hint_names_a_custom_store(gated, tmp_path, capsys):
    with pausemesh.connect(store := tmp_path / "other.db") as other:
        id = asked(gated(mesh=other)(lambda: None)).id
    assert f'pausemesh inbox --store "{store}" {id}' in capsys.readouterr().err
