"""Checks of what snapshots need: the git program, the roots and the pool."""

import os
import shutil
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from ...core import Refusal
from ...server.settings import PREFIX, Settings
from .findings import Finding, Installation, fault, ok, skipped, warning
from .settings import exposure, unusable_folder

_GIT_SECONDS = 10


async def check_git(installation: Installation) -> list[Finding]:
    # It is a fault only for those who have set workspaces up.
    settings = installation.settings
    problem = fault if settings and (settings.workspace_roots or settings.snapshots) else warning
    if (program := shutil.which("git")) is None:
        return [problem("git is not on the PATH, and workspaces need it.", "Install git.")]
    with anyio.move_on_after(_GIT_SECONDS):
        done = await anyio.run_process([program, "--version"], check=False)
        if done.returncode == 0:
            return [ok(f"{program} is {done.stdout.decode('utf-8', 'replace').strip()}.")]
    return [problem(f"{program} does not run, and workspaces need it.", "Install git again.")]


async def check_pool(installation: Installation) -> list[Finding]:
    if (settings := installation.settings) is None:
        return [skipped("The settings are wrong.")]
    if settings.pool_address.startswith("s3://"):
        return [await _bucket(settings), *_missing_roots(settings)]
    return [*_folder(Path(settings.pool_address)), *_missing_roots(settings)]


def _folder(pool: Path) -> list[Finding]:
    if problem := unusable_folder(pool, f"set {PREFIX}SNAPSHOTS to another folder"):
        return [problem]
    if not pool.exists():
        return [ok(f"{pool} will be made for the first snapshot.")]
    return exposure(pool) or [ok(f"{pool} can be written.")]


async def _bucket(settings: Settings) -> Finding:
    from ...store.pool.bucket import Bucket

    try:
        # No prefix has this name, so the listing is empty however much the bucket holds.
        await run_sync(Bucket(settings.pool_address, os.environ).listing, "doctor")
    except Refusal as refusal:
        return fault(refusal.message, f"Put that right, or unset {PREFIX}SNAPSHOTS to use a folder.")
    return ok(f"{settings.pool_address} can be listed. Writing was not tried.")


def _missing_roots(settings: Settings) -> list[Finding]:
    return [
        warning(f"The root {root} is not a folder.", f"Make it, or take it out of {PREFIX}WORKSPACE_ROOTS.")
        for root in settings.workspace_roots
        if not root.is_dir()
    ]
