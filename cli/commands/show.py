"""The commands that only read: list, show and history."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import click

from ...core import Continuation, Event, Operations, Page, Refusal, Status, Work
from ...core.display.tool_calls import is_tool_call
from ...server.local_user import person
from ..connection import perform, run
from ..invocation import wants_json
from ..ui import terminal
from ..ui.output import print_json, print_view
from ..ui.tables import history_table, list_table


@click.command("list")
@click.option(
    "--status",
    type=click.Choice([*get_args(Status), "all"]),
    help="Only those with this status. pending means waiting, and resumed means answered.",
)
@click.option(
    "--work",
    type=click.Choice(get_args(Work)),
    help="Only those whose work is in this state. unclaimed means not started, and held means running.",
)
@click.option("--thread", help="Only those of this thread.")
@click.option("--for-me", is_flag=True, default=None, help="Only what waits for your answer.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="How many at most. Default: 20.")
@click.option("--cursor", help="Continue from where the last page ended.")
@click.option("--full", is_flag=True, help="With --json, do not cut long fields short.")
def list_(**arguments: Any) -> None:
    """List questions, newest first.

    By default it lists those that are unfinished, and those that ended in the last 7 days.
    """

    async def read(operations: Operations) -> Page:
        page: Page = await operations.perform("list", arguments)
        if wants_json():
            return page
        return replace(page, items=[await _with_action(operations, view) for view in page.items])

    page = run(person(), read)
    if wants_json():
        print_json(page.to_json())
        return
    terminal.say(list_table(page.items) if page.items else "Nothing to list.")
    if page.left_out:
        terminal.tell(
            f"Not shown, because they are from a newer release: {page.left_out:,}. Upgrade PauseMesh."
        )
    if page.cursor:
        terminal.tell(f"There are more. Continue with --cursor {page.cursor}")


async def _with_action(operations: Operations, view: Continuation) -> Continuation:
    """A list leaves a long action out, and the title of a tool call comes from its action."""
    if is_tool_call(view) and "action" in (view.truncated or ()):
        with suppress(Refusal):
            return replace(view, action=(await operations.get(view.id)).action)
    return view


@click.command("show")
@click.argument("id")
def show(id: str) -> None:
    """Show one question in full."""
    print_view(perform(person(), "get", id=id))


@click.command("history")
@click.argument("id")
def history(id: str) -> None:
    """Show what happened to a question, and who did it."""

    async def read(operations: Operations) -> list[Event]:
        return await operations.history(await operations.resolve(id))

    events = run(person(), read)
    if wants_json():  # Drawing a table imports Rich, which is slow.
        print_json({"events": [event.to_json() for event in events]})
    else:
        terminal.say(history_table(events))
