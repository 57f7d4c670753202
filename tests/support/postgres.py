"""A throwaway PostgreSQL cluster and pooler, from the system's programs. Both listen on loopback only."""

import asyncio
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil
import pytest

from pausemesh.store.postgres import migrate

from .programs import need


def program(name):
    """Debian keeps the server's programs off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: -float(p.parent.name))
    return need(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"]))


def _unprivileged():
    """PostgreSQL and PgBouncer refuse to run as root."""
    if not hasattr(os, "geteuid") or os.geteuid():
        return {}
    import pwd

    user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _folder():
    folder = Path(tempfile.mkdtemp(prefix="pausemesh-postgres-"))
    if user := _unprivileged():
        os.chown(folder, user["user"], user["group"])
    return folder


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def _launch(command, folder, port):
    with (folder / "output").open("ab") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **_unprivileged())
    ready = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
    deadline = time.monotonic() + 60
    while subprocess.run(ready, check=False).returncode:
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            process.wait()
            raise RuntimeError((folder / "output").read_text(encoding="utf-8", errors="replace"))
        time.sleep(0.02)
    return process


class Cluster:
    """`with Cluster() as cluster` starts one and deletes it. Every role is trusted, but `guarded`."""

    def __init__(self):
        initdb = program("initdb")
        self.folder, self.port = _folder(), _free_port()
        self._process = None
        self._numbers = itertools.count(1)
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [initdb, "-D", "data", *options],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **_unprivileged(),
        )
        (self.folder / "data" / "pg_hba.conf").write_text(
            "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n", encoding="utf-8"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        if self._process is None:
            settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200"]
            options = [word for setting in settings for word in ("-c", setting)]
            command = [program("postgres"), "-D", "data", "-p", str(self.port), *options]
            self._process = _launch(command, self.folder, self.port)

    def _processes(self):
        """The server is stopped first, so that it starts no child that the list would miss."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        return [server, *server.children()]

    def kill(self):
        """A crash: no process gets to write anything more. `start` recovers from it."""
        if self._process is None:
            return
        processes = self._processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        self._process = None
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        processes = self._processes()
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def stop(self):
        if self._process is not None:
            command = [program("pg_ctl"), "stop", "-D", "data", "-m", "fast", "-W"]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **_unprivileged())
            self._process.wait()
            self._process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def sql(self, text, url=None):
        """What psql prints, bare."""
        command = [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", text, url or self.url()]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def new_database(self, *, migrated=False):
        """The address of an empty database. A migrated one is a copy of a template, which is quicker."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}" + (f" TEMPLATE {self._template}" if migrated else ""))
        return self.url(name)

    @cached_property
    def _template(self):
        self.sql("CREATE DATABASE migrated")
        # In a thread, so that it serves tests with and without an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, migrate(self.url("migrated"))).result()
        return "migrated"

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @contextmanager
    def pooler(self):
        """PgBouncer in transaction mode. Yields a function that turns an address into one through it."""
        pgbouncer = program("pgbouncer")
        folder, port = _folder(), _free_port()
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
            encoding="utf-8",
        )
        process = _launch([pgbouncer, "pooler.ini"], folder, port)
        try:
            yield lambda url: url.replace(f":{self.port}/", f":{port}/")
        finally:
            process.kill()
            process.wait()
            shutil.rmtree(folder)


@pytest.fixture(scope="session")
def cluster():
    """Shared by all tests. One that kills the database makes a `Cluster` of its own."""
    with Cluster() as started:
        yield started


@pytest.fixture
def postgres_url(cluster):
    """The address of a new, migrated database."""
    url = cluster.new_database(migrated=True)
    yield url
    cluster.drop_database(url)
