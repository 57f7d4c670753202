"""The command `hook`, for its help and its rarer spellings. A host's own call does not come through click."""

import os

import click

from ...gate.hook import main
from ...gate.hook.hosts import FORMATS
from ...server.home import PREFIX


@click.command("hook")
@click.argument("host", metavar="HOST", type=click.Choice(list(FORMATS), case_sensitive=False))
@click.option(
    "--wait",
    default=main.DEFAULT_WAIT,
    metavar="TIME",
    help="How long a call waits for a person. Default: 30m.",
)
def hook(host: str, wait: str) -> None:
    """Apply the policy to one tool call of a coding agent.

    HOST is claude-code, codex or gemini. The host runs this, with its event on standard input. Set it up with
    `pausemesh install HOST --hook`.
    """
    if store := click.get_current_context().meta.get("pausemesh.store"):
        os.environ[PREFIX + "STORE"] = store
    main.run(host, wait)
