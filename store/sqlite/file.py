"""Opens a SQLite file: checks that it is ours, migrates it, and says what went wrong in users' words."""

import os
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from ...core import Refusal
from ...core.errors import Unwritable
from ..sql import migrations

T = TypeVar("T")

APPLICATION_ID = 0x504D5348  # "PMSH"
BUSY_SECONDS = 10.0
WAL_BYTES = 8 * 1024 * 1024
MIGRATIONS = Path(__file__).with_name("migrations")
_DAMAGED = "is damaged. Stop what uses it, then restore a backup, or move it and its -wal file aside"
_NOT_A_STORE = "is not a PauseMesh store, and was left as it is. Name another file"
_IDENTITY = """
SELECT (SELECT application_id FROM pragma_application_id), (SELECT user_version FROM pragma_user_version),
    EXISTS (SELECT 1 FROM sqlite_master)
"""


def create(path: Path) -> None:
    """Make the file private from its first moment. SQLite gives its side files the same mode."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Never a second descriptor for a file that exists: closing it would drop this process's locks.
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        if not path.exists():
            raise Refusal(
                "STORE_UNAVAILABLE", f"Cannot create {path}: {error.strerror}. Choose another place."
            ) from None


def screen(path: Path) -> None:
    """Refuse the files that a connection able to write would change before `prepare` could refuse them."""
    # Whatever else is wrong, `prepare` meets it too, and names it.
    with suppress(OSError, sqlite3.Error):
        if path.stat().st_size == 1:  # SQLite takes this for an empty database.
            raise Refusal("STORE_UNAVAILABLE", f"{path} {_NOT_A_STORE}.")
        # The last connection to close moves what a crash left in the WAL into the file, unless it only reads.
        if Path(f"{path.resolve()}-wal").stat().st_size:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as connection:
                version(connection.cursor(), path, len(migrations(MIGRATIONS)))


def prepare(cursor: sqlite3.Cursor, path: Path) -> None:
    """Nothing is written before the file is known to be ours, or empty."""
    steps = migrations(MIGRATIONS)
    found = when_free(lambda: version(cursor, path, len(steps)))
    # A commit syncs about ten pages, each whole, so small ones are quicker. Only a new file takes this.
    cursor.execute("PRAGMA page_size = 2048")
    if when_free(lambda: cursor.execute("PRAGMA journal_mode = WAL").fetchone()[0]) != "wal":
        raise Refusal("STORE_UNAVAILABLE", f"{path} cannot use WAL mode. Put it on a local disk.")
    cursor.execute("PRAGMA synchronous = FULL")
    # On macOS a plain fsync leaves the data in the drive's cache.
    cursor.execute("PRAGMA fullfsync = ON")
    cursor.execute("PRAGMA temp_store = MEMORY")
    # `OpenFile` checkpoints instead. The WAL is cut back when it restarts, so its size says when one is due.
    cursor.execute("PRAGMA wal_autocheckpoint = 0")
    cursor.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
    if found < len(steps):

        def migrate() -> None:
            for step in steps[version(cursor, path, len(steps)) :]:
                for statement in _split(step.script):
                    cursor.execute(statement)
            cursor.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            cursor.execute(f"PRAGMA user_version = {len(steps)}")

        transact(cursor, migrate)


def version(cursor: sqlite3.Cursor, path: Path, latest: int) -> int:
    application, found, has_tables = cursor.execute(_IDENTITY).fetchall()[0]
    if application != APPLICATION_ID and (application or found or has_tables):
        raise Refusal(
            "STORE_UNAVAILABLE",
            f"{path} is another program's database, and was left as it is. Name another file.",
        )
    if found > latest:
        raise Refusal(
            "UNSUPPORTED_VERSION",
            f"{path} is from a newer release (format {found}; this one reads up to {latest}), "
            "and was left as it is. Upgrade PauseMesh.",
        )
    return found


def transact(cursor: sqlite3.Cursor, work: Callable[[], T]) -> T:
    when_free(cursor.execute, "BEGIN IMMEDIATE")
    try:
        result = work()
        cursor.execute("COMMIT")
    except BaseException:
        if cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")
        raise
    return result


def when_free(attempt: Callable[..., T], *arguments: Any) -> T:
    """Retry at short, even intervals.

    SQLite's own back-off grows, which starves whoever has waited longest, and the switch to WAL ignores it.
    """
    began = time.monotonic()
    while True:
        try:
            return attempt(*arguments)
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - began
            if _code(error) != sqlite3.SQLITE_BUSY or waited > BUSY_SECONDS:
                raise
        time.sleep(random.uniform(0.0002, 0.001) if waited < 1 else 0.01)


def _split(script: str) -> Iterator[str]:
    """`executescript` would commit the transaction that a migration must stay inside."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def refusal(error: sqlite3.Error, path: Path) -> Refusal:
    match _code(error):
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return Refusal("BUSY", f"Another program keeps {path} locked. Nothing was changed. Try again.")
        case sqlite3.SQLITE_FULL:
            advice = "is on a full disk. Nothing was changed. Free some space and try again"
        case sqlite3.SQLITE_NOTADB:
            advice = _NOT_A_STORE
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
            advice = _DAMAGED
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            advice = (
                "cannot be opened for writing. Check that it is a file, and its and its folder's permissions"
            )
        case sqlite3.SQLITE_IOERR:
            advice = (
                "could not be read or written. Check its disk for space and faults, then retry with the key"
            )
        case 0 if isinstance(error, sqlite3.OperationalError):  # Python's own: text that is not UTF-8.
            advice = _DAMAGED
        case _:
            advice = f"cannot be used ({getattr(error, 'sqlite_errorname', 'it is closed')}). Open it again"
    # A quota, or no room for the WAL's index, comes as an I/O error.
    kind = Unwritable if _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else Refusal
    return kind("STORE_UNAVAILABLE", f"{path} {advice}.")
