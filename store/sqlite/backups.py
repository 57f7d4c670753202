"""The files of a backup and of a restore: copying a store that is in use, and replacing one that is not.

Both write their copy in a private folder beside its destination, and then give it its name in one step. So
a failure or a kill leaves nothing half written under that name.
"""

import os
import secrets
import shutil
import sqlite3
import stat
import sys
import tempfile
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from ...core import Refusal, values
from ...core.maintenance.restoring import LINEAGE
from ..clock import milliseconds
from ..sql import migrations
from . import file
from .database import SQL
from .identity import FileIdentity

_FORMAT = len(migrations(file.MIGRATIONS))
UNCHANGED = "The store was left as it is."


def back_up(store: Path, target: Path) -> None:
    """Copy the store as of one moment. It holds up no writer, and does not migrate the store."""
    if not store.is_file():
        raise Refusal("STORE_UNAVAILABLE", f"There is no store at {store}, so there is nothing to back up.")
    _require_free(target)
    identity = FileIdentity(store)
    identity.refuse_stray_wal()
    file.screen(store)
    with _draft_beside(target) as copy:
        try:
            with closing(_connect(store, "mode=rw")) as source:
                if not file.when_free(file.version, source.cursor(), store, _FORMAT):
                    raise Refusal("STORE_UNAVAILABLE", f"{store} is empty, so there is nothing to back up.")
                _note_lineage(source)
                _copy(source, copy)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
                raise _no_room(target) from None
            raise file.refusal(error, store) from None
        identity.require_file()
        _require_free(target)
        _move(copy, target)
    identity.forget_pairing()


@contextmanager
def staged(backup: Path, store: Path) -> Generator[Path]:
    """A copy of the backup beside the store, if it is a sound file of ours. The backup is only read."""
    if store.exists() and backup.samefile(store):
        raise Refusal("INVALID_REQUEST", f"{backup} is the store itself. Name a backup of it.")
    not_ours = Refusal("INVALID_REQUEST", f"{backup} is not a backup of a PauseMesh store. {UNCHANGED}")
    store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A file with no WAL is read as it is, which needs no side files, and so works on a read-only disk.
    mode = "mode=ro" if _size(_beside(backup.resolve(), "wal")) else "immutable=1"
    with _draft_beside(store) as copy:
        try:
            with closing(_connect(backup, mode)) as source:
                if source.execute("PRAGMA application_id").fetchone()[0] != file.APPLICATION_ID:
                    raise not_ours
                file.version(source.cursor(), backup, _FORMAT)
                _copy(source, copy)
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_NOTADB:
                    raise not_ours from None
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise _no_room(store) from None
                case _:
                    raise damaged(backup) from None
        yield copy


def damaged(backup: Path, detail: str = "") -> Refusal:
    said = f" ({detail})" if detail else ""
    return Refusal("INVALID_REQUEST", f"{backup} is damaged{said}. {UNCHANGED} Use another backup.")


class ReplacedFile:
    """The store that a restore replaces. No other process can use it until `close`.

    Raises if another process has it open, or if it is another program's database.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: sqlite3.Connection | None = None
        self._existed = path.exists()
        self.records: list[tuple[str, str, Any]] = []
        """Each with its namespace, key and value."""
        self.trouble: str | None = None
        """Why `records` may be incomplete, as a clause."""
        self._feed_end = 0
        try:
            self._read()
        except BaseException:
            self.close()
            raise

    def _read(self) -> None:
        if not _size(self._path):
            self.trouble = "there was no store here"
            return
        try:
            FileIdentity(self._path).refuse_stray_wal()
        except Refusal:
            self.trouble = "the replaced store lay beside the -wal file of another"
            return
        try:
            self._lock = _connect(self._path, "mode=rw")
            # Every process that has the store open holds a shared lock on it, even while it is idle.
            self._lock.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._lock.execute("BEGIN EXCLUSIVE")
            self._lock.execute("COMMIT")
            if file.version(self._lock.cursor(), self._path, sys.maxsize) > _FORMAT:
                self.trouble = "the replaced store is from a newer release"
            rows = self._lock.execute(SQL["every_record"], {"now": milliseconds(datetime.now(UTC))})
            self.records = [(namespace, key, values.decoded(text)) for namespace, key, text in rows]
            (self._feed_end,) = self._lock.execute(SQL["end"]).fetchone()
        except (sqlite3.Error, ValueError) as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                    raise _in_use(self._path) from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                    # Without the lock, nothing shows whether it is in use.
                    raise file.refusal(cast("sqlite3.Error", error), self._path) from None
                case _:
                    self.trouble = "the replaced store could not be read"

    def continue_feed_in(self, copy: Path) -> None:
        """Number the copy's next events after this store's last, so that readers' cursors skip none."""
        with closing(_connect(copy, "mode=rw")) as connection:
            connection.execute(SQL["begin_feed"])
            connection.execute(SQL["advance_feed"], (self._feed_end,))

    def replace_with(self, copy: Path) -> Path | None:
        """Give the closed copy the store's name, owner and mode. Returns where the old file is kept."""
        path = self._path
        if _size(_beside(copy, "wal")):
            raise _no_room(path)
        if path.exists() != self._existed:
            raise _in_use(path)
        _inherit_access(copy, path)
        kept = path.with_name(
            f"{path.name}.replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        )
        if self._lock is not None:
            with suppress(sqlite3.Error):
                self._lock.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if (
            sys.platform == "win32"
        ):  # It renames no open file, which also keeps out a process that came since.
            self.close()
        if has_content := bool(_size(path)):
            try:
                os.link(path, kept)
            except OSError:
                shutil.copy2(path, kept)
        # SQLite would lay the old WAL over the new file. It is empty, unless the old file is damaged.
        wal, kept_wal = _beside(path, "wal"), _beside(kept, "wal")
        try:
            if _size(wal):
                wal.replace(kept_wal)
            for suffix in ("wal", "shm", "pairing"):
                _beside(path, suffix).unlink(missing_ok=True)
            _move(copy, path)
        except OSError:
            if copy.exists():
                if kept_wal.exists():
                    kept_wal.replace(wal)
                kept.unlink(missing_ok=True)
            raise
        return kept if has_content else None

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None


def _connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, isolation_level=None, timeout=0)


def _note_lineage(store: sqlite3.Connection) -> None:
    """A store that takes no write, as on a full disk, must still be backed up."""
    record = {"namespace": LINEAGE[0], "key": LINEAGE[1], "now": 0}
    with suppress(sqlite3.Error):
        if not store.execute(SQL["get_record"], record).fetchall():
            store.execute("PRAGMA wal_autocheckpoint = 0")  # See `OpenFile._checkpoint`.
            new = record | {"value": f'"{secrets.token_hex(16)}"', "expires_at": None}
            file.when_free(store.execute, SQL["insert_record"], new)


def _copy(source: sqlite3.Connection, copy: Path) -> None:
    """Copy in one read transaction, into a file that needs no WAL, and check every page of the copy."""
    source.execute("BEGIN")
    file.when_free(lambda: source.execute(SQL["end"]).fetchall())
    with closing(_connect(copy, "mode=rw")) as target:
        source.backup(target)
        source.execute("COMMIT")
        target.execute("PRAGMA journal_mode = DELETE")
        is_sound = target.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
        if not is_sound or target.execute(SQL["any_broken_record"]).fetchall():
            error = sqlite3.DatabaseError()
            error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise error


@contextmanager
def _draft_beside(destination: Path) -> Generator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix=f".{destination.name}-partial-", dir=destination.parent)
    except OSError as error:
        advice = f"Cannot write in {destination.parent}: {error.strerror}. Nothing was changed."
        raise Refusal("STORE_UNAVAILABLE", advice) from None
    with folder:
        copy = Path(folder.name).absolute() / "copy.db"
        file.create(copy)
        yield copy


def _inherit_access(copy: Path, store: Path) -> None:
    """After a restore by root, the server's own user must still be able to open the store."""
    if sys.platform != "win32":
        model = (store if store.exists() else store.parent).stat()
        with suppress(PermissionError):
            os.chown(copy, model.st_uid, model.st_gid)
            if store.exists():
                copy.chmod(stat.S_IMODE(model.st_mode))


def _move(copy: Path, destination: Path) -> None:
    with copy.open("r+b") as written:
        os.fsync(written.fileno())
    copy.replace(destination)
    with suppress(OSError):  # Windows opens no folder.
        folder = os.open(destination.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _require_free(target: Path) -> None:
    for taken in (target, _beside(target, "wal")):
        if os.path.lexists(taken):
            raise Refusal("INVALID_REQUEST", f"{taken} exists, and was left as it is. Name a new file.")


def _no_room(path: Path) -> Refusal:
    return Refusal(
        "STORE_UNAVAILABLE",
        f"The copy could not be written in {path.parent}. Check the disk for space and faults. {UNCHANGED}",
    )


def _in_use(store: Path) -> Refusal:
    return Refusal(
        "BUSY",
        f"Another process has {store} open. {UNCHANGED} "
        "Stop the servers, the MCP hosts and the gated programs that use it, and try again.",
    )
