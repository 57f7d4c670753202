"""PauseMesh through its Python API, with its default settings."""

from contextlib import asynccontextmanager

from pausemesh.core import Continuations
from pausemesh.store import open_store


@asynccontextmanager
async def start(folder):
    async with open_store(folder / "pausemesh.db") as store:
        yield Continuations(store)


answerer = start
