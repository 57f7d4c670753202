"""A host that speaks raw JSON-RPC to a real process, and the stand-in server to put behind a guard."""

import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from support.cli import COMMAND
from support.scripted_model import DEADLINE

MODERN = "2026-07-28"
REVISIONS = ("2025-06-18", "2025-11-25", MODERN)


class Shop:
    def __init__(self, folder):
        self.log = folder / "received"
        self.log.touch()
        self.command = [
            sys.executable,
            "-S",
            str(Path(__file__).with_name("guarded_server.py")),
            str(self.log),
        ]

    def got(self, method):
        messages = map(json.loads, self.log.read_bytes().splitlines())
        return [each.get("params") for each in messages if each.get("method") == method]

    def ran(self, tool):
        return [each.get("arguments") for each in self.got("tools/call") if each["name"] == tool]


def guard_command(*arguments, name="shop", wait="60s"):
    return [*COMMAND, "guard", "--name", name, "--wait", wait, *map(str, arguments)]


def text_of(reply):
    return "\n".join(each.get("text", "") for each in reply["result"]["content"])


class PipeHost:
    def __init__(self, command, revision="2025-11-25", capabilities=None, *, name="test", env=None):
        self.revision, self.capabilities, self.name = revision, capabilities or {}, name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(command, env=os.environ | (env or {}), **pipes)
        self._ids, self._lines, self.unread = itertools.count(1), queue.SimpleQueue(), []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)

    def __enter__(self):
        if self.revision != MODERN:
            hello = {"protocolVersion": self.revision, "clientInfo": {"name": self.name, "version": "1"}}
            self.hello = self.ask("initialize", capabilities=self.capabilities, **hello)
            self.send(method="notifications/initialized")
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self.process.stdin.close()
        self.process.terminate()
        self.process.wait(DEADLINE)
        self._reader.join(DEADLINE)
        self._errors.close()

    @property
    def errors(self):
        self._errors.seek(0)
        return self._errors.read().decode("utf-8", "replace")

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def begin(self, method, **params):
        if self.revision == MODERN:
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
                "io.modelcontextprotocol/clientInfo": {"name": self.name, "version": "1"},
            }
        self.send(id=(id := next(self._ids)), method=method, params=params)
        return id

    def read(self):
        return self._lines.get(timeout=DEADLINE)

    def next(self, method=None, id=...):
        """The next message with this method, or the reply to this request."""
        for index in itertools.count():
            if index == len(self.unread):
                line = self.read()
                assert line is not None, self.errors
                self.unread.append(json.loads(line))
            if self.unread[index].get("method") == method and id in (..., self.unread[index].get("id")):
                return self.unread.pop(index)
        return None

    def ask(self, method, **params):
        return self.next(id=self.begin(method, **params))

    def call(self, tool, arguments=None, **more):
        return self.ask("tools/call", name=tool, arguments=arguments or {}, **more)

    def start(self, tool, arguments=None, **more):
        """A call that waits for a person. Returns its id, and the pause's, as the progress names that."""
        meta = {"progressToken": f"p{(number := next(self._ids))}"}
        id = self.begin("tools/call", name=tool, arguments=arguments or {}, _meta=meta, **more)
        while (told := self.next("notifications/progress")["params"])["progressToken"] != f"p{number}":
            pass
        return id, told["message"][-20:]
