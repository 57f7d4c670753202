"""The command that backs up a SQLite store, and restores one."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import click

from ...core.maintenance.restoring import Ending
from ...core.text import visible
from ...server import backups
from ...store.sqlite.backups import back_up
from .. import invocation
from ..connection import command_settings
from ..ui import terminal
from ..ui.output import print_json
from ..ui.wording import plural

_ENDINGS: dict[Ending, tuple[str, str]] = {
    "cancelled": ("waiting question", "cancelled"),
    "stopped": ("unused answer", "stopped"),
    "lost": ("run", "closed as lost"),
    "forgotten": ("remembered approval", "forgotten"),
}


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--restore", is_flag=True, help="Replace the store with the backup in FILE.")
@click.option("--yes", "-y", is_flag=True, help="With --restore: do not ask first.")
def backup(file: Path, restore: bool, yes: bool) -> None:
    """Copy a SQLite store to a new file, or restore it from one.

    A backup can be taken while the store is in use. A restore cannot. It ends everything that is unfinished
    in the backup, because that may have run since, and it keeps the replaced file.
    """
    if yes and not restore:
        raise click.UsageError("--yes needs --restore. A backup asks nothing.")
    store = backups.store_file(command_settings())
    if restore:
        _restore(file, store, yes)
        return
    back_up(store, file)
    size = file.stat().st_size
    _print({"store": str(store), "backup": str(file), "bytes": size}, f"Backed up {store} to {file}.")


def _restore(file: Path, store: Path, yes: bool) -> None:
    def confirm(count: int) -> None:
        if yes:
            return
        said = (
            f"{file} has {plural(count, 'pause')}, and will replace {store}. What happened since the backup "
            "is forgotten, and what is unfinished in it is ended."
        )
        terminal.tell(visible(said, one_line=True))
        if not terminal.is_interactive():
            raise invocation.Misuse("Nothing was changed. To restore it without being asked, add --yes.")
        if not terminal.confirm("Restore it?"):
            raise invocation.CommandFailed("Nothing was changed.")

    if not file.is_file():
        raise invocation.CommandFailed(f"There is no file {file}. Nothing was changed.")
    report = backups.restore(file, store, confirm)
    result: dict[str, object] = {
        "store": str(store),
        "backup": str(file),
        "replaced": report.replaced and str(report.replaced),
        "ended": {name: report.ended[name] for name in get_args(Ending)},
        "revocations": asdict(report.revocations) | {"complete": report.revocations_unknown is None},
    }
    _print(result, f"Restored {store} from {file}.", *_in_words(report))
    if why := report.revocations_unknown:
        terminal.tell(
            f"Keys and people that were revoked since the backup may have access again, because {why}. "
            "Check `pausemesh key list`, and revoke them again before you start a server."
        )


def _in_words(report: backups.RestoreReport) -> Iterator[str]:
    for ending, (noun, verb) in _ENDINGS.items():
        if count := report.ended[ending]:
            yield f"  {plural(count, noun)} {verb}"
    yield "A call that was first asked after the backup is asked again, with no warning that it may have run."
    kept = report.revocations
    for lead, names in (
        ("People who stay revoked", kept.people),
        ("Keys that stay revoked", kept.revoked_keys),
        ("Keys that keep their newer secret", kept.rotated_keys),
        ("Keys that are not in the backup, and must be added again", kept.missing_keys),
    ):
        if names:
            yield f"{lead}: {', '.join(names)}"
    yield "Everyone must sign in to the inbox again."
    if report.replaced:
        yield f"The replaced store is kept as {report.replaced}"


def _print(result: dict[str, object], *lines: str) -> None:
    if invocation.wants_json():
        print_json(result)
    else:
        for line in lines:
            terminal.say(visible(line, one_line=True))
