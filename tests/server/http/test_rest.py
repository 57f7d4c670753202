import pytest

from support.rest import ALL, pause, refused, rest

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
JSON = {"content-type": "application/json"}


@pytest.fixture
async def api(store):
    async with rest(store) as opened:
        yield opened


async def test_an_approval_goes_from_question_to_done(api):
    _, path = await pause(api.bot, action=DEPLOY)
    approval = {"answer": {"approved": True}}
    assert refused(await api.bot.post(f"{path}/resume", json=approval)) == (403, "NOT_ALLOWED")
    assert refused(await api.bot.post(f"{path}/claim")) == (409, "STILL_PENDING")
    answered = (await api.ops.post(f"{path}/resume", json=approval)).json()
    assert answered["answered_by"] == {"name": "ops", "via": "rest"}
    claimed = (await api.bot.post(f"{path}/claim")).json()
    assert claimed["action"] == DEPLOY

    async def report(outcome):
        body = {"claim": claimed["claim"], "outcome": outcome}
        return (await api.bot.post(f"{path}/report", json=body)).json()

    await api.ops.post(f"{path}/steer", json={"text": "Slowly."})
    assert (await report("progress"))["steers"][0]["text"] == "Slowly."
    await api.ops.post(f"{path}/stop")
    assert (await report("progress"))["instruction"] == "stop"
    assert (await report("done"))["work"] == "done"
    events = (await api.bot.get(f"{path}/events")).json()["events"]
    assert [event["type"] for event in events if event["type"] != "progressed"] == [
        "paused",
        "resumed",
        "claimed",
        "steered",
        "stop_requested",
        "done",
    ]


async def test_answers_come_back_exactly(api):
    for answer in [None, 2**80 + 1, 1.0, False, {"a": [None, -(10**40)], "é": "\0\u2028"}]:
        view, path = await pause(api.bot, schema={})
        resumed = await api.nobody.post(f"{path}/resume", json={"answer": answer, "token": view["token"]})
        assert repr(resumed.json()["answer"]) == repr(answer)
        assert repr((await api.bot.get(path)).json()["answer"]) == repr(answer)
        assert repr((await api.bot.get(f"{path}/events")).json()["events"][1]["data"]["answer"]) == repr(
            answer
        )


async def test_a_token_opens_only_the_resume_route_of_its_own_continuation(api):
    view, path = await pause(api.bot)
    _, elsewhere = await pause(api.bot)
    body = {"answer": "eu", "token": view["token"]}
    bare = await api.nobody.post(f"{path}/resume", json={"answer": "eu"})
    assert refused(bare) == (401, "UNAUTHENTICATED")
    assert bare.headers["www-authenticate"].startswith("Bearer")
    assert refused(await api.nobody.post(f"{path}/cancel", json=body))[0] == 401
    wrong = await api.nobody.post(f"{elsewhere}/resume", json=body)
    assert refused(wrong)[1] == "TOKEN_INVALID"
    assert "continuation" not in wrong.json()
    assert (await api.nobody.post(f"{path}/resume", json=body)).json()["answered_by"]["via"] == "token"


async def test_refusals_include_the_current_state(api, clock):
    _, path = await pause(api.bot, choices=["eu", "us"])
    assert refused(await api.ops.post(f"{path}/resume", json={"answer": "x"})) == (422, "INVALID_ANSWER")
    assert refused(await api.bot.post(f"{path}/cancel", json={"if_version": 9}))[1] == "STALE_VERSION"
    await api.ops.post(f"{path}/resume", json={"answer": "eu"})
    late = await api.ops.post(f"{path}/resume", json={"answer": "us"})
    assert refused(late) == (409, "ALREADY_RESUMED")
    assert late.json()["continuation"]["answer"] == "eu"

    _, path = await pause(api.bot)
    assert (await api.bot.post(f"{path}/cancel")).json()["status"] == "cancelled"
    assert refused(await api.ops.post(f"{path}/resume", json={"answer": "eu"})) == (409, "CANCELLED")

    _, path = await pause(api.bot, expires_in="1m")
    clock.advance(minutes=2)
    assert refused(await api.ops.post(f"{path}/resume", json={"answer": "eu"})) == (410, "EXPIRED")


async def test_another_owner_learns_nothing(api):
    _, path = await pause(api.bot)
    for below in ["", "?wait=5", "/events", "/projections/mcp", "/projections/a2a", "/projections/ag-ui"]:
        response = await api.other.get(path + below)
        assert refused(response) == (404, "NOT_FOUND")
        assert "continuation" not in response.json()
    assert (await api.other.get(ALL)).json() == {"items": []}


async def test_the_idempotency_header_and_field_are_one_key(api):
    async def send(header, **body):
        headers = {"idempotency-key": header.encode()} if header else {}
        return await api.bot.post(ALL, json={"message": "Go?"} | body, headers=headers)

    first = await send("clé")
    assert first.status_code == 201
    for again in [
        await send('"clé"'),
        await send(None, idempotency_key="clé"),
        await send("clé", idempotency_key="clé"),
    ]:
        assert (again.status_code, again.json()["id"], again.json()["first"]) == (
            200,
            first.json()["id"],
            False,
        )
    assert refused(await send("clé", message="Other?")) == (409, "IDEMPOTENCY_CONFLICT")
    assert refused(await send("one", idempotency_key="two")) == (400, "INVALID_REQUEST")
    assert len((await api.bot.get(ALL)).json()["items"]) == 1


async def test_pages_hold_each_continuation_once(api):
    made = [(await pause(api.bot, thread="t", note="n" * 600))[0]["id"] for _ in range(5)]
    await pause(api.bot)
    seen, query = [], {"thread": "t", "limit": 2}
    while True:
        page = (await api.bot.get(ALL, params=query)).json()
        seen += page["items"]
        if "cursor" not in page:
            break
        query["cursor"] = page["cursor"]
    assert [item["id"] for item in seen] == made[::-1]
    assert seen[0]["truncated"] == ["note"]
    assert (await api.bot.get(f"{ALL}?thread=t&full=true")).json()["items"][0]["note"] == "n" * 600


async def test_bad_bodies_are_refused_and_create_nothing(api):
    bad = [
        b"{",
        b"[]",
        b"null",
        b"\xff",
        b'{"message":NaN}',
        b'{"message":"\\ud800"}',
        b'{"mesage":"x"}',
        b"",
    ]
    for body in [*bad, b'{"message":"x","metadata":{"n":%s}}' % (b"9" * 5000)]:
        assert refused(await api.bot.post(ALL, content=body, headers=JSON)) == (400, "INVALID_REQUEST"), body
    for body in [b"[" * 100_000, b'{"message":"%s"}' % (b"x" * 70_000)]:
        assert refused(await api.bot.post(ALL, content=body, headers=JSON)) == (413, "TOO_LARGE")
    for headers in [{}, {"content-type": "text/plain"}]:
        response = await api.bot.post(ALL, content=b'{"message":"x"}', headers=headers)
        assert refused(response) == (415, "INVALID_REQUEST")
    assert (await api.bot.get(ALL)).json() == {"items": []}


async def test_a_body_past_the_limit_is_refused_with_or_without_its_length(store):
    async def chunks():
        for _ in range(4):
            yield b" " * 1000

    async with rest(store, max_request_bytes=2000) as api:
        for content in [b" " * 4000, chunks()]:
            assert refused(await api.bot.post(ALL, content=content, headers=JSON)) == (413, "TOO_LARGE")


async def test_bad_queries_paths_and_methods_are_refused(api):
    view, path = await pause(api.bot)
    queries = ["cursor=x", "limit=0", "limit=501", "status=odd", "prefix=A", "limit=1&limit=2", "thread=%00"]
    for url in [*(f"{ALL}?{query}" for query in queries), f"{path}?wait=-1", f"{path}?wait=nan"]:
        assert refused(await api.bot.get(url)) == (400, "INVALID_REQUEST"), url
    assert refused(await api.bot.post(f"{path}/cancel?if_version=9")) == (400, "INVALID_REQUEST")
    assert refused(await api.bot.post(f"{ALL}/x/cancel", json={"id": view["id"]})) == (400, "INVALID_REQUEST")
    assert refused(await api.bot.get(f"{path}/projections/smtp")) == (404, "NOT_FOUND")
    assert refused(await api.bot.get(f"{path}/cancel"))[0] == 405
    assert set((await api.bot.put(ALL)).headers["allow"].split(", ")) == {"GET", "HEAD", "POST"}
    assert (await api.bot.get(path)).json()["status"] == "pending"


async def test_projections_take_their_binding_from_the_query(api):
    view, path = await pause(api.bot, thread="job", choices=["eu", "us"])

    async def payload(query):
        response = await api.bot.get(f"{path}/projections/{query}")
        assert set(response.json()) == {"mapping_version", "payload", "losses"}
        assert view["token"] not in response.text
        return response.json()["payload"]

    for query, names, expected in [
        ("a2a", ("id", "contextId"), [view["id"], "job"]),
        ("a2a?task_id=t&context_id=c", ("id", "contextId"), ["t", "c"]),
        ("ag-ui", ("threadId",), ["job"]),
        ("ag-ui?thread_id=t&run_id=r", ("threadId", "runId"), ["t", "r"]),
    ]:
        found = await payload(query)
        assert [found[name] for name in names] == expected
    assert "my-task" in str(await payload("mcp?revision=2025-11-25&task_id=my-task"))
    for query in ["mcp?revision=1999", "a2a?task_id=", "ag-ui?task_id=t"]:
        assert refused(await api.bot.get(f"{path}/projections/{query}"))[0] == 400


async def test_projections_keep_to_the_url_policy(store):
    async with rest(store, url_hosts=("login.example",)) as api:
        for url, shown in [("https://login.example/in", True), ("https://other.example/in", False)]:
            _, path = await pause(api.bot, url=url)
            for protocol in ["mcp", "a2a", "ag-ui"]:
                assert (url in (await api.bot.get(f"{path}/projections/{protocol}")).text) == shown, protocol
