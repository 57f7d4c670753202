"""Temporal: a workflow that returns its first signal, on the dev server with a SQLite file, over loopback."""

import asyncio
import os
import socket
import subprocess
import uuid
from contextlib import asynccontextmanager

from peer_process import Pause
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

QUEUE = "bench"
PRAGMAS = ["journal_mode=WAL", "synchronous=FULL"]
# The server's rate limits must not be what is measured.
LIMITS = ["frontend.rps", "frontend.namespaceRPS", "history.rps", "matching.rps"]


@workflow.defn(sandboxed=False)
class Ask:
    def __init__(self):
        self.answers = []

    @workflow.run
    async def run(self, question: str) -> str:
        await workflow.wait_condition(lambda: bool(self.answers))
        return self.answers[0]

    @workflow.signal
    def answer(self, answer: str):
        self.answers.append(answer)


class Workflows:
    def __init__(self, client):
        self.client = client

    async def pause(self, question):
        id = uuid.uuid4().hex
        await self.client.start_workflow(Ask.run, question, id=id, task_queue=QUEUE, request_eager_start=True)
        return Pause(id)

    async def resume(self, id, answer, token):
        await self.client.get_workflow_handle(id).signal(Ask.answer, answer)

    async def wait(self, id, seconds=None):
        return Pause(id, answer=await self.client.get_workflow_handle(id).result())

    get = wait


async def connect(address, server):
    async with asyncio.timeout(60):
        while server.poll() is None:
            try:
                return await Client.connect(address)
            except RuntimeError:
                await asyncio.sleep(0.2)
    raise SystemExit("Temporal's dev server left before it answered. Its error is above.")


@asynccontextmanager
async def start(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    (folder / "address").write_text(address, encoding="ascii")
    command = [
        *("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)),
        *("--db-filename", str(folder / "temporal.db"), "--log-level", "never"),
        *("--disable-config-file", "--disable-config-env"),
        *(f"--sqlite-pragma={pragma}" for pragma in PRAGMAS),
        *(f"--dynamic-config-value={limit}=100000" for limit in LIMITS),
    ]
    # Without this the server reports its version to its makers.
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, env=environment) as server:
        try:
            client = await connect(address, server)
            async with Worker(client, task_queue=QUEUE, workflows=[Ask]):
                yield Workflows(client)
        finally:
            server.kill()


@asynccontextmanager
async def answerer(folder):
    yield Workflows(await Client.connect((folder / "address").read_text(encoding="ascii")))
