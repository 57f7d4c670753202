"""The SQLite file that holds checkpoints. Each content is stored once, compressed, under its SHA-256.

It is separate from the store of questions: it never leaves this machine, and losing it loses no answer.
"""

import hashlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .. import disk
from .limits import CheckpointLimits
from .records import Changes, Checkpoint, decode_changes, decode_checkpoint, encode

_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS calls (
    id TEXT PRIMARY KEY, key TEXT, started REAL NOT NULL, ended REAL, claims TEXT, record BLOB
);
CREATE INDEX IF NOT EXISTS calls_by_start ON calls (started);
CREATE INDEX IF NOT EXISTS calls_by_end ON calls (ended, key);
CREATE TABLE IF NOT EXISTS uses (call TEXT, digest TEXT, PRIMARY KEY (call, digest)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS seen (name BLOB PRIMARY KEY, stamp TEXT, digest TEXT, at REAL) WITHOUT ROWID;
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_OPEN_CALL_SECONDS = 600
"""For how long a call whose end was never reported is taken to overlap others."""
_OPEN_CALLS_WITH_INDEX = 10
_JUST_USED_SECONDS = 10


class Damaged(Exception):
    """A checkpoint is not as it was written."""


class NamedPaths(NamedTuple):
    """The paths that another call names."""

    paths: list[str]
    is_open_edit: bool


class CheckpointStore:
    def __init__(self, database: sqlite3.Connection, limits: CheckpointLimits) -> None:
        self._database, self._limits = database, limits
        self._folder = limits.folder or ""

    def has(self, digest: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM contents WHERE digest = ?", (digest,)).fetchall())

    def content(self, digest: str) -> bytes:
        rows = self._database.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchall()
        if not rows or hashlib.sha256(content := zlib.decompress(rows[0][0])).hexdigest() != digest:
            raise Damaged
        return content

    def seen(self, name: str, stamp: str) -> str | None:
        """The digest of a file or a staged object, if it had this stamp when it was last saved."""
        query = "SELECT digest FROM seen WHERE name = ? AND stamp = ?"
        rows = self._database.execute(query, (os.fsencode(name), stamp)).fetchall()
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Generator[None]:
        """Nothing is cleaned away inside it, so what it finds to be stored stays stored."""
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def begin(
        self,
        id: str,
        key: str,
        checkpoint: Checkpoint,
        contents: Mapping[str, bytes],
        seen: Mapping[str, tuple[str, str]],
    ) -> None:
        """Call it in a transaction. `contents` are compressed, and `seen` has stamps and digests."""
        self._add(contents)
        now, claims = time.time(), json.dumps([checkpoint.named, checkpoint.owns_only_named])
        rows = ((os.fsencode(name), stamp, digest, now) for name, (stamp, digest) in seen.items())
        self._database.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", rows)
        row = (id, key, checkpoint.started_ns / 1e9, claims, encode(checkpoint))
        self._database.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, NULL, ?, ?)", row)

    def end(
        self, id: str, changes: Changes | None, named: Iterable[str], contents: Mapping[str, bytes]
    ) -> None:
        """Keep a call's changes in place of its checkpoint. With None, forget the call."""
        with self.transaction():
            if changes is None:
                self._database.execute("DELETE FROM calls WHERE id = ?", (id,))
                return
            self._add(contents)
            claims = json.dumps([[path for path in named if path in changes.files], False])
            update = "UPDATE calls SET ended = ?, claims = ?, record = ? WHERE id = ?"
            self._database.execute(update, (time.time(), claims, encode(changes), id))
            uses = ((id, digest) for digest in changes.digests())
            self._database.executemany("INSERT OR IGNORE INTO uses VALUES (?, ?)", uses)

    def open_call(self, key: str) -> tuple[str, Checkpoint] | None:
        query = "SELECT id, record FROM calls WHERE ended IS NULL AND key = ? ORDER BY started DESC LIMIT 1"
        rows = self._database.execute(query, (key,)).fetchall()
        return (rows[0][0], decode_checkpoint(rows[0][1])) if rows else None

    def record(self, id: str) -> Checkpoint | Changes | None:
        for ended, record in self._database.execute("SELECT ended, record FROM calls WHERE id = ?", (id,)):
            return decode_checkpoint(record) if ended is None else decode_changes(record)
        return None

    def changed_since(self, started_ns: int) -> set[str]:
        rows = self._database.execute("SELECT record FROM calls WHERE ended > ?", (started_ns / 1e9,))
        return {path for (record,) in rows for path in decode_changes(record).files}

    def overlapping(self, id: str, started_ns: int) -> list[NamedPaths]:
        query = (
            "SELECT claims FROM calls WHERE id != ?1 AND (ended > ?2 OR ended IS NULL AND started > ?2 - ?3)"
        )
        rows = self._database.execute(query, (id, started_ns / 1e9, _OPEN_CALL_SECONDS))
        return [NamedPaths(*json.loads(claims)) for (claims,) in rows]

    def clean(self, *, thoroughly: bool) -> None:
        """Remove what is too old or takes too much room. Unless `thoroughly`, only if that is overdue."""
        retention, most = self._limits.retention, self._limits.max_pool_bytes
        self._clean_git_folders()
        (oldest,) = self._database.execute("SELECT min(started) FROM calls").fetchone()
        if thoroughly or (oldest or time.time()) < time.time() - 1.05 * retention or self._size() > most:
            with self.transaction():
                self._database.execute("DELETE FROM calls WHERE started < ?", (time.time() - retention,))
                self._database.execute("DELETE FROM seen WHERE at < ?", (time.time() - retention,))
                self._sweep()
                while self._size() > most and self._give_up_oldest():
                    self._sweep()

    def _give_up_oldest(self) -> bool:
        """Forget which files were seen, or else the oldest fifth of the calls."""
        oldest = "SELECT id FROM calls ORDER BY started LIMIT (SELECT count(*) / 5 + 1 FROM calls)"
        statements = ("DELETE FROM seen", f"DELETE FROM calls WHERE id IN ({oldest})")
        return any(self._database.execute(each).rowcount for each in statements)

    def _sweep(self) -> None:
        self._database.execute("DELETE FROM uses WHERE call NOT IN (SELECT id FROM calls)")
        kept = {digest for checkpoint in self._open_calls(-1) for digest in checkpoint.digests()}
        unused = "SELECT digest FROM contents EXCEPT SELECT digest FROM uses EXCEPT SELECT digest FROM seen"
        gone = [row for row in self._database.execute(unused).fetchall() if row[0] not in kept]
        self._database.executemany("DELETE FROM contents WHERE digest = ?", gone)

    def _clean_git_folders(self) -> None:
        """Each has a copy of an index. The newest of a repository is used again, by the next call."""
        folders = sorted(Path(self._folder, "git").glob("*"), key=_used_at, reverse=True)
        newest: dict[str, Path] = {}
        for folder in folders:
            newest.setdefault(folder.name.partition("-")[0], folder)
        idle = time.time() - self._limits.retention
        old = [each for each in folders if each not in newest.values() or _used_at(each) < idle]
        if old := [each for each in old if _used_at(each) < time.time() - _JUST_USED_SECONDS]:
            calls = self._open_calls(_OPEN_CALLS_WITH_INDEX)
            needed = {each.git_folder for checkpoint in calls for each in checkpoint.repositories.values()}
            for folder in (each for each in old if str(each) not in needed):
                with suppress(OSError):
                    disk.remove_tree(folder)

    def _open_calls(self, most: int) -> list[Checkpoint]:
        query = "SELECT record FROM calls WHERE ended IS NULL ORDER BY started DESC LIMIT ?"
        return [decode_checkpoint(record) for (record,) in self._database.execute(query, (most,))]

    def _size(self) -> int:
        pages, free, size = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    def _add(self, contents: Mapping[str, bytes]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", contents.items())


@contextmanager
def open_checkpoints(limits: CheckpointLimits, *, starts_afresh: bool = False) -> Generator[CheckpointStore]:
    """Raises `Damaged`, or `OSError` for any other failure.

    With `starts_afresh`, a damaged file is also set aside, so that the next call can be saved again.
    """
    limits.make_folder()
    path = limits.database
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with closing(
            sqlite3.connect(path, timeout=min(limits.seconds, 30), isolation_level=None)
        ) as database:
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                raise OSError(0, "they are from a newer release")
            database.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;" + _SCHEMA * (not version)
            )
            yield CheckpointStore(database, limits)
    except sqlite3.OperationalError as error:
        if "no such" not in str(error):
            raise OSError(0, str(error)) from None
        raise _damaged(path, starts_afresh) from None
    except (sqlite3.DatabaseError, zlib.error):
        raise _damaged(path, starts_afresh) from None


def _damaged(path: str, starts_afresh: bool) -> Damaged:
    if starts_afresh:
        os.replace(path, f"{path}-damaged")
    return Damaged()


def _used_at(folder: Path) -> float:
    with suppress(OSError):
        return folder.stat().st_mtime
    return time.time()
