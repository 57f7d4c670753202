"""The commands `hook` and `guard`. When a host starts the hook, it usually skips click: see `cli.main`."""

import os
import re
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlsplit

import click

from ...core.times import parse_duration
from ...gate.hook import main
from ...gate.hook.hosts import FORMATS
from ...server.home import PREFIX
from ...server.local_user import working_directory
from ..invocation import CommandFailed, Misuse, store_flag
from ..ui import terminal

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)=([A-Za-z_]\w*)", re.ASCII)


@click.command("hook")
@click.argument("host", metavar="HOST", type=click.Choice(list(FORMATS), case_sensitive=False))
@click.option(
    "--wait",
    default=main.DEFAULT_WAIT,
    metavar="TIME",
    help="How long a call waits for a person. Default: 30m.",
)
def hook(host: str, wait: str) -> None:
    """Apply the policy to one tool call of a coding agent.

    HOST is claude-code, codex or gemini. The host runs this, with its event on standard input. Set it up with
    `pausemesh install HOST --hook`.
    """
    if store := store_flag():
        os.environ[PREFIX + "STORE"] = store
    main.run(host, wait)


@click.command("guard", context_settings={"allow_interspersed_args": False})
@click.option("--name", required=True, help="The server's name. In the policy its tools are NAME/TOOL.")
@click.option(
    "--wait",
    type=parse_duration,
    default="45s",
    show_default=True,
    metavar="DURATION",
    help="How long a call waits for a person. Keep it below the host's time-out.",
)
@click.option("--url", metavar="URL", help="Guard the server at this URL, instead of starting one.")
@click.option(
    "--header-env",
    multiple=True,
    metavar="HEADER=VARIABLE",
    help="With --url: send this header, with the value of this environment variable.",
)
@click.option("--bearer-env", metavar="VARIABLE", help="With --url: send this variable as a bearer token.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def guard(
    name: str,
    wait: timedelta,
    url: str | None,
    header_env: tuple[str, ...],
    bearer_env: str | None,
    command: tuple[str, ...],
) -> None:
    """Apply the policy to the tool calls of another MCP server.

    A host starts this in place of COMMAND: pausemesh guard --name files -- COMMAND...
    """
    if not name.strip() or not name.isprintable():
        raise Misuse("--name must be printable text, such as the server's name in the host's config.")
    if (url is None) == (not command):
        raise Misuse("Give the server's command after `--`, or --url, and not both.")
    if url is None and (header_env or bearer_env):
        raise Misuse("--header-env and --bearer-env go with --url.")

    import anyio

    from ...gate.guard.serving import GuardedServer, GuardOptions, serve
    from ...server.logs import configure_logs

    configure_logs("warning")
    if url is None:
        from ...gate.guard.process import open_process, server_environment

        server = GuardedServer(name, command, working_directory(), server_environment())
        opening = open_process(command)
    else:
        url, headers = _checked_url(url), _headers(header_env, bearer_env)
        from ...gate.guard.remote import open_remote

        opening = open_remote(url, headers, lambda text: terminal.tell(f"pausemesh: {text}"))
        server = GuardedServer(name, [url], working_directory(), headers)
    try:
        host_left = anyio.run(serve, GuardOptions(server, wait.total_seconds(), store_flag()), opening)
    except OSError as error:
        raise CommandFailed(f"The server {name} could not be started: {error}. Check its command.") from None
    if not host_left:
        raise CommandFailed(f"The server {name} has ended, so its guard ends too. Restart it in the host.")


def _checked_url(url: str) -> str:
    """The error does not quote the URL, because it may contain a secret."""
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    raise Misuse("--url must be an address that begins with https:// or http://.")


def _headers(header_env: tuple[str, ...], bearer_env: str | None) -> dict[str, str]:
    """Read the values from the environment, because any user of the machine can see a process's arguments."""
    headers: dict[str, str] = {}
    for given in (*header_env, *([f"Authorization={bearer_env}"] if bearer_env else ())):
        if not (found := _HEADER.fullmatch(given)):
            raise Misuse(
                "--header-env takes HEADER=VARIABLE, and --bearer-env VARIABLE: "
                "the name of an environment variable that holds the value, and never the value."
            )
        value = os.environ.get(found[2], "").strip()
        if not re.fullmatch(r"[ -~]+", value):
            raise Misuse(
                f"The variable for the header {found[1]} is not set, or holds more than printable ASCII. "
                "Set it in the server's entry in the host's config."
            )
        headers[found[1]] = value
    if bearer_env:
        headers["Authorization"] = f"Bearer {headers['Authorization']}"
    return headers
