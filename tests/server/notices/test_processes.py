import socket

import pytest

from support.cli import cli, cli_json, cli_process
from support.http import serve_process
from support.receivers import SECRET, free_port, http_receiver, mail_address, until

pytestmark = pytest.mark.kills


def hook(url):
    return {"PAUSEMESH_WEBHOOK_URL": url, "PAUSEMESH_WEBHOOK_SECRET": SECRET}


async def test_delivery_id_survives_a_restart(home, agent):
    port = free_port()
    env = hook(f"http://127.0.0.1:{port}/private-path")
    with serve_process(home, env=env) as first:
        paused = await agent.pause("Region?")
        await until(lambda: f"{paused.id}_1" in first.logs())
        assert "private-path" not in first.logs()
    with serve_process(home, env=env), http_receiver(port) as receiver:
        await until(lambda: receiver.posts)
    (post,) = receiver.posts
    assert (post.id, post.verified()["data"]["id"]) == (f"{paused.id}_1", paused.id)


async def test_a_sender_that_is_killed_half_way_is_replaced(home, agent, receiver):
    receiver.reply = lambda post: 200 if receiver.posts else None
    with serve_process(home, env=hook(receiver.url)) as first:
        paused = await agent.pause("Region?")
        await until(lambda: receiver.posts)
        first.process.kill()
    with serve_process(home, env=hook(receiver.url)):
        await until(lambda: len(receiver.posts) == 2)
    assert [post.id for post in receiver.posts] == [f"{paused.id}_1"] * 2


def test_the_first_command_to_use_a_destination_sends_its_own_pause(receiver, mailbox):
    cli("pause", "Earlier?")
    paused = cli_json("pause", "Region?", env=hook(receiver.url) | {"PAUSEMESH_NOTIFY": mailbox.address})
    assert [post.id for post in receiver.posts] == [f"{paused['id']}_1"]
    (mail,) = mailbox.mails
    assert f"pausemesh show {paused['id']}" in mail.get_content()


async def test_a_command_that_only_reads_leaves_the_backlog_alone(receiver, agent):
    cli("list", env=hook(receiver.url))
    paused = await agent.pause("Region?")
    cli("show", paused.id, env=hook(receiver.url))
    assert receiver.posts == []
    cli("cancel", paused.id, env=hook(receiver.url))
    assert [post.id for post in receiver.posts] == [f"{paused.id}_1", f"{paused.id}_2"]


def test_hanging_mail_server_does_not_block_exit():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = mail_address(silent.getsockname()[1]) + "&cto=600&rto=600"
        done = cli_process("pause", "Region?", env={"PAUSEMESH_NOTIFY": address})
    assert (b"Region?" in done.stdout, done.stderr) == (True, b"")
