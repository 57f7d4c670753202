"""The commands for API keys."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, get_args

import click

from ...core import Continuations, Refusal
from ...core.identity import keys, people, revoking
from ...core.text import visible
from .. import invocation
from ..connection import command_settings, run_on_store
from ..ui import terminal, wording
from ..ui.output import print_json, print_result
from ..ui.tables import print_list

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
    help="An agent asks and acts. A host's MCP forms also count as a person's answer. An approver answers. "
    "An auditor reads everything and changes nothing.",
)
@click.option(
    "--for", "person", metavar="PERSON", help="The person that an agent or host acts for, or the approver."
)
@click.option(
    "--vouches-for",
    metavar="PATTERN",
    multiple=True,
    help="Let an app answer its own questions in the name of these people, such as '*@example.com'.",
)
def add(name: str, role: keys.KeyRole, person: str | None, vouches_for: tuple[str, ...]) -> None:
    """Print a new key, once. It replaces the key that NAME has."""

    async def work(service: Continuations) -> tuple[bool, keys.ApiKey, str]:
        store = service.store
        if person and role != "approver" and await people.is_revoked(store, person):
            raise Refusal("NOT_ALLOWED", f"{person} is revoked. First run: pausemesh key reinstate {person}")
        rotated = any(each.name == name for each in await keys.every(store))
        patterns = [pattern.strip() for each in vouches_for for pattern in each.split(",")]
        made, secret = await keys.add(store, name, role, person, patterns)
        if role == "approver" and await people.reinstate(store, made.caller(None).name):
            terminal.tell(f"{made.person or name} was revoked, and no longer is.")
        return rotated, made, secret

    rotated, made, secret = _on_store(work)
    if invocation.wants_json():
        print_json(made.to_json() | {"key": secret, "rotated": rotated})
        return
    terminal.say(secret)
    whose = f", {words}" if (words := _whose(made)) else ""
    replaced = " The previous key no longer works." if rotated else ""
    terminal.tell(f"This is the {role} key of {name}{whose}. It is not shown again.{replaced}")


@invocation.shared_options
@key.command("list")
def list_keys() -> None:
    """List the names and roles that have a key."""
    found = _on_store(lambda service: keys.every(service.store))
    columns = {
        "ROLE": [str(each.role) for each in found],
        "CREATED": [wording.local_time(each.created_at) for each in found],
        "NAME": [each.name + (f" ({words})" if (words := _whose(each)) else "") for each in found],
    }
    if_empty = "There are no keys. Make one with: pausemesh key add NAME --role agent"
    print_list([each.to_json() for each in found], columns, if_empty)


@invocation.shared_options
@key.command("revoke")
@click.argument("name")
def revoke(name: str) -> None:
    """End a key, or all of a person's access, at once. Their pauses are kept.

    For an approver's key, or a person's name, that is every key of theirs, their sign-ins, sign-on and Slack.
    Their approvals of what is still waiting stop counting. To replace one lost key, use `key add`.
    """
    done = _on_store(lambda service: revoking.revoke(service, name))
    if invocation.wants_json():
        named = next((key.to_json() for key in done.keys if key.name == name), {"name": name})
        whole = {"person": done.person, "keys": [key.name for key in done.keys], "sign_ins": done.sign_ins}
        whole |= {"lost_votes": done.lost_votes, "not_yet_run": done.not_yet_run}
        print_json(named | {"revoked": True} | (whole if done.person else {}))
    else:
        for key in done.keys:
            terminal.say(f"Revoked the {key.role} key of {key.name}.")
        if done.sign_ins:
            terminal.say(f"Ended {wording.plural(done.sign_ins, 'sign-in')} to the inbox.")
        if done.person:
            terminal.say(visible(f"Nobody can sign in or approve as {done.person} any more."))
        for id in done.lost_votes:
            terminal.say(f"Their approval no longer counts for {id}.")
        for id in done.not_yet_run:
            terminal.say(f"They approved {id}, which has not run yet. To prevent that: pausemesh stop {id}")
    if done.warning:
        terminal.tell(visible(done.warning, one_line=True))


@invocation.shared_options
@key.command("reinstate")
@click.argument("person")
def reinstate(person: str) -> None:
    """Let a revoked PERSON sign on and use Slack again. Their keys and approvals stay revoked."""
    if not _on_store(lambda service: people.reinstate(service.store, person)):
        raise Refusal("NOT_FOUND", "Nobody with this name is revoked. Check the spelling.")
    print_result({"person": person, "revoked": False}, f"{person} is no longer revoked.")


def _whose(key: keys.ApiKey) -> str:
    vouches = f"vouching for {' and '.join(key.vouches_for)}" if key.vouches_for else None
    return ", ".join(filter(None, [key.person and f"for {key.person}", vouches]))


def _on_store(work: Callable[[Continuations], Awaitable[T]]) -> T:
    settings = command_settings()
    if settings.store_address == "memory:":
        raise invocation.Misuse("A memory: store ends with this command, and its keys with it. Use a file.")
    return run_on_store(settings, work)
