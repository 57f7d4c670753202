"""LangGraph: one node that calls `interrupt`, on the SQLite saver. It has no call that waits."""

import uuid
from contextlib import asynccontextmanager
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from peer_process import Pause

PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"


class State(TypedDict, total=False):
    question: str
    answer: str


def ask(state):
    return {"answer": interrupt(state["question"])}


async def ask_in_the_loop(state):
    """An async graph would send a plain function to a thread."""
    return ask(state)


def thread(id):
    return {"configurable": {"thread_id": id}}


class Graph:
    def __init__(self, saver, blocking):
        graph = StateGraph(State).add_node("ask", ask if blocking else ask_in_the_loop)
        self.graph, self.blocking = graph.add_edge(START, "ask").compile(saver), blocking

    async def run(self, id, given):
        # "exit" writes the fewest checkpoints, and still writes before the call returns.
        if self.blocking:
            return self.graph.invoke(given, thread(id), durability="exit")
        return await self.graph.ainvoke(given, thread(id), durability="exit")

    async def pause(self, question):
        id = uuid.uuid4().hex
        assert "__interrupt__" in await self.run(id, {"question": question})
        return Pause(id)

    async def resume(self, id, answer, token):
        return Pause(id, answer=(await self.run(id, Command(resume=answer)))["answer"])

    async def get(self, id):
        state = self.graph.get_state(thread(id)) if self.blocking else await self.graph.aget_state(thread(id))
        return Pause(id, answer=state.values["answer"])


@asynccontextmanager
async def start(folder, blocking):
    path = str(folder / "langgraph.db")
    if blocking:
        with SqliteSaver.from_conn_string(path) as saver:
            saver.conn.executescript(PRAGMAS)
            yield Graph(saver, blocking)
    else:
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            await saver.conn.executescript(PRAGMAS)
            yield Graph(saver, blocking)
