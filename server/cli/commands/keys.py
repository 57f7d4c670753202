"""The commands for API keys."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, get_args

import anyio
import click

from ....core import Store
from ....core.identity import keys
from ...logs import configure_logs
from ...wiring import open_service
from .. import invocation
from ..ui import terminal, wording
from ..ui.output import print_json
from ..ui.tables import table

T = TypeVar("T")


@click.group("key")
def key() -> None:
    """Add, list and revoke the API keys of `serve`."""


@invocation.shared_options
@key.command("add")
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(get_args(keys.KeyRole)),
    required=True,
    help="An agent asks and acts. A host's MCP forms also count as a person's answer. An approver answers.",
)
def add(name: str, role: keys.KeyRole) -> None:
    """Print a new key, once. It replaces the key that NAME has."""

    async def work(store: Store) -> tuple[bool, keys.ApiKey, str]:
        rotated = any(each.name == name for each in await keys.every(store))
        return rotated, *await keys.add(store, name, role)

    rotated, made, secret = _on_store(work)
    if invocation.wants_json():
        print_json(made.to_json() | {"key": secret, "rotated": rotated})
        return
    terminal.say(secret)
    replaced = " The one before it no longer works." if rotated else ""
    terminal.tell(f"This is the {role} key of {name}. It is not shown again.{replaced}")


@invocation.shared_options
@key.command("list")
def list_keys() -> None:
    """List the names and roles that have a key."""
    found = _on_store(keys.every)
    if invocation.wants_json():
        print_json({"items": [each.to_json() for each in found]})
    elif found:
        columns = {
            "ROLE": [str(each.role) for each in found],
            "CREATED": [wording.local_time(each.created_at) for each in found],
            "NAME": [each.name for each in found],
        }
        terminal.say(table(columns, coloured="", wrap=True))
    else:
        terminal.tell("There are no keys. Make one with: pausemesh key add NAME --role agent")


@invocation.shared_options
@key.command("revoke")
@click.argument("name")
def revoke(name: str) -> None:
    """Stop NAME's key from working, at once. Its continuations stay."""
    revoked = _on_store(lambda store: keys.revoke(store, name))
    if invocation.wants_json():
        print_json(revoked.to_json() | {"revoked": True})
    else:
        terminal.say(f"Revoked the {revoked.role} key of {revoked.name}.")


def _on_store(work: Callable[[Store], Awaitable[T]]) -> T:
    settings = invocation.settings()
    if settings.store_address == "memory:":
        raise invocation.Misuse("A memory: store ends with this command, and its keys with it. Use a file.")
    configure_logs("debug" if settings.log_level == "debug" else "error")

    async def opened() -> T:
        async with open_service(settings) as service:
            return await work(service.store)

    return anyio.run(opened)
