"""The command that puts back what one tool call changed."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click

from ...adapters.workspace.checkpoints.survey import shown
from ...adapters.workspace.checkpoints.undoing import FORCE_HELPS, UNSAVED_NOW, FileStep, UndoPlan
from ...core.text import shorten, visible
from ...gate.policies import Policies
from ...gate.undo import Undo
from .. import invocation
from ..ui import terminal, wording
from ..ui.output import print_json

_MOST_SHOWN = 40
_SOMEONE_ELSE = "This is all that changed while the command ran, so some of it may be someone else's work."
_UNCERTAIN = "The host never said that this call ended, so these changes may have been made after it."


@click.command("undo")
@click.argument("id", required=False)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option(
    "--force", is_flag=True, help="Also put back files that have changed again. They are saved first."
)
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write the saved files into this folder.",
)
def undo(id: str | None, yes: bool, force: bool, into: Path | None) -> None:
    """Put back what one of an agent's calls changed.

    ID is from `pausemesh log`. Without it, this takes the last call in this project that destroyed
    uncommitted work. It exits with 1 if it had to leave anything alone.
    """
    undoing = Undo(Policies().activity, id, str(Path.cwd()))
    call, project = undoing.call, undoing.changes.project
    when = wording.time_with_distance(datetime.fromisoformat(call["at"]))
    _tell(f"{call['id']}, {call['host']}, {when}: {shorten(call['summary'], 200)}")
    if into is not None:
        written, left = undoing.write_into(into)
        lines = [f"Wrote {into / name}" for name in written] or ["This call has no saved files."]
        bundles = [name for name in written if name.endswith("deleted-commits.bundle")]
        lines += [
            f"To get its branches back: git fetch {(into / name).absolute()} 'refs/heads/*:refs/heads/*'"
            for name in bundles
        ]
        _finish({"undoes": call["id"], "into": str(into), "written": written}, lines, left)
        return
    plan = undoing.plan(force=force)
    steps = list(_steps(plan, project))
    for what, name in steps[:_MOST_SHOWN]:
        _tell(f"  {what:9}{name}")
    if len(steps) > _MOST_SHOWN:
        _tell(f"  and {len(steps) - _MOST_SHOWN:,} more")
    if steps and (call.get("uncertain") or undoing.changes.is_command):
        _tell(_UNCERTAIN if call.get("uncertain") else _SOMEONE_ELSE)
    if steps and not yes:
        if not terminal.is_interactive():
            raise invocation.Misuse("Nothing was changed. To undo it without being asked, add --yes.")
        if not terminal.confirm("Undo it?"):
            raise invocation.CommandFailed("Nothing was changed.")
    done = undoing.carry_out(plan)
    left = {shown(name, project): why for name, why in done.left.items()}
    changed = [{"path": name, "change": what} for what, name in steps if name not in left]
    said = f"Undone. To undo that in turn: pausemesh undo {done.id}" if changed else "Nothing was put back."
    _finish(
        {"id": done.id, "undoes": call["id"], "changed": changed},
        [said if changed or left else "All of it is back already."],
        left,
    )


def _steps(plan: UndoPlan, project: str | None) -> Iterator[tuple[str, str]]:
    yield from ((_verb(step), shown(step.path, project)) for step in plan.files if not _is_folder(step))
    for steps in plan.git.values():
        yield from (("restore", f"the staged {name}") for name in steps.entries)
        yield from (("restore", f"the branch {name}") for name in steps.branches)
        yield from (("restore", f"the stash {oid[:12]}") for oid in steps.stashes)
    if all(map(_is_folder, plan.files)):
        yield from ((_verb(step), shown(step.path, project)) for step in plan.files)


def _is_folder(step: FileStep) -> bool:
    return all(state.kind == "folder" for state in (step.now, step.wanted) if state)


def _verb(step: FileStep) -> str:
    return "remove" if step.wanted is None else "replace" if step.now else "restore"


def _finish(result: dict[str, object], lines: list[str], left: dict[str, str]) -> None:
    if invocation.wants_json():
        print_json(result | {"left": [{"path": name, "why": why} for name, why in left.items()]})
    else:
        for line in (*lines, *(f"Left alone: {name}, because {why}." for name, why in left.items())):
            terminal.say(visible(line, one_line=True))
        if not set(left.values()).isdisjoint(FORCE_HELPS):
            terminal.say("To put those back too, add --force. What is there now is saved first.")
        elif any(why.startswith(UNSAVED_NOW) for why in left.values()):
            terminal.say("To get the saved files without replacing anything, add --into FOLDER.")
    if left:
        raise click.exceptions.Exit(1)


def _tell(text: str) -> None:
    terminal.tell(visible(text, one_line=True))
