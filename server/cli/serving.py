"""The commands that run a server."""

import anyio
import click

from ...core import Refusal
from ..logs import configure_logs
from . import invocation


@click.command("mcp")
def mcp() -> None:
    """Serve MCP on standard input and output, for a host to start."""
    settings = invocation.settings()
    configure_logs(settings.log_level)
    from ..mcp.stdio import serve_stdio

    try:
        anyio.run(serve_stdio, settings)
    except Exception as error:
        if not isinstance(refusal := invocation.innermost(error), Refusal):
            raise
        # Standard output is the host's wire, so not even --json puts this there.
        raise invocation.Failure(str(refusal)) from None
