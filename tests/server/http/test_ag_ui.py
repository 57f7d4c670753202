import json
from functools import partial

import anyio
import pytest

from pausemesh.core import Caller, Continuations, Refusal
from support import ag_ui
from support.ag_ui import cancelled, interrupts, resolved
from support.http import serve_process, serving

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
YES = {"approved": True}


@pytest.fixture
async def server(store):
    async with serving(store, doors=["ag-ui"], url_hosts=("login.example.com",)) as running:
        yield running


@pytest.fixture
async def key(server):
    return await server.key("ops", "approver")


@pytest.fixture
def run(server, key):
    return partial(ag_ui.run, server.url, key, "t")


@pytest.fixture
def pause(agent):
    async def pause(**asked):
        return (await agent.pause("Go?", thread="t", **asked)).id

    return pause


def ids(events):
    return [interrupt["id"] for interrupt in interrupts(events)]


def stands(events):
    return events[-1]["result"]["continuations"]


def error(events):
    assert [event["type"] for event in events] == ["RUN_STARTED", "RUN_ERROR"]
    return events[-1]


async def test_a_run_with_nothing_pending_succeeds(run):
    events = await run(runId="r7", parentRunId="r6", protocolVersion="1.9")
    started = {"threadId": "t", "runId": "r7", "parentRunId": "r6", "protocolVersion": "1.0"}
    assert events[0] == {"type": "RUN_STARTED", **started}
    assert events[-1] == {
        "type": "RUN_FINISHED",
        "threadId": "t",
        "runId": "r7",
        "outcome": {"type": "success"},
    }


async def test_snapshots_preserve_client_data(run, pause):
    id = await pause(action=DEPLOY)
    hello = {"id": "m1", "role": "user", "content": "Hello\u2028\r\n"}
    events = await run(messages=[hello], state={"mine": None})
    _, start, arguments, _, state, messages, _ = events
    assert (start["toolCallId"], start["toolCallName"]) == (interrupts(events)[0]["toolCallId"], "deploy")
    assert json.loads(arguments["delta"]) == DEPLOY["arguments"]
    assert state["snapshot"] == {"mine": None, "pausemesh": {"pending": [id]}}
    assert messages["messages"][0] == hello
    again = await run(messages=messages["messages"])
    assert [event["type"] for event in again[1:-1]] == ["STATE_SNAPSHOT", "MESSAGES_SNAPSHOT"]
    assert again[-2] == messages


async def test_batch_applies_every_kind_of_entry(run, pause, agent):
    text, edit, deny, drop = [await pause(**a) for a in ({}, {"action": DEPLOY}, {"kind": "approval"}, {})]
    assert ids(await run()) == [text, edit, deny, drop]
    edited = YES | {"editedArgs": {"replicas": 1}}
    events = await run(cancelled(drop), resolved(text, "123"), resolved(edit, edited), resolved(deny, False))
    assert events[-1]["outcome"] == {"type": "success"}
    assert [(view["id"], view["first"]) for view in stands(events)] == [
        (id, True) for id in (drop, text, edit, deny)
    ]
    answered = await agent.get(text)
    assert (answered.answer, answered.answered_by) == ("123", {"name": "ops", "via": "ag-ui"})
    assert (await agent.claim(edit)).action["arguments"] == {"replicas": 1}
    assert (await agent.get(deny)).approved is False
    assert (await agent.get(drop)).status == "cancelled"


@pytest.mark.parametrize("wrong", ["missing", "unknown", "doubled", "invalid", "silent", "edit", "both"])
async def test_invalid_entry_fails_the_whole_batch(run, pause, agent, wrong):
    one, two = await pause(), await pause(action=DEPLOY)
    await run()
    rest, code = {
        "missing": ([], "INVALID_REQUEST"),
        "unknown": ([resolved(two, YES), cancelled("nosuch")], "INVALID_REQUEST"),
        "doubled": ([resolved(two, YES)] * 2, "INVALID_REQUEST"),
        "invalid": ([resolved(two, {"approved": "yes"})], "INVALID_ANSWER"),
        "silent": ([{"interruptId": two, "status": "resolved"}], "INVALID_ANSWER"),
        "edit": ([resolved(two, YES | {"editedArgs": 3})], "INVALID_ANSWER"),
        "both": ([resolved(two, YES | {"editedArgs": {}, "arguments": {}})], "INVALID_ANSWER"),
    }[wrong]
    refused = error(await run(resolved(one, "fine"), *rest))
    assert refused["code"] == code
    if wrong == "edit":
        assert refused["metadata"]["pausemesh"]["id"] == two
        assert list(refused["metadata"]["pausemesh"]["fields"]) == ["/editedArgs"]
    assert [(await agent.get(id)).version for id in (one, two)] == [1, 1]
    assert ids(await run(resolved(one, "fine"), resolved(two, YES))) == []


async def test_a_receipt_is_bound_to_its_caller_and_thread(server, key, run, pause):
    id = await pause()
    assert error(await run(cancelled(id)))["code"] == "INVALID_REQUEST"
    await run()
    other = await server.key("other", "approver")
    for who, thread in ((other, "t"), (key, id)):
        assert error(await ag_ui.run(server.url, who, thread, cancelled(id)))["code"] == "INVALID_REQUEST"
    assert ids(await run()) == [id]


async def test_repeated_resume_adds_no_event(run, pause, agent):
    one, two = await pause(action=DEPLOY), await pause()
    await run(runId="old")
    batch = resolved(one, YES), cancelled(two)
    first = await run(*batch, runId="new")
    for run_id in ("new", "old", "newer"):
        again = await run(*batch, runId=run_id)
        assert again[-1]["outcome"] == {"type": "success"}
        assert stands(again) == [view | {"first": False} for view in stands(first)]
    assert [len(await agent.history(id)) for id in (one, two)] == [2, 2]


async def test_a_reloaded_page_is_shown_the_same_interrupt(run, pause):
    id = await pause(action=DEPLOY)
    before, after = await run(runId="a"), await run(runId="b")
    assert ids(after) == [id]
    assert interrupts(after) == interrupts(before)


async def test_racing_batches_have_one_winner(run, pause):
    members = [await pause() for _ in range(3)]
    await run()
    results = []

    async def answer(text):
        results.append(stands(await run(*(resolved(id, text) for id in members))))

    async with anyio.create_task_group() as group:
        for number in range(6):
            group.start_soon(answer, f"answer {number}")
    assert len({view["answer"] for result in results for view in result}) == 1
    assert sorted(sum(view["first"] for view in result) for result in results) == [0, 0, 0, 0, 0, 3]


async def test_entries_that_ended_meanwhile_do_not_fail_the_batch(run, pause, person, store, clock):
    taken, gone, fine = await pause(), await pause(), await pause()
    late, dropped = await pause(expires_in="1m"), await pause(expires_in="1m")
    await run()
    await person.resume(taken, "theirs")
    await person.cancel(gone)
    assert await store.log.remove(gone, (await store.log.load(gone)).revision)
    clock.advance(minutes=2)
    events = await run(*(resolved(id, "mine") for id in (taken, gone, fine, late)), cancelled(dropped))
    assert ids(events) == []
    assert stands(events)[1] == {"id": gone, "removed": True}
    assert [(view.get("status"), view.get("answer")) for view in stands(events)] == [
        ("resumed", "theirs"),
        (None, None),
        ("resumed", "mine"),
        ("expired", None),
        ("expired", None),
    ]


async def test_a_receipt_outlives_its_members_by_thirty_days(run, pause, clock):
    id = await pause(expires_in="1d")
    await run()
    clock.advance(days=30)
    assert stands(await run(cancelled(id)))[0]["status"] == "expired"
    clock.advance(days=2)
    assert error(await run(cancelled(id)))["code"] == "INVALID_REQUEST"


async def test_later_pause_is_not_required_in_an_earlier_batch(run, pause):
    early = await pause()
    await run()
    later = await pause()
    assert ids(await run(resolved(early, "a"))) == [later]
    assert ids(await run(resolved(later, "b"))) == []


async def test_resolving_does_not_answer_an_authorization(run, pause, agent):
    listed, other = await pause(url="https://login.example.com/a"), await pause(url="https://example.org/b")
    shown = await run()
    assert [each["metadata"]["pausemesh"].get("url") for each in interrupts(shown)] == [
        "https://login.example.com/a",
        None,
    ]
    for _ in range(2):
        events = await run(resolved(listed, {}), cancelled(other))
        assert ids(events) == [listed]
        assert "example.org" not in json.dumps(events)
    assert (await agent.get(listed)).version == 1


async def test_only_an_approver_sees_other_owners_in_a_thread(server, run, pause, store):
    ours = await pause()
    theirs = (await Continuations(store, Caller("bot")).pause("Go?", thread="t")).id
    assert ids(await run()) == [ours, theirs]
    assert ids(await ag_ui.run(server.url, await server.key("bot", "agent"), "t")) == [theirs]


@pytest.mark.parametrize("role", ["agent", "host"])
async def test_agent_can_only_answer_an_input_with_its_token(server, store, role):
    bot = Continuations(store, Caller("bot", role))
    asked, approval = await bot.pause("Which?"), await bot.pause("Go?", action=DEPLOY)
    run = partial(ag_ui.run, server.url, await server.key("bot", role))
    for view, answer in ((asked, "eu"), (approval, YES)):
        await run(view.thread)
        assert error(await run(view.thread, resolved(view.id, answer)))["code"] == "NOT_ALLOWED"
    entry = resolved(asked.id, "eu") | {"metadata": {"pausemesh": {"token": asked.token}}}
    events = await run(asked.thread, entry)
    assert stands(events)[0]["answered_by"] == {"name": "bot", "via": "token"}
    assert asked.token not in json.dumps(events)


async def test_every_page_of_a_thread_is_shown(store, pause):
    members = [await pause() for _ in range(5)]
    async with serving(store, doors=["ag-ui"], no_auth=True, max_page_items=2) as server:
        assert ids(await ag_ui.run(server.url, None, "t")) == members


async def test_a_run_issues_no_more_than_one_request_can_answer(store, pause):
    big = {"name": "write", "arguments": {"text": "x" * 2000}}
    members = [await pause(action=big) for _ in range(6)]
    async with serving(store, doors=["ag-ui"], no_auth=True, max_request_bytes=1024) as server:
        run = partial(ag_ui.run, server.url, None, "t")
        events = await run()
        assert ids(events) == members[:4]
        assert interrupts(events)[0]["metadata"]["pausemesh"]["action"] == big
        rest = await run(*(resolved(id, YES) for id in ids(events)), messages=events[-2]["messages"])
        assert ids(rest) == members[4:]


async def test_another_process_takes_the_batch(run, key, pause, home, agent):
    id = await pause()
    await run()
    with serve_process(home) as other:
        assert ids(await ag_ui.run(other.url, key, "t", resolved(id, "eu"))) == []
    assert (await agent.get(id)).answer == "eu"


async def test_run_can_be_retried_after_a_store_failure(run, pause, store, monkeypatch):
    id = await pause()
    await run()

    async def fail(writes):
        raise Refusal("STORE_UNAVAILABLE", "The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(store.log, "commit", fail)
        assert error(await run(resolved(id, "eu")))["code"] == "STORE_UNAVAILABLE"
    assert stands(await run(resolved(id, "eu")))[0]["first"] is True


async def test_what_a_newer_client_adds_does_not_fail_the_run(server, key):
    messages = [
        {"id": "1", "role": "narrator"},
        {"id": "2", "role": "user", "content": [{"type": "hologram"}]},
    ]
    body = {"threadId": "t", "runId": "r", "messages": messages, "novelty": 1}
    events = ag_ui.events_of(await ag_ui.post(server.url, key, json=body))
    assert events[-2]["messages"] == messages


async def test_malformed_input_is_an_http_error_with_no_stream(server, key):
    good = {"threadId": "t", "runId": "r", "messages": []}
    changes = [
        {"threadId": ""},
        {"runId": 7},
        {"messages": None},
        {"messages": [{"role": "narrator"}]},
        {"messages": [{"id": "1", "role": "user", "content": 3}]},
        {"resume": {}},
        {"resume": [{"interruptId": "a", "status": "skipped"}]},
        {"resume": [{"interrupt_id": "a", "status": "cancelled"}]},
        {"state": float("nan")},
        {"state": "\ud800"},
    ]
    bodies = [b"", b"{", b"\xff", b"[]", b"{}", b"[" * 100_000, *(json.dumps(good | c) for c in changes)]
    send = partial(ag_ui.post, server.url, headers={"Content-Type": "application/json"})
    for body in bodies:
        response = await send(key, content=body)
        assert (response.status_code, response.json()["code"]) == (400, "INVALID_REQUEST"), body[:90]
        assert ag_ui.validated(response.json())["type"] == "RUN_ERROR"
    assert (await send(key, json=good | {"state": json.loads("[" * 99 + "]" * 99)})).status_code == 413
    assert (await send(key, json=good | {"state": "x" * 2**20})).status_code == 413
    assert (await send(key, json=good, headers={"Content-Type": "text/plain"})).status_code == 415
    assert (await send(None, json=good)).status_code == 401
