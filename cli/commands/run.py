"""The command `run`: ask for approval of a command, wait, and run it once."""

import asyncio
import json
import math
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import click

from ...core import Claimed, Continuation, Operations, Refusal, earlier_runs
from ...core.display.summaries import status_word
from ...core.errors import innermost
from ...core.identity.demands import in_words
from ...core.masking import masked
from ...core.model import Until
from ...core.text import visible
from ...core.times import format_duration
from ...library.call import Gate, deadline_after
from ...library.worker import Lease, Worker
from .. import connection, options
from ..invocation import wants_json
from ..ui import terminal, wording
from .process import CommandOutcome, Program, Supervisor, collecting_signals, signal_name

_NO_CODE = 125
"""The exit code of `run` when it has no exit code of the command to pass on."""
_WORD = {"type": "string", "pattern": r"^[^\x00]*$"}
_ABSOLUTE = r"^(?:[A-Za-z]:[\\/]|[\\/]{2})[^\x00]*$" if os.name == "nt" else r"^/[^\x00]*$"
_ARGUMENTS_SCHEMA = {
    "type": "object",
    "properties": {
        "argv": {"type": "array", "minItems": 1, "prefixItems": [_WORD | {"minLength": 1}], "items": _WORD},
        "cwd": {"type": "string", "pattern": _ABSOLUTE},
    },
    "required": ["argv", "cwd"],
    "additionalProperties": False,
}


@dataclass(frozen=True, slots=True)
class _Request:
    command: Program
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
    """Splits the arguments at `--`. Click would take a stray word for the program, and its flags for ours."""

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
    "-k", "--idempotency-key", metavar="KEY", help="With the same key, the command never runs twice."
)
@click.option("--timeout", type=options.duration, help="Stop waiting for the approval after this long.")
@click.option(
    "--lease",
    type=options.duration,
    help="How soon the work counts as lost if this process dies. Default: 1m.",
)
@click.option(
    "--grace",
    type=options.duration,
    default="10s",
    help="How long a stopped command has to exit. Default: 10s.",
)
@options.request_flags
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

    Exits with the command's code, or with the recorded code if it has already run under this key. If there is
    none (denied, expired, still waiting, running elsewhere, outcome unknown, workspace changed), it says why
    and exits with 125.
    """
    if accept_drift and pause["workspace"] is None:
        raise click.UsageError("--accept-drift needs --workspace.")
    if pause["idempotency_key"] is None:
        pause["idempotency_key"] = f"run-{secrets.token_hex(8)}"
    try:
        command = Program(argv, str(Path.cwd()))
    except OSError as error:
        _note(f"The working directory cannot be read: {error.strerror}. Change to one that exists.")
        raise click.exceptions.Exit(_NO_CODE) from None
    asked = {"action": command.to_action(), "gate": {"origin": {"gate": "run"}}}
    request = _Request(command, pause | asked, timeout, lease, grace, accept_drift)
    try:
        _check_lease(lease)
        with collecting_signals() as signals:
            # `Worker` does the retrying here, because it stops on a signal.
            end = connection.run(
                connection.AGENT, lambda operations: _ask_and_run(operations, request, signals), retry=False
            )
    except Exception as error:
        if not isinstance(refusal := innermost(error), Refusal):
            raise
        end = _Exit(None, refusal, f"Not run. {refusal}")
    if end.why:
        _note(end.why)
    if wants_json():
        with suppress(OSError):
            terminal.tell(json.dumps(end.about.to_json()))
    raise click.exceptions.Exit(_NO_CODE if end.code is None else end.code)


def _check_lease(lease: timedelta | None) -> None:
    """Check this before asking. If the claim refused it, a person's approval would be wasted."""
    if lease is None:
        return
    most = connection.effective_access(connection.AGENT)[1]
    if not timedelta(0) < lease <= most:
        raise click.UsageError(f"--lease must be above zero and at most {format_duration(most)}.")


async def _ask_and_run(operations: Operations, request: _Request, signals: list[int]) -> _Exit:
    async def announce(view: Continuation, waits: bool) -> None:
        needs = f"{view.approvals} approvals" if view.approvals else "approval"
        if view.demands and view.needs:
            needs = f"approval ({in_words(view.needs)})"
        _note(f"Waiting for {needs} of {view.id}: {request.command}")

    gate = Gate(worker := _InterruptibleWorker(operations, _note, signals=lambda: len(signals)), announce)
    view = await worker.retrying(lambda: _pause(operations, request.pause))
    view = await gate.wait(
        view, deadline_after(None if request.timeout is None else request.timeout.total_seconds())
    )
    if view.status == "pending" or (signals and view.work == "unclaimed"):
        cause = f"Got {signal_name(signals[0])}" if signals else "The timeout passed"
        again = f"Run this again with -k {request.pause['idempotency_key']} to continue"
        return _Exit(None, view, f"Not run. {cause}, and {view.id} is still {status_word(view)}. {again}.")
    try:
        claimed = await gate.claim(view, lease=request.lease, accept_drift=request.accept_drift or None)
    except Refusal as refusal:
        if refusal.code == "WORKSPACE_CHANGED":
            return _Exit(None, refusal, f"Not run. {refusal} To see how it differs: pausemesh diff {view.id}")
        if refusal.continuation is None or refusal.continuation.work == "unclaimed":
            raise
        return _exit_without_running(refusal.continuation)
    return await _run_claimed(Lease(worker, claimed, request.lease), claimed, request, signals)


async def _pause(operations: Operations, asked: dict[str, Any]) -> Continuation:
    """A question that a restore ended gets a successor, under a key that every repeat derives alike."""
    view = await _pause_under_key(operations, asked)
    while earlier_runs.ended_by_restore(view):
        message = asked["message"] + earlier_runs.REMARK_AFTER_A_RESTORE
        successor = {"message": message, "idempotency_key": f"run-after-{view.id}"}
        view = await _pause_under_key(operations, asked | successor)
    return view


async def _pause_under_key(operations: Operations, asked: dict[str, Any]) -> Continuation:
    try:
        return await operations.perform("pause", asked | {"arguments_schema": _ARGUMENTS_SCHEMA})
    except Refusal as refusal:
        if refusal.code != "IDEMPOTENCY_CONFLICT":
            raise
    # An earlier release sent no schema, and its keys must still find their questions.
    return await operations.perform("pause", asked)


class _InterruptibleWorker(Worker):
    async def wait(self, view: Continuation, deadline: float, until: Until | None = None) -> Continuation:
        """A signal or the deadline ends the wait even during an outage, and then `view` is returned."""
        waiting = asyncio.create_task(super().wait(view, math.inf, until))
        while not (waiting.done() or self.signals()) and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([waiting], timeout=min(left, 0.2))
        if waiting.cancel():
            await asyncio.wait([waiting])
        return view if waiting.cancelled() else waiting.result()


async def _run_claimed(lease: Lease, claimed: Claimed, request: _Request, signals: list[int]) -> _Exit:
    who = ", ".join(each["name"] for each in claimed.approved_by or [claimed.answered_by] if each)
    try:
        command = _approved_program(claimed)
    except ValueError as error:
        why = f"Not run. {who} edited the arguments, and {error}. Ask again with a new key."
        ending = CommandOutcome("failed", {"error": why})
    else:
        edited = "" if command == request.command else ", who edited the command"
        _note(f"Approved by {who}{edited}. Running: {command}")
        ending = await Supervisor(lease, signals, _note).run(command, request.grace)
    code = _exit_code(ending.outcome, ending.result)
    if "error" in ending.result:
        _note(ending.result["error"])
    elif "signal" in ending.result:
        _note(f"The command was ended by {ending.result['signal']}.")
    elif ending.outcome == "stopped":
        _note(f"The command was stopped, and exited with {ending.result['exit_code']}.")
    try:
        return _Exit(code, await lease.report(ending.outcome, ending.result))
    except Refusal as refusal:
        return _Exit(code, refusal, f"The outcome ({ending.outcome}) could not be recorded. {refusal}")


def _exit_without_running(view: Continuation) -> _Exit:
    """Explain why this process does not run the command, and give the recorded exit code if there is one."""
    if (code := _exit_code(view.work, view.result)) is not None and view.work not in ("held", "lost"):
        return _Exit(
            code, view, f"Not run again. {view.id} is {status_word(view)}, with the exit code {code}."
        )
    match status_word(view):
        case "denied":
            by = f" by {view.answered_by['name']}" if view.answered_by else ""
            what, detail = f"was denied{by}", view.answer.get("comment")
        case "cancelled" | "stopped" as word:
            what, detail = f"was {word}", view.reason
        case "expired":
            what, detail = "expired before it was approved", None
        case "running":
            what, detail = "is running in another process, unless that has just died", None
        case "lost":
            what = "was started but stopped reporting, so the outcome is unknown"
            detail = "Check whether it took effect. To run it again, use a new key."
        case word:
            what = f"is {word}, with no exit code recorded"
            detail = view.result and wording.value(view.result)
    lead = "Not run again" if view.attempt else "Not run"
    return _Exit(None, view, f"{lead}. {view.id} {what}." + (f" {detail}" if detail else ""))


def _approved_program(view: Continuation) -> Program:
    """Check the action's shape, since a question without a schema takes any edit. Raises `ValueError`."""
    arguments: dict[str, Any] = view.action["arguments"] if view.action else {}
    if arguments.keys() != {"argv", "cwd"}:
        raise ValueError("they must have `argv` and `cwd`, and nothing else")
    argv, cwd = arguments["argv"], arguments["cwd"]
    words = cast("list[Any]", argv) if isinstance(argv, list) else []
    if not words or not all(map(_is_word, words)) or not words[0]:
        raise ValueError("`argv` must be a list of strings that begins with a program")
    if not _is_word(cwd) or not Path(cwd).is_absolute():
        raise ValueError("`cwd` must be an absolute path")
    return Program(tuple(words), cwd)


def _exit_code(outcome: str | None, result: Any) -> int | None:
    """The exit code for a recorded outcome. The run that recorded it and every later one give the same."""
    match result:
        case {"exit_code": int(code)} if not isinstance(code, bool):
            # A command that was stopped may well exit with 0, and a script must not go on after it.
            return code if code != 0 or outcome == "done" else None
        case _:
            return None


def _is_word(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _note(text: str) -> None:
    # A closed standard error is no reason to abandon a command.
    with suppress(OSError):
        terminal.tell(f"pausemesh: {visible(masked(text), one_line=True)}")
