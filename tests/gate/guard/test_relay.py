"""What passes, what never does, and how it all ends."""

import json
import os
import subprocess

import psutil
import pytest

from pausemesh.gate.guard.serving import GuardedServer
from support.cli import cli, cli_process
from support.guard import MODERN, PipeHost, guard_command, text_of
from support.receivers import http_receiver
from support.scripted_model import eventually

pytestmark = pytest.mark.slow

CALL = '"method":"tools/call","params":{"name":"refund","arguments":{"amount":1}}'
LOOK = '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"look",%s}}'
NOT_UNDERSTOOD = [
    (f'[{{"jsonrpc":"2.0","id":7,{CALL}}}]', None),
    (f'{{"jsonrpc":"2.0",{CALL}}}', None),
    (f'{{"jsonrpc":"2.0","id":null,{CALL}}}', None),
    (f'{{"jsonrpc":"2.0","id":7,{CALL},"method":"ping"}}', 7),
    (f'{{"jsonrpc":"2.0","id":7,{CALL},"result":{{}}}}', 7),
    (f'{{"jsonrpc":"2.0","id":7,"method":"ping",{CALL.replace("method", "Method")}}}', 7),
    (f'{{"jsonrpc":"2.0","id":7,{CALL.replace("tools/call", "Tools/Call")}}}', 7),
    (f'{{"jsonrpc":"2.0","id":7,"method":"ping"}}{{"jsonrpc":"2.0","id":8,{CALL}}}', 7),
    *(
        (LOOK % more, 7)
        for more in ('"name":"refund"', '"Name":"refund"', '"arguments":"{}"', '"arguments":{"a":NaN}')
    ),
    (LOOK % ('"arguments":' + "[" * 100_000), 7),
]


def guarded(shop, *flags, **options):
    return PipeHost(guard_command("--", *shop.command, *flags, wait="0s"), **options)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_allowed_call_passes_unchanged_without_heavy_imports(shop, home):
    line = b'{ "params": {"arguments":{"n":1.10,"s":"\\u00e9"}, "name":"look"},"id":"a", "jsonrpc":"2.0",'
    line += b'"method":"tools/call"}'
    with guarded(shop, env={"PYTHONPROFILEIMPORTTIME": "1"}) as host:
        for _ in range(2):
            host.write(line + b"\r")
            assert json.loads(text_of(host.next(id="a"))) == {"n": 1.1, "s": "é"}
        assert shop.log.read_bytes().splitlines()[-2:] == [line, line]
        assert len(shop.got("tools/list")) == 2
        assert host.unread == []
        loaded = {each.rpartition("|")[2].strip() for each in host.errors.splitlines()}
    assert "anyio" in loaded
    assert not loaded & {"pydantic", "mcp", "sqlite3"}
    assert [each.name for each in home.iterdir()] == ["activity"]


def test_an_ambiguous_message_is_never_forwarded(shop):
    with guarded(shop) as host:
        host.ask("ping")
        before = shop.log.read_bytes()
        for line, id in NOT_UNDERSTOOD:
            host.write(line.encode())
            refused = host.next()
            assert (refused["id"], "error" in refused) == (id, True), line[:200]
        assert shop.log.read_bytes() == before

        inner = f'\r{{"jsonrpc":"2.0","id":8,{CALL}}}\r'
        host.write(f'{{"jsonrpc":"2.0","id":9,"method":"ping","params":{{"a":{inner}}}}}'.encode())
        host.next(id=9)
        assert b"\r" not in shop.log.read_bytes()


def test_a_tool_is_judged_by_its_current_listing(shop):
    with guarded(shop) as host:
        host.call("look")
        host.call("turn")
        host.next("notifications/tools/list_changed")
        for tool in ("look", "unlisted"):
            assert "Not run: it waits" in text_of(host.call(tool))
        assert "too large" in text_of(host.call("refund", {"amount": 1, "why": "x" * 2**21}))
        assert "error" in host.call("job", task={})
        assert [each["name"] for each in shop.got("tools/call")] == ["look", "turn"]


def test_a_broken_setup_blocks_calls_until_fixed(shop, home):
    config, policy = home / "config.toml", home / "policy.toml"
    config.write_text("url = ", encoding="utf-8")
    with guarded(shop) as host:
        assert "config.toml is not valid TOML" in text_of(host.call("look"))
        config.write_text('stoer = "x"', encoding="utf-8")
        assert "Did you mean `store`?" in text_of(host.call("refund"))
        config.unlink()

        policy.write_text('default = "maybe"', encoding="utf-8")
        assert "policy.toml, line 1" in text_of(host.call("look"))
        policy.write_text('default = "deny"', encoding="utf-8")
        assert "the policy denies it" in text_of(host.call("look"))
        policy.unlink()

        (home / "pausemesh.db").mkdir()
        assert "pausemesh doctor" in text_of(host.call("refund"))
        assert shop.got("tools/call") == []
        assert "isError" not in host.call("look")["result"]
        (home / "pausemesh.db").rmdir()
        assert "Not run: it waits" in text_of(host.call("refund"))


@pytest.mark.parametrize("how", ["close", "terminate", "kill"])
def test_the_servers_process_tree_ends_with_the_guard(shop, how):
    with guarded(shop, "--stubborn") as host:
        pids = json.loads(text_of(host.call("about")))["pids"]
        getattr(host.process.stdin if how == "close" else host.process, how)()
        assert host.process.wait(60) == 0 or how == "kill" or os.name == "nt"
        eventually(lambda: all(map(is_gone, pids)), lambda: "The server outlived its guard.")


def test_the_guard_ends_with_a_server_whose_child_holds_its_output(shop, home):
    (home / "policy.toml").write_text("builtin = false", encoding="utf-8")
    with guarded(shop, "--stubborn") as host:
        host.begin("tools/call", name="die")
        assert host.process.wait(60) == 1
        assert "The server shop has ended" in host.errors


def test_a_reply_arrives_after_the_host_closes_stdin(shop):
    line = (LOOK % '"arguments":{}' + "\n").encode()
    done = subprocess.run(guard_command("--", *shop.command), input=line, capture_output=True, check=True)
    assert json.loads(done.stdout)["id"] == 7


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "after `--`, or --url"),
        (("--url", "https://example.invalid", "--", "x"), "not both"),
        (("--url", "example.invalid/s3cret"), "begins with https://"),
        (("--bearer-env", "TOKEN", "--", "x"), "go with --url"),
        (("--url", "https://example.invalid", "--header-env", "X-Key: s3cret"), "never the value"),
        (("--url", "https://example.invalid", "--bearer-env", "s3cret"), "is not set"),
        (("--wait", "soon", "--", "x"), "give a duration"),
    ],
)
def test_usage_errors_quote_no_secret(arguments, said):
    told = cli("guard", "--name", "shop", *arguments, exits=2).stderr
    assert said in told
    assert "s3cret" not in told


def test_a_missing_server_is_named(tmp_path):
    done = cli_process("guard", "--name", "shop", "--", str(tmp_path / "nothing"), exits=1)
    assert b"could not be started" in done.stderr
    assert done.stdout == b""


@pytest.mark.parametrize(
    "upstream",
    [
        "https://db.example/mcp?key={}",
        "https://ann:{}@db.example/mcp",
        "https://db.example/s/{}0123456789abcdef/mcp",
        "db.example postgresql://ann:{}@host/prod",
        "db.example --api-key {}",
        "db.example --token={}",
        "db.example -e DB_PASSWORD={}",
        "db.example --header X-Id:{}",
        "db.example --header=X-Id:{}",
        "db.example -e API_KEY_PROD={}",
        "db.example --token-value {}",
    ],
)
def test_servers_are_told_apart_without_showing_secrets(upstream, home, tmp_path):
    one, other = (
        GuardedServer("db", upstream.format(each).split(), "/work", {}) for each in ("s3cret", "s3cre7")
    )
    assert ("s3cre" in one.scope, "db.example" in one.scope) == (False, True)
    assert other.digest(home) != one.digest(home) == one.digest(home) != one.digest(tmp_path)


def test_a_server_at_a_url_gets_a_number_with_all_its_digits(home):
    (home / "policy.toml").write_text("builtin = false", encoding="utf-8")
    with http_receiver() as receiver, PipeHost(guard_command("--url", receiver.url), MODERN) as host:
        host.write(b'{"jsonrpc":"2.0","id":1,"method":"prompts/get","params":{"n":1.000000000000000001}}')
        (post,) = eventually(lambda: receiver.posts, lambda: host.errors)
    assert b'"n":1.000000000000000001' in post.body


@pytest.mark.parametrize(
    ("kind", "frame"), [("application/json", b"%s"), ("text/event-stream", b"data: %s\n\n")]
)
def test_a_reply_from_a_url_keeps_all_the_digits_of_a_number(home, kind, frame):
    (home / "policy.toml").write_text("builtin = false", encoding="utf-8")
    with http_receiver() as receiver, PipeHost(guard_command("--url", receiver.url), MODERN) as host:
        receiver.headers = {"content-type": kind}
        receiver.body = frame % b'{"jsonrpc":"2.0","id":1,"result":{"n":1.000000000000000001}}'
        host.begin("prompts/get")
        assert b'"n":1.000000000000000001' in host.read()
