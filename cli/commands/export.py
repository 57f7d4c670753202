"""The commands that move pauses between stores: export and import."""

import sys
from contextlib import suppress
from typing import BinaryIO, get_args

import anyio
import click

from ...core import Continuations, Refusal
from ...core.errors import Unwritable, innermost
from ...core.maintenance.export import Admission
from ...core.text import visible
from ...server import audit, export_file
from ...server.wiring import client_of, open_service
from .. import invocation
from ..connection import command_settings, run_on_store
from ..ui import terminal, wording
from ..ui.output import print_json
from ..ui.terminal import counting

_KEYS_NOTE = "API keys and sign-ins are not part of an export. Make new keys with: pausemesh key add"


@click.command("export")
@click.option("--audit", "as_audit", is_flag=True, help="Write CSV for people, which cannot be imported.")
@click.option(
    "--since",
    metavar="DAY",
    help="With --audit: only what was asked, answered or finished from this day on, in UTC.",
)
@click.option("--until", metavar="DAY", help="With --audit: the same, up to and on this day.")
def export(as_audit: bool, since: str | None, until: str | None) -> None:
    """Write every pause to standard output, as JSON Lines.

    API keys and sign-ins are left out. With a team's server, --audit works for an approver.
    """
    if (since or until) and not as_audit:
        raise click.UsageError("--since and --until need --audit. An export always has every pause.")
    period = audit.Period.of(since, until)
    settings = command_settings(allow_server=as_audit)

    async def write() -> int | None:
        # Write bytes, so that no console changes the encoding or the line endings.
        out = sys.stdout.buffer
        if settings.url:
            async with client_of(settings) as client:
                async for chunk in client.audit(*period):
                    out.write(chunk)
            return out.flush()
        async with open_service(settings) as service:
            with suppress(Unwritable):
                await service.sweep()
            with counting("Exporting") as progress:
                if as_audit:
                    lines = audit.lines(service.store.log, progress.advance, period)
                else:
                    lines = export_file.lines(service.store, progress.advance)
                async for line in lines:
                    out.write(line)
                out.flush()
        return progress.count

    try:
        count = anyio.run(write)
    except Exception as error:
        # Even with --json, standard output is the file.
        if isinstance(refusal := innermost(error), Refusal):
            raise invocation.CommandFailed(f"{refusal} The export is incomplete.") from None
        raise
    if count is not None:
        terminal.tell(f"Exported {wording.plural(count, 'pause')}.")
    if not as_audit:
        terminal.tell(_KEYS_NOTE)


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--moved", is_flag=True, help="The old store is retired, so import unfinished pauses too.")
@click.option(
    "--max-line",
    type=click.IntRange(1, 1024 * 1024),
    default=export_file.LONGEST_LINE // export_file.MIB,
    show_default=True,
    metavar="MIB",
    help="The longest line to read.",
)
def import_(file: BinaryIO, moved: bool, max_line: int) -> None:
    """Read an export into this store. FILE may be - for standard input.

    It is safe to repeat: what is already here is left as it is.
    """
    if file.isatty():
        raise invocation.Misuse("Standard input is a terminal. Pipe an export into it, or name a file.")
    settings = command_settings()
    reading = export_file.Import(moved=moved, longest_line=max_line * export_file.MIB)

    async def read(service: Continuations) -> None:
        with counting("Importing") as progress:
            await reading.run(service.store, file, progress.advance)

    try:
        run_on_store(settings, read)
    except BaseException as error:
        cause = innermost(error)
        if reading.line and isinstance(cause, Refusal):
            _report_stop(reading, cause)
            raise click.exceptions.Exit(1) from None
        if reading.line:
            terminal.tell(_progress_so_far(reading))
        raise
    if invocation.wants_json():
        print_json(_counts(reading))
        return
    terminal.say(f"Imported: {_in_words(reading)}.")
    if reading.revoked:
        terminal.say(f"Revoked, as in the source: {', '.join(sorted(reading.revoked))}.")
    if settings.store_address == "memory:":
        terminal.tell("A memory: store ends with this command, so the file was only checked.")
    elif reading.tally["added"]:
        terminal.tell(_KEYS_NOTE)


def _counts(reading: export_file.Import) -> dict[str, int]:
    return {name: reading.tally[name] for name in get_args(Admission)}


def _in_words(reading: export_file.Import) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in _counts(reading).items())


def _progress_so_far(reading: export_file.Import) -> str:
    return (
        f"The earlier lines were imported: {_in_words(reading)}. It is safe to import the whole file again."
    )


def _report_stop(reading: export_file.Import, cause: Refusal) -> None:
    refusal = Refusal(cause.code, f"At line {reading.line}: {cause.message}")
    if invocation.wants_json():
        print_json(refusal.to_json() | {"line": reading.line} | _counts(reading))
    else:
        terminal.tell(visible(f"pausemesh: {refusal} {_progress_so_far(reading)}", one_line=True))
