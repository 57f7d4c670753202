"""`pausemesh backup`: the copy, the restore, and what each refuses."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
import pytest

from pausemesh.core import Continuations
from pausemesh.core.identity import keys, people, sign_ins
from pausemesh.server import notices
from pausemesh.server.settings import load_settings
from pausemesh.store import open_store
from support.cli import cli, cli_json, cli_process, cli_refusal
from support.receivers import SECRET

posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and links")

WORKER = """
import sys, pausemesh
agent = pausemesh.connect()
person = pausemesh.connect(caller=pausemesh.Caller("ops", "approver"))
while True:
    id = agent.pause("Deploy?", action={"name": "deploy"}).id
    person.resume(id, {"approved": True})
    agent.report(id, claim=agent.claim(id).claim, outcome="done")
    print(id, flush=True)
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a backup #1?.db" if os.name == "posix" else tmp_path / "a backup.db"


@pytest.fixture
def waiting(file):
    """The id of a question that waits in the backup."""
    id = cli_json("pause", "Deploy?", "--action", '{"name": "deploy"}')["id"]
    cli("backup", str(file))
    return id


def restore(file, *more):
    return cli_json("backup", "--restore", str(file), "--yes", *more)


def on_store(where, work):
    async def run():
        async with open_store(where) as store:
            return await work(store)

    return anyio.run(run)


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@contextmanager
def running(code):
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.kills
def test_a_backup_under_load_is_whole(tmp_path):
    with running(WORKER) as one, running(WORKER) as two:
        done, taken = [], {}
        for number in range(3):
            done += [worker.stdout.readline().strip() for worker in (one, two) for _ in range(20)]
            cli("backup", str(tmp_path / f"{number}.db"))
            taken[tmp_path / f"{number}.db"] = list(done)
        assert (one.poll(), two.poll()) == (None, None)
    for backup, acknowledged in taken.items():
        restore(backup, "--store", f"{backup}.restored")  # It replays every log.
        found = sql(f"{backup}.restored", "SELECT id FROM heads WHERE stage = 'done'")
        assert set(acknowledged) <= {id for (id,) in found}


@pytest.mark.slow
def test_a_command_that_ran_since_the_backup_is_asked_about_again(file, tmp_path):
    runs = tmp_path / "runs"
    code = f"open({str(runs)!r}, 'a').write('x')"
    line = ["--json", "run", "Deploy?", "-k", "r1", "--timeout", "1s", "--", sys.executable, "-c", code]

    def attempt():
        return subprocess.run([sys.executable, "-m", "pausemesh.server", *line], capture_output=True)

    attempt()
    cli("approve", "--yes", cli_json("list")["items"][0]["id"])
    cli("backup", str(file))
    cli_process(*line)
    assert restore(file)["ended"] == {"cancelled": 0, "stopped": 1, "lost": 0, "forgotten": 0}
    assert attempt().returncode != 0
    assert runs.read_text(encoding="utf-8") == "x"
    (again,) = cli_json("list", "--status", "pending")["items"]
    assert "It may have run." in again["message"]
    cli("approve", "--yes", again["id"])
    assert [attempt().returncode for _ in range(2)] == [0, 0]
    assert runs.read_text(encoding="utf-8") == "xx"


def test_a_backup_does_not_migrate_an_older_store(file, waiting, where, tmp_path):
    sql(where, "PRAGMA user_version = 1")
    cli("backup", str(older := tmp_path / "older.db"))
    assert [sql(each, "PRAGMA user_version") for each in (where, older)] == [[(1,)], [(1,)]]


def test_the_replaced_store_is_kept_whole(file, waiting):
    later = cli_json("pause", "Later?")["id"]
    replaced = restore(file)["replaced"]
    assert cli_refusal("show", later) == "NOT_FOUND"
    assert cli_json("show", later, "--store", replaced)["status"] == "pending"


@pytest.mark.kills
def test_the_wal_of_a_killed_server_goes_with_the_replaced_store(file, waiting, where):
    with running(WORKER) as worker:
        later = worker.stdout.readline().strip()
    assert Path(f"{where}-wal").stat().st_size
    replaced = restore(file)["replaced"]
    assert [each["id"] for each in cli_json("list", "--status", "all")["items"]] == [waiting]
    assert cli_json("show", later, "--store", replaced)["work"] == "done"


@pytest.mark.kills
def test_a_restore_refuses_while_an_idle_process_has_the_store_open(file, waiting):
    idle = (
        "import pausemesh, time; mesh = pausemesh.connect(); mesh.list(); print(flush=True); time.sleep(99)"
    )
    with running(idle) as process:
        process.stdout.readline()
        assert cli_refusal("backup", "--restore", str(file), "--yes") == "BUSY"
    assert cli_json("show", waiting)["status"] == "pending"


def another_programs(file):
    file.unlink()
    sql(file, "CREATE TABLE notes (text)")


def with_a_page_of_zeros(file):
    with file.open("r+b") as opened:
        opened.seek(2048)
        opened.write(bytes(2048))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda file: file.write_bytes(b""), "is not a backup"),
        (lambda file: file.write_bytes(b'{"format":"pausemesh-export"}\n' * 99), "is not a backup"),
        (another_programs, "is not a backup"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4096]), "is damaged"),
        (with_a_page_of_zeros, "is damaged"),
        (lambda file: sql(file, "UPDATE heads SET state = replace(state, 'Deploy', 'Delete')"), "is damaged"),
        (lambda file: sql(file, "UPDATE heads SET state = '{'"), "is damaged"),
        (lambda file: sql(file, "UPDATE records SET value = '{'"), "is damaged"),
        (lambda file: sql(file, "DROP TABLE marks"), "is damaged"),
        (lambda file: sql(file, "PRAGMA user_version = 999"), "newer release"),
        (lambda file: sql(file, "UPDATE heads SET state = json_set(state, '$.new', 1)"), "newer release"),
    ],
)
def test_a_bad_backup_is_refused_and_changes_nothing(spoil, said, file, waiting, home):
    spoil(file)
    before = contents(home), contents(file.parent)
    assert said in cli("backup", "--restore", str(file), "--yes", exits=1).output
    assert (contents(home), contents(file.parent)) == before


@pytest.mark.parametrize(("at_terminal", "exits"), [(True, 1), (False, 2)])
def test_a_restore_without_a_yes_changes_nothing(at_terminal, exits, file, waiting, home):
    before = contents(home)
    cli("backup", "--restore", str(file), input="n\n", at_terminal=at_terminal, exits=exits)
    assert contents(home) == before


def test_a_backup_never_writes_over_a_file(file, waiting):
    before = file.read_bytes()
    assert cli_refusal("backup", str(file)) == "INVALID_REQUEST"
    assert file.read_bytes() == before


def test_a_missing_store_is_not_backed_up_as_an_empty_one(file, home):
    assert cli_refusal("backup", str(file)) == "STORE_UNAVAILABLE"
    assert (file.exists(), contents(home)) == (False, {})


def test_another_programs_database_is_not_replaced(file, waiting, tmp_path):
    sql(other := tmp_path / "other.db", "CREATE TABLE notes (text)")
    cli("backup", "--restore", str(file), "--yes", "--store", str(other), exits=1)
    assert sql(other, "SELECT name FROM sqlite_master") == [("notes",)]


@pytest.mark.parametrize(
    ("env", "exits", "said"),
    [
        ({"PAUSEMESH_STORE": "postgresql://bot:hunter2@127.0.0.1/x"}, 1, "pg_dump"),
        ({"PAUSEMESH_STORE": "memory:"}, 1, "ends with its process"),
        ({"PAUSEMESH_URL": "http://127.0.0.1:1", "PAUSEMESH_API_KEY": "pmk_x"}, 2, "where the server runs"),
    ],
)
def test_other_stores_are_told_what_to_do(env, exits, said, file):
    printed = cli("backup", str(file), env=env, exits=exits).output
    assert (said in printed, "hunter2" in printed) == (True, False)


@posix
def test_a_backup_is_one_private_file(file, waiting):
    assert [(path, path.stat().st_mode & 0o777) for path in file.parent.iterdir()] == [(file, 0o600)]


@posix
def test_a_restore_keeps_the_stores_link_and_mode(file, waiting, where, tmp_path):
    real = Path(shutil.move(where, tmp_path / "real.db"))
    real.chmod(0o660)
    Path(where).symlink_to(real)
    restore(file)
    assert (Path(where).is_symlink(), real.stat().st_mode & 0o777) == (True, 0o660)
    assert cli_json("show", waiting)["status"] == "cancelled"


def add_key(name, *flags):
    return cli_json("key", "add", name, "--role", "approver", *flags)["key"]


def working(where, *secrets):
    async def check(store):
        return [bool(await keys.find(store, keys.hash_of(secret))) for secret in secrets]

    return on_store(where, check)


def test_a_revoked_key_stays_revoked(file, where):
    secret = cli_json("key", "add", "bot", "--role", "agent")["key"]
    cli("backup", str(file))
    cli("key", "revoke", "bot")
    assert restore(file)["revocations"]["revoked_keys"] == ["bot"]
    assert working(where, secret) == [False]


def test_a_rotated_key_has_only_its_newer_secret(file, where):
    old, untouched = add_key("ann"), add_key("bob")
    cli("backup", str(file))
    new = add_key("ann")
    assert restore(file)["revocations"]["complete"]
    assert working(where, old, new, untouched) == [False, True, True]


def test_a_revoked_person_stays_revoked(file, where):
    secret = add_key("ann", "--for", "ann@example.com")
    cli("backup", str(file))
    cli("key", "revoke", "ann@example.com")
    restore(file)
    assert (on_store(where, people.revoked), working(where, secret)) == (["ann@example.com"], [False])


def test_no_sign_in_comes_back(file, where):
    secret = add_key("ann")
    cookie = on_store(where, lambda store: sign_ins.with_key(store, secret))
    cli("backup", str(file))
    on_store(where, lambda store: sign_ins.revoke(store, "ann"))
    restore(file)
    assert on_store(where, lambda store: sign_ins.find(store, cookie)) is None


def started_afresh(path):
    path.unlink()
    cli("list")


@pytest.mark.parametrize(
    ("lose", "why"),
    [
        (Path.unlink, "there was no store here"),
        (lambda path: path.write_bytes(b"x" * 9000), "could not be read"),
        (started_afresh, "not the one that this backup was taken from"),
    ],
)
def test_a_restore_says_when_it_cannot_know_the_revocations(lose, why, file, where):
    secret = add_key("ann")
    cli("backup", str(file))
    lose(Path(where))
    assert why in cli("backup", "--restore", str(file), "--yes").stderr
    assert working(where, secret) == [True]


def test_a_restore_leaves_no_notice_to_send(file, where):
    settings = load_settings(webhook_url="http://127.0.0.1:1/", webhook_secret=SECRET)

    async def ask_unsent(store):
        await notices._senders(settings, Continuations(store), False)
        await Continuations(store).pause("Which region?")

    def backlog():
        return on_store(where, lambda store: notices.backlog(settings, Continuations(store)))[0].waiting

    on_store(where, ask_unsent)
    cli("backup", str(file))
    assert backlog() == 1
    restore(file)
    assert backlog() == 0


def test_a_reader_of_events_goes_on_from_its_cursor(file, waiting, where):
    for _ in range(3):
        cli("pause", "Later?")
    cursor = on_store(where, lambda store: store.log.end())
    restore(file)
    entries, _ = on_store(where, lambda store: store.log.feed(cursor, 10))
    assert [(event.id, event.type) for _, event in entries] == [(waiting, "cancelled")]
