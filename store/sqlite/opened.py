"""An open SQLite file, as both stores use it. Nothing is read or committed once the path names another."""

import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...core import Refusal
from ...core.errors import Unwritable
from ..sql import migrations
from . import file, forks
from .identity import FileIdentity
from .wakeup import WakeUp

Change = Callable[[sqlite3.Cursor], bool]
"""Runs inside a shared transaction. It returns False only if it wrote nothing."""
Parameters = Sequence[Any] | Mapping[str, Any]
Take = Callable[[sqlite3.Cursor], list[Any]]

_FORMAT = len(migrations(file.MIGRATIONS))
_ROOM = 256 * 1024


class OpenFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.wakeup = WakeUp(path)
        self.reader: sqlite3.Connection | None = None
        """It also keeps the WAL in place. It is None until `attach`, which a full disk can delay."""
        self._attaching = threading.Lock()
        self._closed = False
        self.connections = forks.OpenConnections(path)
        self._identity = FileIdentity(path)
        self._identity.refuse_stray_wal()
        file.create(path)
        self._identity.note_file()
        file.screen(path)
        # Never creating: a file that has gone must not come back empty.
        self.uri = f"{path.as_uri()}?mode=rw"

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise Refusal("STORE_UNAVAILABLE", "The store is closed. Open it again.")
        self._identity.require_all()
        options: dict[str, Any] = {"isolation_level": None, "timeout": 0, "check_same_thread": False}
        with self.connections:
            return self.connections.add(
                sqlite3.connect(self.uri, uri=True, factory=forks.TrackedConnection, **options)
            )

    def connect(self) -> sqlite3.Connection:
        connection = self._connect()
        try:
            self.prepare(connection.cursor())
        except BaseException:
            connection.close()
            raise
        return connection

    def prepare(self, cursor: sqlite3.Cursor) -> None:
        self._identity.require_all()
        with self.connections:
            file.prepare(cursor, self.path)
        self._identity.require_all()

    def attach(self) -> None:
        with self._attaching:
            if self.reader is None:
                reader = self.connect()
                try:
                    reader.execute("PRAGMA query_only = ON")
                    # A new file gets its WAL at the first read.
                    file.when_free(lambda: reader.execute("PRAGMA user_version").fetchall())
                    self._identity.note_wal()
                except BaseException:
                    reader.close()
                    raise
                self.reader = reader

    def attach_if_there_is_room(self) -> None:
        try:
            self.attach()
        except sqlite3.Error as error:
            if not isinstance(refusal := self.refusal(error), Unwritable):
                raise refusal from None
            # A file that has yet to be made or migrated cannot be read either.
            if self.read(None, "PRAGMA user_version") != [(_FORMAT,)]:
                raise refusal from None

    def read(
        self,
        connection: sqlite3.Connection | None,
        sql: str,
        parameters: Parameters = (),
        take: Take = sqlite3.Cursor.fetchall,
    ) -> list[Any]:
        try:
            with self.connections:
                rows = file.when_free(self._try_reading, connection, sql, parameters, take)
        except sqlite3.Error as error:
            raise self.refusal(error) from None
        self._identity.require_file()
        return rows

    def _try_reading(
        self, connection: sqlite3.Connection | None, sql: str, parameters: Parameters, take: Take
    ) -> list[Any]:
        if (attached := connection or self.reader) is None:
            return self._read_alone(sql, parameters, take)
        return take(attached.execute(sql, parameters))

    @contextmanager
    def reading(self) -> Generator[Callable[[str, Parameters], list[Any]]]:
        """Reads on a connection of its own, for a thread that may take long."""
        try:
            with closing(self._connect()) if self.reader else nullcontext() as connection:
                yield partial(self.read, connection)
        except sqlite3.Error as error:
            raise self.refusal(error) from None

    def _read_alone(self, sql: str, parameters: Parameters, take: Take) -> list[Any]:
        """The disk has no room for the WAL's index. A connection that locks all others out needs none."""
        try:
            with closing(self._connect()) as connection:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                return take(connection.execute(sql, parameters))
        except sqlite3.OperationalError:
            # Whoever has the file open may have made the index since.
            with suppress(sqlite3.Error):
                self.attach()
            raise

    def commit(self, cursor: sqlite3.Cursor, changes: Sequence[Change]) -> list[bool]:
        def work() -> tuple[list[bool], int]:
            wal_bytes = self._identity.require_all()
            # A newer release may have migrated the file since this process opened it.
            if cursor.execute("PRAGMA user_version").fetchall()[0][0] != _FORMAT:
                file.version(cursor, self.path, _FORMAT)
            return [change(cursor) for change in changes], wal_bytes

        with self.connections:
            results, wal_bytes = file.transact(cursor, work)
            self._identity.require_file()
            if any(results):
                self.wakeup.send()
            if wal_bytes > file.WAL_BYTES:
                self._checkpoint(cursor)
        return results

    def _checkpoint(self, cursor: sqlite3.Cursor) -> None:
        """Checkpoint under the write lock, which SQLite's own checkpoints do not take.

        Up to 3.51.2, one can lose pages if a writer restarts the WAL just then:
        https://sqlite.org/wal.html#walresetbug. If this one fails, the next commit tries again.
        """
        with suppress(sqlite3.Error, Refusal):
            if self._identity.require_all() > file.WAL_BYTES:
                with closing(self.connect()) as other:
                    file.transact(cursor, lambda: other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall())

    def check(self) -> None:
        """Raise unless a commit could go in. Only a write meets quotas and reserved blocks as one would."""
        try:
            with closing(self.connect()), tempfile.TemporaryFile(dir=self.path.resolve().parent) as trial:
                trial.write(os.urandom(_ROOM))
        except sqlite3.Error as error:
            raise self.refusal(error) from None
        except OSError as error:
            raise Unwritable(
                "STORE_UNAVAILABLE",
                f"Nothing more can be written beside {self.path}: {error.strerror}. Free some space there.",
            ) from None

    def refusal(self, error: sqlite3.Error) -> Refusal:
        """Turn an error into a refusal. If the file has gone, name that as the cause, whatever the error."""
        try:
            if not self._closed:
                self._identity.require_all()
        except Refusal as gone:
            return gone
        return file.refusal(error, self.path)

    def close(self) -> None:
        """Call it once every other connection is closed."""
        with self._attaching:
            self._closed = True
            if self.reader is not None:
                self.reader.close()
        self.wakeup.close()
        self._identity.forget_pairing()
