from functools import partial

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from pausemesh.adapters.client import Client
from pausemesh.core import Caller, Limits, Refusal
from pausemesh.server import notices
from pausemesh.server.settings import load_settings
from pausemesh.server.telemetry import TracedContinuations
from pausemesh.store import open_store
from support.http import serving
from support.receivers import SECRET, http_receiver


class Replica:
    def __init__(self, store, **options):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.agent = TracedContinuations(store, tracer_provider=tracers, meter_provider=meters, **options)
        self.person = self.agent.acting_as(Caller("ops", "approver"))

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def points(self):
        data = self.reader.get_metrics_data()
        found = data.resource_metrics[0].scope_metrics[0].metrics if data else []
        return {metric.name.removeprefix("pausemesh."): metric.data.data_points for metric in found}

    async def gauges(self, *names):
        await self.agent.measure()
        points = self.points()
        return [points[name][0].value for name in names or ("pending", "lost")]


@pytest.fixture
def one(store):
    return Replica(store)


def linked(span):
    return [(link.context.trace_id, link.context.span_id) for link in span.links]


def ids(*spans):
    return [(span.context.trace_id, span.context.span_id) for span in spans]


async def test_every_operation_has_a_span_without_content(one):
    action = {"name": "private", "arguments": {"private": "private"}}
    texts = dict.fromkeys(("note", "thread", "idempotency_key"), "private")
    id = (await one.agent.pause("private?", action=action, metadata={"private": 1}, **texts)).id
    await one.person.resume(id, {"approved": True, "comment": "private"})
    await one.agent.wait(id)
    held = await one.agent.claim(id)
    await one.person.steer(id, "private", attempt=1)
    await one.person.stop(id, attempt=1, reason="private")
    await one.agent.report(id, claim=held.claim, outcome="done", result="private")
    await one.agent.history(id)
    await one.agent.list(thread="private")
    names = ["pause", "resume", "wait", "claim", "steer", "stop", "report", "history", "list"]
    assert [span.name for span in one.spans] == [f"pausemesh.{name}" for name in names]
    assert {span.attributes["pausemesh.id"] for span in one.spans[:-1]} == {id}
    assert all(linked(span) == ids(one.spans[0]) for span in one.spans[1:-1])
    exported = "".join(span.to_json() for span in one.spans) + one.reader.get_metrics_data().to_json()
    assert "private" not in exported
    assert held.claim not in exported


async def test_an_answer_on_another_replica_links_to_the_first_pause(one, where, clock):
    await one.agent.pause("Region?", idempotency_key="k")
    paused = await one.agent.pause("Region?", idempotency_key="k")
    async with open_store(where, clock=clock) as store:
        other = Replica(store)
        await other.agent.resume(paused.id, "eu", token=paused.token)
    assert linked(other.spans[0]) == ids(one.spans[0])


async def test_a_batch_links_to_each_pause_that_had_a_span(one, agent):
    paused = [await one.agent.pause("A?"), await one.agent.pause("B?"), await agent.pause("C?")]
    await one.person.settle([("resume", {"id": each.id, "answer": "yes"}) for each in paused])
    assert linked(one.spans[2]) == ids(*one.spans[:2])
    assert one.points()["time_to_answer"][0].count == 3


async def test_a_refusal_shows_only_its_code(one):
    paused = await one.agent.pause("Region?", choices=["private-a"])
    for id in (paused.id, "private"):
        with pytest.raises(Refusal):
            await one.agent.resume(id, "private-b", token=paused.token)
    assert one.spans[1].attributes["pausemesh.refusal"] == "INVALID_ANSWER"
    for span in one.spans:
        assert (span.status.status_code, "private" in span.to_json()) == (StatusCode.UNSET, False)


async def test_unavailable_store_shows_in_telemetry(where):
    async with open_store(where) as store:
        one = Replica(store)
        assert await one.gauges() == [0, 0]
    for attempt in (partial(one.agent.pause, "Region?"), one.agent.measure):
        with pytest.raises(Refusal):
            await attempt()
    (span,) = one.spans
    assert (span.status.status_code, span.status.description, span.events) == (StatusCode.ERROR, None, ())
    assert (span.attributes["error.type"], set(one.points())) == (
        "STORE_UNAVAILABLE",
        {"refusals", "request.duration"},  # No gauge keeps an outdated number.
    )


async def test_time_to_answer_counts_the_winning_answer_once(one, clock):
    paused = await one.agent.pause("Region?")
    clock.advance(seconds=90)
    for _ in range(2):
        await one.agent.resume(paused.id, "eu", token=paused.token, idempotency_key="k")
    await one.agent.cancel((await one.agent.pause("Zone?")).id)
    (point,) = one.points()["time_to_answer"]
    assert (point.count, point.sum, point.explicit_bounds[-1]) == (1, 90, 7 * 86_400)
    assert point.attributes == {"pausemesh.kind": "input", "pausemesh.via": "token"}


async def test_gauges_track_the_store(one, store, agent, person, clock):
    await agent.pause("Soon?", expires_in="1m")
    work = await agent.pause("Deploy?", action={"name": "deploy", "arguments": {}})
    assert await one.gauges() == [2, 0]
    await agent.pause("Later?")
    await person.resume(work.id, {"approved": True})
    await agent.claim(work.id, lease="1m")
    assert await one.gauges() == [2, 0]
    clock.advance(minutes=2)
    assert await one.gauges() == await Replica(store).gauges() == [1, 1]
    assert await agent.sweep() == 2
    assert await one.gauges() == [1, 1]
    await person.stop(work.id, attempt=1)
    assert await one.gauges() == await Replica(store).gauges() == [1, 0]


async def test_gauges_read_each_continuation_once(monkeypatch):
    async with open_store("memory:") as store:
        one = Replica(store)
        for _ in range(450):
            await one.agent.pause("Region?")
        assert await one.gauges() == [450, 0]
        monkeypatch.setattr(store.log, "page", None)
        await one.agent.pause("Region?")
        assert await one.gauges() == [451, 0]


async def test_lag_is_the_age_of_the_oldest_notice_that_waits(store, agent, clock):
    with http_receiver() as receiver:
        settings = load_settings(webhook_url=receiver.url, webhook_secret=SECRET)
        one = Replica(store, backlog=partial(notices.backlog, settings))
        async with notices.sending(settings, agent):
            pass
        await agent.pause("Region?")
        clock.advance(seconds=40)
        assert await one.gauges("notices.waiting", "notices.lag") == [1, 40]
        assert one.points()["notices.lag"][0].attributes == {"pausemesh.destination": "webhook"}
        async with notices.sending(settings, agent):
            pass
        assert await one.gauges("notices.waiting", "notices.lag") == [0, 0]


async def test_other_arguments_reach_the_service(store):
    with pytest.raises(Refusal, match="TOO_LARGE"):
        await Replica(store, limits=Limits(max_message_bytes=3)).agent.pause("Region?")


async def test_approved_work_counts_as_unclaimed_until_it_is_claimed(one):
    id = (await one.agent.pause("Deploy?", action={"name": "deploy"})).id
    counts = await one.gauges("unclaimed")
    await one.person.resume(id, {"approved": True})
    counts += await one.gauges("unclaimed")
    await one.agent.claim(id)
    assert counts + await one.gauges("unclaimed") == [0, 1, 0]


async def test_an_approval_that_has_lapsed_is_not_unclaimed(one, clock):
    await one.person.resume((await one.agent.pause("Go?", action={"name": "go"})).id, {"approved": True})
    assert await one.gauges("unclaimed") == [1]
    clock.advance(days=60)
    assert await one.gauges("unclaimed") == [0]


async def test_each_request_is_timed_by_its_operation(one):
    await one.agent.pause("Which region?")
    with pytest.raises(Refusal):
        await one.agent.get("0" * 20)
    timed = {p.attributes["pausemesh.operation"]: p.count for p in one.points()["request.duration"]}
    assert timed == {"pause": 1, "get": 1}


async def test_each_refusal_over_http_is_counted_once_by_its_code(one):
    async with serving(one.agent, doors=["rest"]) as server:
        for key in ("pmk_wrong", await server.key("bot", "agent")):
            async with Client(server.url, key) as client:
                with pytest.raises(Refusal):
                    await client.get("0" * 20)
    assert [(dict(point.attributes), point.value) for point in one.points()["refusals"]] == [
        ({"pausemesh.code": "UNAUTHENTICATED"}, 1),
        ({"pausemesh.code": "NOT_FOUND", "pausemesh.operation": "get"}, 1),
    ]
