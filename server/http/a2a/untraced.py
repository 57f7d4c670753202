"""Takes the SDK's legacy tracing off the dispatchers that serve this surface.

Its spans record the text of every error, and that can quote a question or an answer. The SDK's own switch is
read once, on import, so it comes too late in a program that has imported the SDK before us.
"""

from types import FunctionType

from a2a.compat.v0_3.rest_handler import REST03Handler
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.server.routes.rest_dispatcher import RestDispatcher


def remove_legacy_spans() -> None:
    for dispatcher in (JsonRpcDispatcher, RestDispatcher, REST03Handler):
        for name, method in list(vars(dispatcher).items()):
            # By where the wrapper was written, since the SDK's other decorators check requests and must stay.
            if isinstance(method, FunctionType) and method.__globals__["__name__"] == "a2a.utils.telemetry":
                setattr(dispatcher, name, vars(method)["__wrapped__"])
