"""The HTTP server for tests: real uvicorn in this process, or a real `pausemesh serve`."""

import os
import re
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pausemesh.core import Continuations
from pausemesh.core.identity import keys
from pausemesh.server.http import create_app, load_settings
from pausemesh.server.http.app import App
from pausemesh.server.web.listening import bind, listening
from support.cli import COMMAND, cli_json


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@dataclass
class Server:
    url: str
    service: Continuations
    app: App
    """`app.stop()` does to waits and streams what SIGTERM does."""

    async def key(self, name, role):
        return (await keys.add(self.service.store, name, role))[1]


@asynccontextmanager
async def serving(store_or_service, no_auth=False, *, ready=None, doors=None, port=0, **settings):
    """`doors=["rest"]` starts faster, since the others are not imported."""
    with tempfile.TemporaryDirectory() as home:
        loaded = load_settings(**{"home": home} | settings)
    service = store_or_service
    if not isinstance(service, Continuations):
        service = Continuations(service, limits=loaded.limits)
    app = create_app(loaded, service=service, no_auth=no_auth, ready=ready, doors=doors)
    async with app.lifespan(), listening(app, bind("127.0.0.1", port), app.stop) as url:
        yield Server(url, service, app)


@dataclass
class ServerProcess:
    url: str
    process: subprocess.Popen
    home: Path
    log_file: Path

    def key(self, name, role):
        return cli_json("key", "add", name, "--role", role, env={"PAUSEMESH_HOME": str(self.home)})["key"]

    def logs(self):
        return self.log_file.read_text(encoding="utf-8")


@contextmanager
def serve_process(home, *flags, env=None):
    """On a free port, unless the flags name one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        (Path(folder) / "log").open("wb") as log,
        subprocess.Popen(
            [*COMMAND, "serve", "--port", "0", *flags],
            env=os.environ | {"PAUSEMESH_HOME": str(home)} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            encoding="utf-8",
        ) as process,
    ):
        try:
            announced = re.search(r"http://[^\s\"]+", process.stdout.readline())
            assert announced, Path(log.name).read_text(encoding="utf-8")
            yield ServerProcess(announced[0], process, Path(home), Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()
