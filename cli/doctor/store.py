"""Checks of the store, of undelivered notices, and of what snapshots need. They create and send nothing."""

import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from ...core import Refusal
from ...core.maintenance import upkeep
from ...server import notices
from ...server.settings import PREFIX, Settings, SettingsError
from ...server.wiring import open_service
from ..ui.terminal import counting
from ..ui.wording import time_distance
from .findings import Finding, Installation, fault, ok, skipped, warning
from .settings import check_access, unusable_folder

_NO_SETTINGS = skipped("The settings are wrong.")
_ELSEWHERE = "set `store` to another file"
# If a sender dies, another takes over well within this time.
_DELIVERY_GRACE = timedelta(seconds=30)
_MAX_NAMED = 20
_GIT_SECONDS = 10


async def check_store(installation: Installation) -> list[Finding]:
    if (settings := installation.settings) is None:
        return [_NO_SETTINGS]
    if settings.store_address == "memory:":
        return [warning("A memory: store ends with its process.", "Set `store` to a file to keep pauses.")]
    file = _store_file(settings)
    if file and (finding := _before_opening(file)):
        return [finding]
    try:
        async with open_service(settings) as service:
            await service.store.check()
    except Refusal as refusal:
        cause, _, advice = refusal.message.rpartition(". ")
        return [fault(f"{cause}.", advice) if cause else fault(advice, f"Repair it, or {_ELSEWHERE}.")]
    return [
        ok(f"{file or 'The store'} opens, and is in this release's format."),
        *(check_access(file) if file else []),
    ]


def _store_file(settings: Settings) -> Path | None:
    return path if (path := Path(settings.store_address).expanduser()).is_absolute() else None


def _is_not_created(settings: Settings) -> bool:
    return (file := _store_file(settings)) is not None and not file.exists()


def _before_opening(file: Path) -> Finding | None:
    if problem := unusable_folder(file.parent, _ELSEWHERE):
        return problem
    if not file.exists():
        return ok(f"{file} will be created at first use.")
    if not os.access(file, os.R_OK | os.W_OK):
        return fault(f"You cannot read and write {file}.", f"Give yourself access to it, or {_ELSEWHERE}.")
    return None


async def check_logs(installation: Installation) -> list[Finding]:
    if (settings := installation.settings) is None:
        return [_NO_SETTINGS]
    if _is_not_created(settings):
        return [ok("There are no pauses yet.")]
    found: list[Finding] = []
    wrong = 0
    newer: list[str] = []
    fix = "Do not act on it. Restore a backup. If the history is intact, export and import it instead."
    async with open_service(settings) as service:
        with counting("Verifying") as progress:
            async for id, problem in upkeep.verify(service.store.log):
                progress.advance()
                if problem == upkeep.NEWER:
                    newer.append(id)
                    continue
                wrong += problem is not None
                if problem and wrong <= _MAX_NAMED:
                    found.append(fault(f"{id}: {problem}.", fix))
    if wrong > _MAX_NAMED:
        found.append(fault(f"And {wrong - _MAX_NAMED:,} more, of {progress.count:,}.", "Restore a backup."))
    found = found or [ok(f"Every pause matches its history ({progress.count - len(newer):,} checked).")]
    if newer:
        named = ", ".join(newer[:_MAX_NAMED]) + (", …" if len(newer) > _MAX_NAMED else "")
        found.append(
            warning(
                f"Skipped, as they are from a newer release: {len(newer):,} ({named}).", "Upgrade PauseMesh."
            )
        )
    return found


async def check_notices(installation: Installation) -> list[Finding]:
    if (settings := installation.settings) is None:
        return [_NO_SETTINGS]
    try:
        notices.check(settings)
    except SettingsError as error:
        return [fault(str(error), "Correct it or remove it.")]
    if _is_not_created(settings):
        return [ok("No notices are waiting.")]
    try:
        async with open_service(settings) as service:
            backlog = await notices.backlog(settings, service)
    except Refusal as refusal:
        if refusal.code not in ("STORE_UNAVAILABLE", "UNSUPPORTED_VERSION"):
            raise
        return [skipped("The store cannot be read.")]
    return [_check_backlog(each) for each in backlog] or [ok("No destination is set.")]


async def switch_on_webhook(installation: Installation) -> list[Finding]:
    if (settings := installation.settings) is None:
        return [_NO_SETTINGS]
    if not settings.webhook_url or _is_not_created(settings):
        return [skipped("There is no webhook to switch on.")]
    async with open_service(settings) as service:
        await notices.switch_on(settings, service)
    return [ok("webhook: switched on.")]


def _check_backlog(backlog: notices.Backlog) -> Finding:
    in_all = f" Given up in all: {backlog.given_up:,}." if backlog.given_up else ""
    if backlog.gone_at:
        return fault(
            f"{backlog.destination}: switched off by its 410 Gone {time_distance(backlog.gone_at)} ago. "
            f"{backlog.waiting:,} undelivered.{in_all}",
            "Change or remove `webhook_url`. Or, to send them anyway: pausemesh doctor --webhook-on",
        )
    if backlog.not_before and backlog.waiting:
        return warning(
            f"{backlog.destination}: {backlog.waiting:,} undelivered, since its Retry-After asks for nothing "
            f"before {backlog.not_before:%Y-%m-%d %H:%M:%S} UTC.{in_all}",
            "`pausemesh serve` sends them then. To end the wait: pausemesh doctor --webhook-on",
        )
    if not backlog.waiting and backlog.last_error:
        return warning(
            f"{backlog.destination}: {backlog.last_error.rstrip('.')}.{in_all}",
            "It is not sent again. Check the destination, and look for missed pauses with: pausemesh list",
        )
    if not backlog.waiting:
        return ok(f"{backlog.destination}: no notices are waiting.{in_all}")
    age = f", the oldest for {time_distance(backlog.oldest)}" if backlog.oldest else ""
    message = f"{backlog.destination}: {backlog.waiting:,} undelivered{age}.{in_all}"
    if backlog.last_error:
        return fault(
            f"{message} The last error: {backlog.last_error.rstrip('.')}.",
            "Check its address and that it is up. `pausemesh serve` keeps trying.",
        )
    recent = backlog.oldest is not None and datetime.now(UTC) - backlog.oldest < _DELIVERY_GRACE
    return (warning if recent else fault)(message, "Keep `pausemesh serve` running to send them.")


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
        return [_NO_SETTINGS]
    if settings.pool_address.startswith("s3://"):
        return [await _check_bucket(settings), *_missing_roots(settings)]
    return [*_check_pool_folder(Path(settings.pool_address)), *_missing_roots(settings)]


def _check_pool_folder(pool: Path) -> list[Finding]:
    if problem := unusable_folder(pool, f"set {PREFIX}SNAPSHOTS to another folder"):
        return [problem]
    if not pool.exists():
        return [ok(f"{pool} will be created for the first snapshot.")]
    return check_access(pool) or [ok(f"{pool} can be written.")]


async def _check_bucket(settings: Settings) -> Finding:
    from ...store.pool.bucket import Bucket

    try:
        # No prefix has this name, so the listing is empty however much the bucket holds.
        await run_sync(Bucket(settings.pool_address, os.environ).listing, "doctor")
    except Refusal as refusal:
        return fault(refusal.message, f"Fix that, or unset {PREFIX}SNAPSHOTS to use a folder.")
    return ok(f"{settings.pool_address} can be listed. Writing was not tried.")


def _missing_roots(settings: Settings) -> list[Finding]:
    return [
        warning(f"The root {root} is not a folder.", f"Make it, or take it out of {PREFIX}WORKSPACE_ROOTS.")
        for root in settings.workspace_roots
        if not root.is_dir()
    ]
