"""A real ntfy server on loopback, and a phone that reads its notifications and presses their buttons."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from support.cli import cli_json
from support.programs import need
from support.scripted_model import DEADLINE

_TOOLS = Path(__file__).parents[2] / ".tools" / "ntfy" / "bin"


def until(find):
    """What `find` returns, once that is anything."""
    give_up = time.monotonic() + DEADLINE
    while not (found := find()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return found


class NtfyServer:
    def __init__(self, folder):
        self._program = need("ntfy", path=os.pathsep.join([str(_TOOLS), *os.get_exec_path()]))
        self._folder, self._process = folder, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(trust_env=False, timeout=DEADLINE)

    def start(self, *, requests=100_000, subscriptions=30):
        (config := self._folder / "server.yml").touch()
        command = [
            *(self._program, "serve", f"--config={config}", f"--listen-http=127.0.0.1:{self.port}"),
            *(f"--base-url={self.url}", f"--cache-file={self._folder / 'cache.db'}"),
            *(f"--visitor-request-limit-burst={requests}", f"--visitor-subscription-limit={subscriptions}"),
        ]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NTFY_")}
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        until(self._is_ready)

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text(encoding="utf-8")
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.url}/v1/health").is_success
        return False

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class Phone:
    def __init__(self, server, url):
        self.url, self._http = url, server.http

    def received(self, id=None):
        """Every notification so far, or every version of the one for this question."""
        lines = self._http.get(f"{self.url}/json?poll=1&since=all").raise_for_status().text.splitlines()
        found = [each for each in map(json.loads, lines) if each["sequence_id"] != "test"]
        return [each for each in found if id in (None, each["sequence_id"])]

    def question(self, id=None):
        return until(lambda: self.received(id))[0]

    def outcome(self, id):
        return until(lambda: [each for each in self.received(id) if each["priority"] < 3])[0]

    def tap(self, notification, label, body=None):
        pressed = button(notification, label)
        self._http.request(
            pressed["method"], pressed["url"], content=body or pressed["body"]
        ).raise_for_status()


def button(notification, label):
    (found,) = [each for each in notification["actions"] if each["label"] == label]
    return found


@pytest.fixture
def ntfy(tmp_path_factory):
    server = NtfyServer(tmp_path_factory.mktemp("ntfy"))
    try:
        server.start()
        yield server
    finally:
        server.stop()
        server.http.close()


@pytest.fixture
def phone(ntfy, home):
    """A paired phone. Unpairing it afterwards ends any process that is still trying to reach it."""
    yield Phone(ntfy, cli_json("phone", "--server", ntfy.url)["url"])
    (home / "phone-pairing.json").unlink(missing_ok=True)
