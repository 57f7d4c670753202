"""Calls that need a person."""

import json

import pytest

import pausemesh
from pausemesh.core import Refusal
from support.cli import cli_json
from support.guard import MODERN, REVISIONS, PipeHost, guard_command, text_of
from support.http import serve_process
from support.scripted_model import eventually

pytestmark = pytest.mark.slow

YES = {"approved": True}
FORMS, LINKS = {"elicitation": {}}, {"elicitation": {"form": {}, "url": {}}}


def guarded(shop, *args, wait="60s", **options):
    return PipeHost(guard_command("--", *shop.command, wait=wait), *args, **options)


def decided(decision, **more):
    return {"action": "accept", "content": {"decision": decision, **more}}


def ends_as(ops, id, work):
    eventually(lambda: ops.get(id).work == work, lambda: ops.get(id).work)


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_call_runs_only_as_approved(shop, ops, revision):
    with guarded(shop, revision) as host:
        call, id = host.start("refund", {"amount": 40})
        view = ops.get(id)
        assert view.action == {"name": "shop/refund", "arguments": {"amount": 40}}
        assert view.scope.startswith("shop: ")
        assert text_of(host.call("look", {"n": 1})) == '{"n": 1}'
        with pytest.raises(Refusal, match="INVALID_ANSWER"):
            ops.resume(id, YES | {"arguments": {"amount": "all"}})
        assert shop.ran("refund") == []

        ops.resume(id, YES | {"arguments": {"amount": 4}})
        assert 'edited the arguments to: {"amount": 4}' in text_of(host.next(id=call))
        assert ops.get(id).work == "done"
        *_, theirs = [each["params"] for each in host.unread if each["method"] == "notifications/progress"]
        assert theirs["progress"] == theirs["total"] - 1 > 0

        call, again = host.start("refund", {"amount": 40})
        assert "this last ran at" in ops.get(again).message
        ops.resume(again, {"approved": False, "comment": "Paid already."})
        for refused in (host.next(id=call), host.call("refund", {"amount": 40})):
            assert "Paid already." in text_of(refused)
            assert refused["result"].keys() == {"content", "isError"} | (
                {"resultType"} if revision == MODERN else set()
            )
        assert shop.ran("refund") == [{"amount": 4}]


def test_an_approval_waits_for_the_next_live_call(shop, ops):
    with guarded(shop, wait="0s") as host:
        told = text_of(host.call("odd"))
        (view,) = ops.list().items
        assert "Not run: it waits" in told
        assert f"pausemesh inbox {view.id}" in told
    with guarded(shop) as host:
        call, id = host.start("odd")
        host.send(method="notifications/cancelled", params={"requestId": call})
        host.ask("ping")
        ops.resume(id, YES)
        host.call("look")
        assert (id, ops.get(id).work, shop.ran("odd")) == (view.id, "unclaimed", [])
        assert shop.got("notifications/cancelled") == []

        assert "isError" not in host.call("odd")["result"]
        assert shop.ran("odd") == [{}]
        assert call not in [each.get("id") for each in host.unread]


def test_a_call_is_done_only_if_the_server_says_so(shop, ops):
    def approved(tool, **more):
        call, id = host.start(tool, **more)
        ops.resume(id, YES)
        return call, id

    with guarded(shop) as host:
        call, id = approved("fail")
        assert host.next(id=call)["result"]["isError"]
        assert ops.get(id).work == "failed"

        call, id = approved("hang")
        eventually(lambda: shop.ran("hang"), str)
        host.send(method="notifications/cancelled", params={"requestId": call})
        ends_as(ops, id, "stopped")

        call, id = approved("hang")
        eventually(lambda: len(shop.ran("hang")) == 2, str)
        ops.stop(id)
        assert "A person stopped it" in text_of(host.next(id=call))
        assert ops.get(id).work == "stopped"

        call, id = approved("job", task={})
        assert host.next(id=call)["result"]["task"]["taskId"] == "t1"
        eventually(lambda: shop.got("tasks/get"), str)
        assert (ops.get(id).work, len(shop.got("notifications/cancelled"))) == ("held", 2)
        shop.log.with_suffix(".end").touch()
        ends_as(ops, id, "done")

        _, waiting = host.start("refund", {"amount": 1})
        call, id = approved("die")
        assert "may have run" in host.next(id=call)["error"]["message"]
        assert host.process.wait(60) == 1
        assert (ops.get(id).work, ops.get(waiting).status) == ("failed", "pending")


def test_an_edit_is_judged_again(shop, ops, home):
    rule = '[[rule]]\nname = "{}"\nread_only = false\n{}\n'.format
    over = "when = {{ properties = {{ amount = {{ minimum = {} }} }} }}\n".format
    (home / "policy.toml").write_text(
        rule("any", 'decision = "ask"')
        + rule("large", over(100) + 'decision = "ask"\napprovals = 2')
        + rule("huge", over(1000) + 'decision = "deny"'),
        encoding="utf-8",
    )
    with guarded(shop) as host:
        for amount, why in ((1000, 'Rule "huge"'), (100, '"large" demands other approvals')):
            call, id = host.start("refund", {"amount": 1})
            ops.resume(id, YES | {"arguments": {"amount": amount}})
            assert why in text_of(host.next(id=call))
            assert "not_run" in ops.get(id).result
        assert ops.get(host.start("refund", {"amount": 100})[1]).approvals == 2
        assert shop.ran("refund") == []


def test_the_hosts_form_decides_unless_answered_elsewhere(shop, ops):
    with guarded(shop, "2025-06-18", FORMS) as host:
        call, id = host.start("refund", {"amount": 40})
        form = host.next("elicitation/create")
        assert 'shop/refund {"amount": 40}' in form["params"]["message"]
        host.send(id=form["id"], result={"action": "decline"})
        assert "Not run: it waits" in text_of(host.next(id=call))

        call, _ = host.start("refund", {"amount": 40})
        host.send(id=host.next("elicitation/create")["id"], result=decided("approve"))
        assert text_of(host.next(id=call)) == '{"amount": 40}'
        assert ops.get(id).answered_by == {"name": "local", "via": "mcp-form", "client": "test"}

        call, id = host.start("refund", {"amount": 41})
        form = host.next("elicitation/create")
        ops.resume(id, {"approved": False})
        assert host.next("notifications/cancelled")["params"]["requestId"] == form["id"]
        host.send(id=form["id"], result=decided("approve"))
        assert "denied" in text_of(host.next(id=call))
        host.ask("ping")
        assert shop.ran("refund") == [{"amount": 40}]
        assert b"decision" not in shop.log.read_bytes()


def test_a_long_action_is_asked_by_link(shop, ops):
    with guarded(shop, "2025-11-25", LINKS, name="claude-code") as host:
        call, id = host.start("refund", {"amount": 1, "why": "long " * 400})
        link = host.next("elicitation/create")
        assert link["params"]["url"].endswith(f"/inbox/{id}")
        host.send(id=link["id"], result=decided("approve"))
        host.ask("ping")
        assert ops.get(id).status == "pending"
        ops.resume(id, YES)
        assert "isError" not in host.next(id=call)["result"]
        done = host.next("notifications/elicitation/complete")["params"]
        assert done["elicitationId"] == link["params"]["elicitationId"]


def test_one_approval_covers_the_rounds_of_one_call(shop, ops):
    def repeat(asked, answer, arguments=None):
        (name,) = asked["inputRequests"]
        more = {"requestState": asked["requestState"], "inputResponses": {name: answer}}
        return host.call("confirm", arguments, **more)["result"]

    with guarded(shop, MODERN, FORMS) as host:
        ours = host.call("confirm")["result"]
        (view,) = ops.list().items
        assert "shop/confirm" in json.dumps(repeat(ours, decided("approve"), {"other": 1}))
        assert shop.ran("confirm") == []

        theirs = repeat(ours, decided("approve"))
        assert theirs["inputRequests"]["sure"]["params"]["message"] == "Sure?"
        assert ops.get(view.id).work == "held"
        assert "content" in repeat(theirs, {"action": "accept"})
        assert ops.get(view.id).work == "done"
        first, second = shop.got("tools/call")
        assert first.keys() == {"name", "arguments", "_meta"}
        assert (second["requestState"], second["inputResponses"]) == (
            "theirs",
            {"sure": {"action": "accept"}},
        )

        for replayed in (theirs, ours):
            assert "shop/confirm" in json.dumps(repeat(replayed, decided("approve"))["inputRequests"])
        assert len(shop.ran("confirm")) == 2

        ours = host.call("confirm")["result"]
        assert "Not run: it waits" in json.dumps(repeat(ours, {"action": "decline"}))
        left = repeat(host.call("confirm")["result"], decided("approve"))
        assert "sure" in left["inputRequests"]
        assert "was stopped" in json.dumps(host.call("confirm")["result"]["inputRequests"])


def test_the_guard_works_through_a_team_server(shop, home, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("server")
    (theirs / "policy.toml").write_text(
        '[[rule]]\nname = "no-looking"\ndecision = "deny"\ntool = "shop/look"\n', encoding="utf-8"
    )
    with serve_process(theirs) as server:
        key = server.key("desk", "agent")
        env = {"PAUSEMESH_URL": server.url, "PAUSEMESH_API_KEY": key, "COPY": key}
        with (
            guarded(shop, "2025-11-25", LINKS, env=env) as host,
            pausemesh.connect(url=server.url, api_key=server.key("ann", "approver")) as ann,
        ):
            assert "no-looking" in text_of(host.call("look"))
            assert key not in text_of(host.call("about"))
            call, id = host.start("refund", {"amount": 40})
            assert host.next("elicitation/create")["params"]["url"] == f"{server.url}/inbox/{id}"
            ann.resume(id, YES)
            assert text_of(host.next(id=call)) == '{"amount": 40}'
            assert ann.get(id).work == "done"
    assert not list(home.glob("*.db*"))


EXACT = b'{"amount":1.000000000000000001,"rate":1.10,"big":1e999,"note":"%s"}'


def send_exact(host, arguments):
    meta = b'"_meta":{"progressToken":"p"}'
    host.write(
        b'{"jsonrpc":"2.0","id":"n","method":"tools/call","params":{"name":"refund",%s,"arguments":%s}}'
        % (meta, arguments)
    )
    return host.next("notifications/progress")["params"]["message"][-20:]


@pytest.mark.parametrize("note", [b"asked", b"edited"])
def test_an_approved_number_keeps_all_its_digits(shop, ops, note):
    with guarded(shop) as host:
        view = ops.get(send_exact(host, EXACT % b"asked"))
        shown = view.action["arguments"]
        assert shown == {"amount": "1.000000000000000001", "rate": 1.1, "big": "1e999", "note": "asked"}
        with pytest.raises(Refusal, match="INVALID_ANSWER"):
            ops.resume(view.id, YES | {"arguments": shown | {"amount": "2.000000000000000001"}})
        ops.resume(view.id, YES | {"arguments": shown | {"note": note.decode()}})
        assert ("edited the arguments" in text_of(host.next(id="n"))) == (note == b"edited")
    assert EXACT % note in shop.log.read_bytes()


def test_a_comment_is_added_to_a_tasks_result(shop, ops):
    with guarded(shop) as host:
        call, id = host.start("job", task={})
        ops.resume(id, YES | {"comment": "Slowly."})
        host.next(id=call)
        assert "Slowly." in text_of(host.ask("tasks/result", taskId="t1"))


def test_a_tightened_policy_asks_again(shop, ops, home):
    with guarded(shop) as host:
        _, id = host.start("refund", {"amount": 1})
        rule = '[[rule]]\ndecision = "ask"\ntool = "shop/refund"\napprovals = 2'
        (home / "policy.toml").write_text(rule, encoding="utf-8")
        ops.resume(id, YES)
        (again,) = eventually(lambda: ops.list(status="pending").items, lambda: host.errors)
        assert (again.approvals, ops.get(id).work, shop.ran("refund")) == (2, "stopped", [])


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_remembered_tool_passes_until_its_arguments_trigger_a_further_rule(shop, ops, home, revision):
    rule = '[[rule]]\nname = "large"\ndecision = "ask"\nwhen.properties.amount.minimum = 100'
    (home / "policy.toml").write_text(rule, encoding="utf-8")
    with guarded(shop, revision) as host:
        call, id = host.start("refund", {"amount": 40})
        ops.resume(id, YES, remember="1h")
        host.next(id=call)
        for amount in (40, 7):
            host.call("refund", {"amount": amount})
        host.start("refund", {"amount": 900})
    assert shop.ran("refund") == [{"amount": 40}, {"amount": 40}, {"amount": 7}]
    logged = [(each["decision"], each["pause"] == id) for each in cli_json("log")["items"]]
    assert logged == [("ask", False), ("allow", True), ("allow", True), ("ask", True)]
