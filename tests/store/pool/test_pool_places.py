"""What only a folder or only a bucket does, and the `gc` command on both."""

import os
import socket
import sys

import pytest

from pausemesh.core import Refusal
from support.cli import cli, cli_json
from support.cloud_storage import cloud_storage
from support.pools import WEEK, blob, sha

A, B = map(blob, "ab")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, and fsync on a folder")


async def test_a_pool_that_is_not_used_leaves_no_trace(connect, folder):
    keeper = await connect(folder)
    assert await keeper.pool.collect(WEEK) == (0, 0)
    assert not folder.exists()
    assert await keeper.agent.store.records.scan("pool") == []


@posix
async def test_store_writes_private_durable_files(connect, folder, monkeypatch):
    keeper, synced, fsync = await connect(folder), set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.add(os.fstat(fd).st_ino)))
    await keeper.put(A, B)
    made = [path.stat() for path in (folder, *folder.rglob("*")) if path.name != "partial"]
    assert len(made) == 8
    assert {each.st_ino for each in (*made, folder.parent.stat())} <= synced
    assert {each.st_mode & 0o077 for each in made} == {0}


async def test_a_capture_repairs_a_corrupt_file_of_the_same_size(connect, folder):
    keeper = await connect(folder)
    (folder / (await keeper.put(A)).shelf / "blobs" / sha(A)).write_bytes(B)
    assert await keeper.read(await keeper.put(A)) == [A]


async def test_a_folder_that_cannot_be_written_is_named(connect, folder):
    folder.write_bytes(b"")
    with pytest.raises(Refusal, match=r"STORE_UNAVAILABLE.*snapshots cannot be used"):
        await (await connect(folder)).put(A)


@pytest.mark.parametrize(
    "wrong", ["relative", "ftp://me:hunter2@127.0.0.1/x", "s3://me:hunter2@pool", "s3://"]
)
async def test_a_wrong_address_is_refused_without_its_password(connect, wrong):
    with pytest.raises(Refusal, match="INVALID_REQUEST") as caught:
        await (await connect(wrong)).put(A)
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("unset", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
async def test_without_credentials_no_client_is_made(connect, bucket, monkeypatch, unset):
    monkeypatch.delenv(unset)
    monkeypatch.setattr("obstore.store.S3Store", None)
    with pytest.raises(Refusal, match=unset):
        await (await connect(bucket)).put(A)


async def test_a_missing_extra_is_named(connect, bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(Refusal, match=r"pausemesh\[s3\]"):
        await (await connect(bucket)).put(A)


async def test_wrong_credentials_are_reported_without_the_secret(connect, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(Refusal, match="refused these credentials") as caught:
        await (await connect(bucket)).put(A)
    assert "hunter2" not in caught.value.message


async def test_a_bucket_that_is_unavailable_makes_no_pause(connect, bucket, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        keeper = await connect(bucket)
        with pytest.raises(Refusal, match=r"STORE_UNAVAILABLE.*cannot be reached"):
            await keeper.pending(A)
    assert (await keeper.agent.feed(None))[0] == []


async def test_the_gc_command_cleans_the_pool(keeper, address, clock, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_SNAPSHOTS", str(address))
    clock.advance(days=-8)
    await keeper.finished(A)
    size, waiting = await keeper.size(), await keeper.pending(B)
    assert cli_json("gc", env={"PAUSEMESH_SNAPSHOT_RETENTION": "9d"})["removed"]["snapshots"] == 0
    foreseen = cli_json("gc", "--dry-run")["removed"]
    assert foreseen == {"snapshots": 1, "pool_bytes": size, "continuations": 0}
    assert f"Removed 1 snapshot, and {size:,} bytes from the pool.\n" in cli("gc").stdout
    assert await keeper.read(waiting) == [B]


async def test_gc_works_on_google_cloud_storage(connect, clock, monkeypatch):
    with cloud_storage() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        keeper = await connect("s3://pool/team")
        waiting = await keeper.pending(B)
        kept = set(server.objects)
        await keeper.finished(*(blob(letter) for letter in "cdefghijklmnop"))
        clock.advance(days=8)
        assert (await keeper.pool.collect(WEEK)).snapshots == 1
        assert set(server.objects) == kept
        assert await keeper.read(waiting) == [B]
        keeper.objects.delete(["absent"])
