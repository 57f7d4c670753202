"""`pausemesh migrate`: the only command that changes the tables of a PostgreSQL store."""

import anyio
import click

from ...server.logs import configure_logs
from ...store import is_postgres, open_store
from .. import invocation
from ..ui import terminal
from ..ui.output import print_json


@click.command("migrate")
@click.option("--runtime-role", metavar="ROLE", help="Grant this PostgreSQL role what a server needs.")
def migrate(runtime_role: str | None) -> None:
    """Create or upgrade the store's tables.

    It is safe to run again, and twice at once. A SQLite file migrates itself, and is only opened.
    """
    settings = invocation.settings()
    address = settings.store_address
    if runtime_role is not None and not is_postgres(address):
        raise invocation.Misuse("--runtime-role is for PostgreSQL. Give --store a postgresql:// address.")
    configure_logs("debug" if settings.log_level == "debug" else "error")

    async def run() -> list[int]:
        if is_postgres(address):
            from ...store import postgres

            return await postgres.migrate(address, runtime_role)
        async with open_store(address):
            return []

    applied = anyio.run(run)
    if invocation.wants_json():
        print_json({"applied": applied} | ({"runtime_role": runtime_role} if runtime_role else {}))
        return
    for number in applied:
        terminal.say(f"Applied migration {number}.")
    if runtime_role:
        terminal.say(f"The role {runtime_role!r} has what a server needs.")
    terminal.say("The store is up to date.")
