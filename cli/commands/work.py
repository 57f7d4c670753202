"""The commands for work after the answer: a worker's claim and report, a person's steer and stop."""

from typing import Any, get_args

import click

from ...core import Outcome
from ...server.local_user import person
from .. import options
from ..connection import AGENT, perform
from ..ui.output import print_view

_attempt = click.option(
    "--attempt", type=options.COUNT, metavar="N", help="The attempt that you mean. Needed after a takeover."
)


@click.command("claim")
@click.argument("id")
@click.option("--action", type=options.json_object, metavar="JSON", help="Refuse unless this was approved.")
@click.option("--lease", type=options.duration, help="How long you may go without a report.")
@click.option("--takeover", is_flag=True, help="Take over lost work, which may have run already.")
@options.workspace("The copy that you will work in, if not the original.")
@options.accept_drift
@options.change
def claim(**arguments: Any) -> None:
    """Become the one worker that acts on the answer."""
    print_view(perform(AGENT, "claim", **arguments))


@click.command("report")
@click.argument("id")
@click.option("--claim", required=True, help="What claim returned.")
@click.option("--outcome", required=True, type=click.Choice(get_args(Outcome)), help="How the work stands.")
@click.option("--result", type=options.json_or_text, metavar="VALUE", help="JSON, plain text, or @file.")
@click.option("--seen", type=options.COUNT, metavar="N", help="The number of the last steer that you read.")
@options.change
def report(**arguments: Any) -> None:
    """Renew a claim's lease, or say how the work ended."""
    print_view(perform(AGENT, "report", **arguments))


@click.command("steer")
@click.argument("id")
@click.argument("text")
@_attempt
@options.change
def steer(**arguments: Any) -> None:
    """Send the worker a note, which its next report brings it."""
    print_view(perform(person(), "steer", **arguments))


@click.command("stop")
@click.argument("id")
@click.option("--reason", help="Why, for the record.")
@_attempt
@options.change
def stop(**arguments: Any) -> None:
    """Stop unclaimed work, ask a worker to stop, or close lost work."""
    print_view(perform(person(), "stop", **arguments))
