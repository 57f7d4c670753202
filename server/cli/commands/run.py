"""The command `run`: ask for approval of a command, wait, and run it once."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import anyio
import click

from ....core import Continuation, Operations, Refusal
from ....core.times import format_duration
from .. import connection, options
from ..invocation import innermost, wants_json
from ..ui import terminal, wording
from .process import noting_signals, signal_name
from .run_action import NO_CODE, Command, Ending, exit_code, in_force
from .run_holding import Hold, note, patiently

_LONGEST_WAIT = 60.0


@dataclass(frozen=True, slots=True)
class _Request:
    command: Command
    pause: dict[str, Any]
    timeout: timedelta | None
    lease: timedelta | None
    grace: timedelta
    accept_drift: bool


@dataclass(frozen=True, slots=True)
class _Exit:
    code: int | None
    about: Continuation | Refusal
    why: str | None = None


class _WithCommand(click.Command):
    """Left to click, a stray word of the message would become the program, and a flag of the command ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        argv = tuple(args[split + 1 :])
        if "--" not in args and not {"-h", "--help"} & set(args) and not ctx.resilient_parsing:
            ctx.fail("Put -- before the command.")
        rest = super().parse_args(ctx, args[:split])
        if not (argv and argv[0]) and not ctx.resilient_parsing:
            ctx.fail("Give the command after --.")
        ctx.params["argv"] = argv
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@click.command("run", cls=_WithCommand)
@click.argument("message")
@click.option(
    "-k", "--idempotency-key", metavar="KEY", help="Started again with this key, it never runs twice."
)
@click.option("--timeout", type=options.duration, help="Stop waiting for the approval after this long.")
@click.option("--lease", type=options.duration, help="How soon the work counts as lost if this process dies.")
@click.option(
    "--grace", type=options.duration, default="10s", help="From a stop until the kill. Default: 10s."
)
@options.request
@options.accept_drift
def run(
    argv: tuple[str, ...],
    timeout: timedelta | None,
    lease: timedelta | None,
    grace: timedelta,
    accept_drift: bool,
    **pause: Any,
) -> None:
    """Ask for approval of a command, wait, and run it once.

    Exits with the command's code, or the recorded one if it has run under this key. Where there is none
    (denied, expired, still pending, held by another, outcome unknown, workspace changed) it says why and
    exits with 125.
    """
    if accept_drift and pause["workspace"] is None:
        raise click.UsageError("--accept-drift needs --workspace.")
    if pause["idempotency_key"] is None:
        pause["idempotency_key"] = f"run-{secrets.token_hex(8)}"
    try:
        command = Command(argv, str(Path.cwd()))
    except OSError as error:
        note(f"The working directory cannot be read: {error.strerror}. Change to one that exists.")
        raise click.exceptions.Exit(NO_CODE) from None
    request = _Request(command, pause | {"action": command.to_action()}, timeout, lease, grace, accept_drift)
    try:
        _check_lease(lease)
        with noting_signals() as signals:
            # `patiently` does the repeating here, since it hears signals.
            end = connection.run(
                connection.AGENT, lambda to: _carry_out(to.operations, request, signals), retry=False
            )
    except Exception as error:
        if not isinstance(refusal := innermost(error), Refusal):
            raise
        end = _Exit(None, refusal, f"Not run. {refusal}")
    if end.why:
        note(end.why)
    if wants_json():
        with suppress(OSError):
            terminal.tell(json.dumps(end.about.to_json()))
    raise click.exceptions.Exit(NO_CODE if end.code is None else end.code)


def _check_lease(lease: timedelta | None) -> None:
    """Found out at the claim, this would have wasted a person's approval."""
    if lease is None:
        return
    most = connection.standing(connection.AGENT)[1]
    if not timedelta(0) < lease <= most:
        raise click.UsageError(f"--lease must be above zero and at most {format_duration(most)}.")


async def _carry_out(operations: Operations, request: _Request, signals: list[int]) -> _Exit:
    view = await patiently(lambda: operations.perform("pause", request.pause), signals)
    if view.status == "pending":
        needs = f"{view.approvals} approvals" if view.approvals else "approval"
        note(f"Waiting for {needs} of {view.id}: {request.command}")
        view = await _wait(operations, view, request.timeout, signals)
    if view.status == "pending" or (signals and view.work == "unclaimed"):
        cause = f"Got {signal_name(signals[0])}" if signals else "The timeout passed"
        again = f"Start this again with -k {request.pause['idempotency_key']} to go on"
        return _Exit(
            None, view, f"Not run. {cause}, and {view.id} is still {wording.standing(view)}. {again}."
        )
    if view.work != "unclaimed":
        return _standing(view)
    # With a key of this process's own, a claim whose reply was lost can be repeated: nothing has run yet.
    claim: dict[str, Any] = {"id": view.id, "action": view.action, "lease": request.lease}
    claim["accept_drift"] = request.accept_drift or None
    claim["idempotency_key"] = secrets.token_hex(16)
    try:
        claimed = await patiently(lambda: operations.perform("claim", claim), signals)
    except Refusal as refusal:
        if refusal.code == "WORKSPACE_CHANGED":
            return _Exit(None, refusal, f"Not run. {refusal} To see how it differs: pausemesh diff {view.id}")
        if refusal.continuation is None or refusal.continuation.work == "unclaimed":
            raise
        return _standing(refusal.continuation)
    return await _act(Hold(operations, claimed, request.lease, signals), claimed, request)


async def _wait(
    operations: Operations, view: Continuation, timeout: timedelta | None, signals: list[int]
) -> Continuation:
    """As it was last seen, if the time is up or a signal comes first."""
    id, refused = view.id, None
    with anyio.move_on_after(None if timeout is None else timeout.total_seconds()):
        async with anyio.create_task_group() as group:

            async def until_signalled() -> None:
                while not signals:  # noqa: ASYNC110
                    await anyio.sleep(0.2)
                group.cancel_scope.cancel()

            group.start_soon(until_signalled)
            try:
                while view.status == "pending":
                    view = await patiently(lambda: operations.wait(id, _LONGEST_WAIT), signals)
            except Refusal as refusal:
                refused = refusal  # Raised here, it would leave in an exception group.
            group.cancel_scope.cancel()
    if refused is not None:
        raise refused
    return view


async def _act(hold: Hold, claimed: Continuation, request: _Request) -> _Exit:
    who = ", ".join(each["name"] for each in claimed.approved_by or [claimed.answered_by] if each)
    try:
        command = in_force(claimed)
    except ValueError as error:
        why = f"Not run. {who} edited the arguments, and {error}. Ask again with a new key."
        ending = Ending("failed", {"error": why})
    else:
        edited = "" if command == request.command else ", who edited the command"
        note(f"Approved by {who}{edited}. Running: {command}")
        ending = await hold.run(command, request.grace)
    code = exit_code(ending.outcome, ending.result)
    if "error" in ending.result:
        note(ending.result["error"])
    elif "signal" in ending.result:
        note(f"The command was ended by {ending.result['signal']}.")
    elif ending.outcome == "stopped":
        note(f"The command was stopped, and exited with {ending.result['exit_code']}.")
    try:
        return _Exit(code, await hold.report(ending))
    except Refusal as refusal:
        return _Exit(code, refusal, f"The outcome ({ending.outcome}) could not be recorded. {refusal}")


def _standing(view: Continuation) -> _Exit:
    """Of a continuation that is not this process's to run."""
    if (code := exit_code(view.work, view.result)) is not None and view.work not in ("held", "lost"):
        return _Exit(code, view, f"Not run again. {view.id} is {view.work}, with the exit code {code}.")
    match wording.standing(view):
        case "denied":
            by = f" by {view.answered_by['name']}" if view.answered_by else ""
            what, detail = f"was denied{by}", view.answer.get("comment")
        case "cancelled" | "stopped" as word:
            what, detail = f"was {word}", view.reason
        case "expired":
            what, detail = "expired before it was approved", None
        case "held":
            what, detail = "is held by another run, which is at work or has just died", None
        case "lost":
            what = "was started and its run went silent, so the outcome is unknown"
            detail = "Check whether it took effect. To run it again, use a new key."
        case word:
            what, detail = (
                f"is {word}, with no exit code on record",
                view.result and wording.value(view.result),
            )
    lead = "Not run again" if view.attempt else "Not run"
    return _Exit(None, view, f"{lead}. {view.id} {what}." + (f" {detail}" if detail else ""))
