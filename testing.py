"""For the tests of your own gated code: every question is answered at once, and nobody is asked.

with pausemesh.testing.approving() as asked:
    refund("A-17", 40)
assert asked[0].message == "Refund 40 on A-17?"
"""

import tempfile
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from .core import Caller, Continuation, arguments
from .core.identity import demands
from .library.blocking import Connection
from .library.connection import AsyncConnection
from .library.decorator import STAND_INS
from .server.settings import Settings

__all__ = ["approving", "denying"]

_Answer = Callable[[Continuation], dict[str, Any]]

_TESTER = Caller("test", "approver")
_IGNORED = ("approvals", "to", "escalate", "self_approval", "workspace")


def approving(arguments: Mapping[str, Any] | None = None) -> AbstractContextManager[list[Continuation]]:
    """Approve every gated call, in every thread. Yields the list of questions, as they were asked.

    Args:
        arguments: An approver's edit, as JSON. Arguments that it does not name keep their values.
    """

    def answer(view: Continuation) -> dict[str, Any]:
        if arguments is None or view.action is None:
            return {"approved": True}
        return {"approved": True, "arguments": {**view.action["arguments"], **arguments}}

    return _answering(answer)


def denying(comment: str | None = None) -> AbstractContextManager[list[Continuation]]:
    """Deny every gated call, in every thread. Yields the list of questions, as they were asked.

    Args:
        comment: The approver's reason.
    """
    return _answering(lambda _: {"approved": False} | ({"comment": comment} if comment else {}))


@contextmanager
def _answering(answer: _Answer) -> Generator[list[Continuation]]:
    asked: list[Continuation] = []

    class AnsweredAtOnce(AsyncConnection):
        async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
            if operation != "pause":
                return await super()._perform(operation, given)
            request, *_ = arguments.parse(arguments.Pause, given, self.settings.limits)
            view = await super()._perform(operation, {k: v for k, v in given.items() if k not in _IGNORED})
            if not view.first:
                return await self.wait(view.id) if view.status == "pending" else view
            asked.append(replace(view, approvals=request.approvals, demands=demands.of(request) or None))
            try:
                return await self.resume_as(_TESTER, {"id": view.id, "answer": answer(view)})
            except BaseException:  # The edit does not fit, and nobody else would ever answer.
                await self.cancel(view.id)
                raise

    class Private(Connection):
        def _async_connection(self) -> AsyncConnection:
            return AnsweredAtOnce(self.settings)

    with tempfile.TemporaryDirectory(prefix="pausemesh-") as empty:
        # Built without the environment, so that no policy, server or notification of the user's applies.
        settings = Settings.model_construct(home=Path(empty), store="memory:", open_browser=False)
        with Private(settings) as connection:
            STAND_INS.append(connection)
            try:
                yield asked
            finally:
                STAND_INS.remove(connection)
