"""Runs a user's own server as a process, and plays the person at the inbox beside it."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pausemesh
from support.docs import started
from support.scripted_model import eventually

SHOP = Path(__file__).with_name("shop.py")
ANN, BOB = "ann@example.com", "bob@example.com"
SECRET = "the password of the database"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def listening(command, port, log, env=None):
    def is_up():
        assert process.poll() is None, log.read_text(encoding="utf-8")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        log.open("a", encoding="utf-8") as file,
        started(command, env=os.environ | (env or {}), stdout=file, stderr=subprocess.STDOUT) as process,
    ):
        eventually(is_up, lambda: log.read_text(encoding="utf-8"))
        yield process


class Shop(ExitStack):
    """The program in shop.py. Its store is in `folder`, unless `env` names a team's server."""

    def __init__(self, folder, **env):
        super().__init__()
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"PAUSEMESH_HOME": str(folder), "PAUSEMESH_OPEN_BROWSER": "false"} | env
        self.command = [sys.executable, "-P", str(SHOP), str(folder)]
        ops = pausemesh.Caller("ops", "approver", "inbox")
        self.inbox = self.enter_context(pausemesh.connect(folder / "pausemesh.db", caller=ops))
        self._seen = set()

    def start(self):
        command = [*self.command, str(self.port)]
        self._process = self.enter_context(listening(command, self.port, self.folder / "log", self.env))
        return self

    def kill_and_restart(self):
        self._process.kill()
        self._process.wait()
        self.start()

    def forget(self):
        """Start a test on a shop that others have used."""
        (self.folder / "ran").unlink(missing_ok=True)
        for view in self.questions:
            self._seen.add(view.id)
            if view.status == "pending":
                self.inbox.cancel(view.id)
            elif view.work == "unclaimed":
                self.inbox.stop(view.id)
        return self

    @property
    def ran(self):
        file = self.folder / "ran"
        return list(map(json.loads, file.read_text(encoding="utf-8").splitlines())) if file.exists() else []

    @property
    def questions(self):
        """Oldest first."""
        views = self.inbox.list(status="all", limit=50, full=True).items
        return [view for view in reversed(views) if view.id not in self._seen]

    @property
    def question(self):
        (view,) = self.questions
        return view

    def answer(self, approved=True, **more):
        """Answer the newest question, in the inbox."""
        return self.inbox.resume(self.questions[-1].id, {"approved": approved, **more})
