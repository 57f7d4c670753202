"""What an operator does to the store's files while workers have them open.

Each stops at its `yield`, and then puts things right. A copy is taken and put in place under the write lock,
so the file that stands at the path holds every commit that went in while the old one stood.
"""

import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from pausemesh.store.sqlite.file import when_free


@contextmanager
def _locked(store):
    with closing(sqlite3.connect(store, timeout=0, isolation_level=None)) as connection:
        when_free(lambda: connection.execute("BEGIN IMMEDIATE"))
        yield


def _back_up(store):
    backup = store.with_name("backup.db")
    with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(backup)) as target:
        source.backup(target)
    return backup


@contextmanager
def deleted(store):
    """The backup is put back at once, or a new worker would rightly start an empty store."""
    with _locked(store):
        backup = _back_up(store)
        for each in store.parent.glob(f"{store.name}*"):
            each.unlink()
    backup.rename(store)
    yield


@contextmanager
def swapped(store):
    home = store.parent
    with _locked(store):
        # By another process, since closing a file drops this one's locks on it.
        subprocess.run(["cp", "-pR", home, f"{home}.copy"], check=True)
        old = home.rename(f"{home}.old")
        Path(f"{home}.copy").rename(home)
    yield
    shutil.rmtree(old)


@contextmanager
def replaced(store):
    with _locked(store):
        _back_up(store).replace(store)
    yield
    for suffix in ("-shm", "-wal"):
        Path(f"{store}{suffix}").unlink()


@contextmanager
def renamed(store):
    aside = store.rename(store.with_name("aside.db"))
    yield
    aside.rename(store)


ALL = (deleted, swapped, replaced, renamed)
