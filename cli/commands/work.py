"""The commands that ask and act: pause, wait, cancel, claim, report, steer and stop."""

from datetime import timedelta
from typing import Any, get_args

import click

from ...core import Kind, Outcome
from ...server.local_user import person
from .. import options
from ..connection import AGENT, perform
from ..ui.output import print_view

_WAIT_EXITS = {"resumed": 0, "denied": 10, "cancelled": 11, "expired": 12, "pending": 13}

_attempt = click.option(
    "--attempt", type=options.COUNT, metavar="N", help="The attempt that you mean. Needed after a takeover."
)


@click.command("pause")
@click.argument("message")
@click.option(
    "--kind",
    type=click.Choice(get_args(Kind)),
    help="Default: approval with --action, authorization with --url, else input.",
)
@click.option(
    "--choice",
    "--choices",
    "choices",
    multiple=True,
    callback=options.choices,
    metavar="TEXT",
    help="An allowed answer; repeat it. Given once: a,b,c or a JSON list.",
)
@click.option("--schema", type=options.json_object, metavar="JSON", help="A JSON Schema for the answer.")
@click.option(
    "--action", type=options.json_object, metavar="JSON", help="What to approve: {name, arguments}."
)
@click.option("--url", help="For an authorization: where the person signs in or pays.")
@options.request_flags
@options.idempotency_key
def pause(**arguments: Any) -> None:
    """Record a question, an action to approve, or an authorization.

    A flag that takes JSON also takes @file, or @- for standard input.
    """
    print_view(perform(AGENT, "pause", **arguments))


@click.command("cancel")
@click.argument("id")
@click.option("--reason", help="Why, for the record.")
@options.change_flags
def cancel(**arguments: Any) -> None:
    """Cancel a question that is waiting."""
    print_view(perform(person(), "cancel", **arguments))


@click.command("wait")
@click.argument("id")
@click.option(
    "--timeout", "--seconds", type=options.duration, help="Give up after this long; 0 does not wait."
)
def wait(id: str, timeout: timedelta | None) -> None:
    """Wait for a question's answer.

    Exits with 0 if it was answered or approved, 10 if denied, 11 if cancelled, 12 if expired, and 13 if it is
    still waiting at the timeout.
    """
    view = perform(person(), "wait", id=id, seconds=timeout)
    print_view(view)
    raise click.exceptions.Exit(_WAIT_EXITS["denied" if view.approved is False else view.status])


@click.command("claim")
@click.argument("id")
@click.option("--action", type=options.json_object, metavar="JSON", help="Refuse unless this was approved.")
@click.option("--lease", type=options.duration, help="How long you may go without a report.")
@click.option("--takeover", is_flag=True, help="Take over lost work, which may have run already.")
@options.workspace("The copy that you will work in, if not the original.")
@options.accept_drift
@options.change_flags
def claim(**arguments: Any) -> None:
    """Start the work on an answer, so that nobody else does."""
    print_view(perform(AGENT, "claim", **arguments))


@click.command("report")
@click.argument("id")
@click.option("--claim", required=True, help="What claim returned.")
@click.option("--outcome", required=True, type=click.Choice(get_args(Outcome)), help="The state of the work.")
@click.option("--result", type=options.json_or_text, metavar="VALUE", help="JSON, plain text, or @file.")
@click.option("--seen", type=options.COUNT, metavar="N", help="The number of the last steer that you read.")
@options.change_flags
def report(**arguments: Any) -> None:
    """Report that the work is still running, or how it ended."""
    print_view(perform(AGENT, "report", **arguments))


@click.command("steer")
@click.argument("id")
@click.argument("text")
@_attempt
@options.change_flags
def steer(**arguments: Any) -> None:
    """Send a note to running work, which gets it at its next report."""
    print_view(perform(person(), "steer", **arguments))


@click.command("stop")
@click.argument("id")
@click.option("--reason", help="Why, for the record.")
@_attempt
@options.change_flags
def stop(**arguments: Any) -> None:
    """Stop work that is approved, running or lost."""
    print_view(perform(person(), "stop", **arguments))
