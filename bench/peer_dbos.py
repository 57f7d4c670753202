"""DBOS on SQLite: a workflow that returns what `recv` gets from `send`."""

import asyncio
from contextlib import asynccontextmanager

import sqlalchemy
from dbos import DBOS, DBOSClient
from peer_process import Pause


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def tune(connection, _):
    """DBOS leaves SQLite's rollback journal on, which syncs more often than WAL."""
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")


@DBOS.workflow()
def ask(question):
    return DBOS.recv(timeout_seconds=600)


@DBOS.workflow()
async def ask_async(question):
    return await DBOS.recv_async(timeout_seconds=600)


def outside_the_loop(call, *arguments):
    """DBOS refuses a blocking call under an event loop. This loop has one caller, and a thread to itself."""
    loop = asyncio.get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return call(*arguments)
    finally:
        asyncio._set_running_loop(loop)


class Workflows:
    def __init__(self, blocking):
        self.blocking, self.handles = blocking, {}

    async def pause(self, question):
        if self.blocking:
            handle = outside_the_loop(DBOS.start_workflow, ask, question)
        else:
            handle = await DBOS.start_workflow_async(ask_async, question)
        self.handles[handle.workflow_id] = handle
        return Pause(handle.workflow_id)

    async def resume(self, id, answer, token):
        if self.blocking:
            outside_the_loop(DBOS.send, id, answer)
        else:
            await DBOS.send_async(id, answer)

    async def wait(self, id, seconds=None):
        # The handle of the process that runs the workflow has the result soonest: it does not poll for it.
        result = self.handles.pop(id).get_result
        return Pause(id, answer=outside_the_loop(result) if self.blocking else await result())

    get = wait


class Sender:
    def __init__(self, client):
        self.client = client

    async def resume(self, id, answer, token):
        await self.client.send_async(id, answer)


def address(folder):
    return f"sqlite:///{folder / 'dbos.db'}"


@asynccontextmanager
async def start(folder, blocking, poll, pool):
    config = {
        "name": "bench",
        "system_database_url": address(folder),
        "notification_listener_polling_interval_sec": poll,
        "sys_db_pool_size": pool,
        "enable_otlp": False,
        "log_level": "ERROR",
    }
    DBOS(config=config)
    DBOS.launch()
    try:
        yield Workflows(blocking)
    finally:
        DBOS.destroy()


@asynccontextmanager
async def answerer(folder, **_):
    client = DBOSClient(system_database_url=address(folder))
    try:
        yield Sender(client)
    finally:
        client.destroy()
