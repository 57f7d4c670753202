"""Flags that several commands take, and how their values are read."""

import functools
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeVar

import click
import pydantic_core

from ..core.times import parse_duration
from . import invocation

F = TypeVar("F", bound=Callable[..., Any])

COUNT = click.IntRange(min=0)

idempotency_key = click.option("-k", "--idempotency-key", metavar="KEY", help="Makes a retry safe.")
_if_version = click.option(
    "--if-version", type=COUNT, metavar="N", help="Refuse unless the pause is at this version."
)
accept_drift = click.option(
    "--accept-drift", is_flag=True, help="Go ahead even if the workspace changed. This is recorded."
)


def change_flags(command: F) -> F:
    """Add the flags of every command that changes a pause."""
    return idempotency_key(_if_version(command))


def request_flags(command: F) -> F:
    """Add the flags that `pause` and `run` share."""
    flags = (
        click.option(
            "--approvals",
            type=click.IntRange(min=1),
            metavar="N",
            help="How many people must approve. Above 1, each needs an approver key.",
        ),
        click.option(
            "--to", multiple=True, metavar="WHO", help="A person or group who may answer. Repeatable."
        ),
        click.option(
            "--escalate-after", type=duration, help="After this long, --escalate-to may answer too."
        ),
        click.option("--escalate-to", multiple=True, metavar="WHO", help="A person or group. Repeatable."),
        click.option(
            "--no-self-approval", is_flag=True, help="The person this key acts for may not approve."
        ),
        click.option("--note", help="A note for whoever continues the work."),
        click.option("--thread", help="Groups the pauses of one job."),
        click.option("--expires-in", type=duration, help="Such as 90s, 15m, 2h or 7d."),
        click.option("--expires-at", metavar="TIME", help="A date and time, with its UTC offset."),
        workspace("Snapshot this directory with the question."),
        click.option("--metadata", type=json_object, metavar="JSON", help="Any JSON object, kept with it."),
    )

    @functools.wraps(command)
    def with_demands(*args: Any, **given: Any) -> Any:
        after, later = given.pop("escalate_after"), ",".join(given.pop("escalate_to"))
        if (after is None) != (not later):
            raise click.UsageError("Give both --escalate-after and --escalate-to.")
        # An unset variable in a script must not silently mean "anyone".
        if not all(each.strip() for each in given["to"]):
            raise click.UsageError("--to is empty. Give a person or a group.")
        given["to"] = ",".join(given["to"]) or None
        given["escalate"] = {"after": after, "to": later} if later else None
        given["self_approval"] = False if given.pop("no_self_approval") else None
        return command(*args, **given)

    flagged: Any = with_demands
    for flag in reversed(flags):
        flagged = flag(flagged)
    return flagged


def workspace(help: str) -> Callable[[F], F]:
    return click.option("--workspace", metavar="DIR", callback=directory, help=help)


def directory(context: click.Context, option: click.Parameter, given: str | None) -> str | None:
    """Make the path absolute, so that the same key from another directory is a different request."""
    if given is None or context.resilient_parsing:
        return None
    if not given:  # An unset variable in a script must not silently mean the working directory.
        raise click.BadParameter("it is empty. Give a directory, such as `.`")
    if invocation.settings().url:
        if not (PurePosixPath(given).is_absolute() or PureWindowsPath(given).is_absolute()):
            raise click.BadParameter("with PAUSEMESH_URL this is a path on the server. Give an absolute one.")
        return given
    try:
        return str(Path(os.path.expanduser(given)).absolute())  # noqa: PTH111 - it never raises
    except OSError as error:
        raise click.BadParameter(f"the working directory cannot be read: {error.strerror}.") from None


def duration(given: str) -> timedelta:
    """Click shows a type's name in the help, so this makes it say DURATION."""
    return parse_duration(given)


def _json_value(given: str) -> Any:
    """Parse JSON that is given directly, or in `@file`. `@-` is standard input."""
    try:
        return pydantic_core.from_json(_read_argument(given), allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise click.BadParameter(f"it is not JSON ({error}). Give JSON, or @file.") from None


def json_object(given: str) -> Any:
    """Refuse `null` too. It would count as leaving the flag out, and skip `claim --action`'s check."""
    value: object = _json_value(given)
    if type(value) is not dict:
        raise click.BadParameter("give a JSON object, or @file that holds one.")
    return value  # pyright: ignore[reportUnknownVariableType]


def json_or_text(given: str) -> Any:
    text = _read_argument(given)
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return text


def choices(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    """If the flag is repeated, each value is one choice. If it is given once, its value is the whole list."""
    if len(given) != 1:
        return list(given) or None
    (only,) = given
    return _json_value(only) if only.startswith(("[", "@")) else [part.strip() for part in only.split(",")]


def _read_argument(given: str) -> str:
    if not given.startswith("@"):
        return given
    name, most = given[1:], invocation.settings().max_request_bytes
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path raises for an unknown user
    try:
        with sys.stdin.buffer if name == "-" else path.open("rb") as file:
            content = file.read(most + 1)
        if len(content) > most:
            raise click.BadParameter(f"{name!r} is over the limit of {most:,} bytes. Send less.")
        # Windows PowerShell's `>` writes UTF-16.
        return content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig")
    except OSError as error:
        raise click.BadParameter(f"{name!r} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise click.BadParameter(f"{name!r} is not UTF-8. Save it as UTF-8.") from None
