"""The commands for a pause's snapshot: diff and restore."""

from collections.abc import Iterator

import click

from ...core import Continuation, Operations
from ...core.text import visible
from ...core.workspaces import Drift
from ...server.local_user import person
from .. import options
from ..connection import perform, run
from ..invocation import Misuse
from ..ui import wording
from ..ui.output import print_result

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command("diff")
@click.argument("id")
@options.workspace("Compare this directory, such as a restored copy, and not the original.")
@click.option("--outcome", is_flag=True, help="Show what the work had changed by its final report.")
def diff(id: str, workspace: str | None, outcome: bool) -> None:
    """Show what changed in the workspace since the pause.

    Exits with 0 whether or not it differs. In a script, read `changed` from --json.
    """
    if outcome and workspace is not None:
        raise Misuse("--outcome compares two snapshots, and no directory. Leave out --workspace.")

    async def compare(operations: Operations) -> Drift:
        full_id = await operations.resolve(id)
        return await operations.diff(full_id, workspace=workspace, outcome=outcome)

    drift = run(person(), compare)
    when = "during the work" if outcome else "since the pause"
    print_result(drift.to_json(), "\n".join(_differences(drift, when)))


@click.command("restore")
@click.argument("id")
@click.option(
    "--into",
    required=True,
    metavar="DIR",
    callback=options.directory,
    help="A new or empty directory, or a clean clone.",
)
@click.option("--home", is_flag=True, help="Also restore the agent's own files under your home directory.")
@click.option("--outcome", is_flag=True, help="Restore the snapshot that the final report took.")
def restore(id: str, into: str, home: bool, outcome: bool) -> None:
    """Rebuild a pause's workspace, and say what is missing from it."""
    view = perform(person(), "restore", id=id, into=into, home=home, outcome=outcome)
    print_result(view.to_json(), "\n".join(visible(line, one_line=True) for line in _restored(view)))


def _differences(drift: Drift, when: str) -> Iterator[str]:
    where = visible(drift.workspace, one_line=True)
    yield f"Changed in {where} {when}:" if drift.changed else f"Nothing changed in {where} {when}."
    for note in drift.notes:
        yield f"  {visible(note, one_line=True)}"
    for each in drift.changes:
        why_no_patch = f"  ({each.no_patch})" if each.no_patch else ""
        yield f"  {each.change:8}  {visible(each.path, one_line=True)}{why_no_patch}"
    for patch in filter(None, (each.patch for each in drift.changes)):
        yield ""
        for line in visible(patch.replace("\r\n", "\n")).removesuffix("\n").split("\n"):
            yield click.style(line, fg=_COLOURS.get(line[:1]))


def _restored(view: Continuation) -> Iterator[str]:
    assert view.restored is not None
    how = "The copy is exact." if view.restored["exact"] else "The copy lacks:"
    yield f"Restored {view.id} into {view.restored['into']}. {how}"
    for gap in view.restored["missing"]:
        yield f"  {wording.gap(gap)}"
