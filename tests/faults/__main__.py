"""`python -m faults`, from tests/. It exits with 1 if a promise broke, or a fault was never met."""

import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from . import checker, journal, tally
from .storm import Storm

_EXTRA_ROUNDS = 8


@click.command(help="Kill workers on a SQLite store, fill its disk, step its clock, replace it, then check.")
@click.option("--kills", type=click.IntRange(1), default=100, show_default=True, help="At least this many.")
@click.option("--workers", type=click.IntRange(2), default=4, show_default=True, help="Processes at a time.")
@click.option("--seed", type=int, help="Fixes the random choices, though not the timing.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="A new folder for the store and the journal. Without it they are kept only after a failure.",
)
def main(kills, workers, seed, keep):
    if keep and keep.exists():
        raise click.UsageError(f"{keep} exists. Name a new folder.")
    folder = keep or Path(tempfile.mkdtemp(prefix="pausemesh-faults-"))
    folder.mkdir(parents=True, exist_ok=True)
    seed = random.randrange(2**32) if seed is None else seed
    storm, began = Storm(folder, workers, random.Random(seed)), time.monotonic()
    # Chance can spare a short run one of the faults. It then goes on, rather than pass without it.
    for more in (kills, *[40] * _EXTRA_ROUNDS):
        storm.blow(more)
        evidence = checker.gather(storm.store, journal.read(storm.journal))
        violations, met = checker.violations(evidence), tally.met(evidence)
        if violations or all(met.values()):
            break
    result = {"seed": seed, "seconds": round(time.monotonic() - began, 1), **tally.size(evidence)}
    shown = {rule: {"count": len(found), "first": found[:5]} for rule, found in violations.items()}
    click.echo(json.dumps(result | {"met": met, "violations": shown}, indent=2))
    if violations or not all(met.values()):
        sys.exit(f"The run failed. Its store and journal are in {folder}.")
    if not keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
