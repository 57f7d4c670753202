"""The `pausemesh` command: which module has each subcommand, and how each kind of error is reported."""

import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from ..core.errors import innermost
from ..server import cycle_collector
from .invocation import CommandFailed, Misuse, shared_options
from .ui import terminal

# By heading, in the order of the help. A command's module is imported only when the command is used.
_GROUPS = {
    "Answer questions": {
        "commands.inbox": "inbox",
        "watch.command": "watch",
        "commands.show": "list show history",
        "commands.answer": "approve deny resume",
    },
    "See and undo what agents did": {"commands.activity": "log", "commands.undo": "undo"},
    "Set up": {
        "install.command": "install uninstall",
        "commands.policy": "policy",
        "commands.phone": "phone",
        "doctor.command": "doctor",
        "demo.command": "demo",
    },
    "Ask from a script": {"commands.run": "run", "commands.work": "pause wait cancel claim report"},
    "Direct approved work": {"commands.work": "steer stop", "commands.workspace": "diff restore"},
    "Run a team's server": {"commands.serve": "serve", "commands.keys": "key", "commands.inbox": "sign-in"},
    "Maintain the store": {
        "commands.backup": "backup",
        "commands.upkeep": "gc pin migrate",
        "commands.export": "export import",
    },
    "Started by hosts": {"commands.serve": "mcp", "commands.gates": "hook guard"},
}
COMMANDS = {
    name: module for group in _GROUPS.values() for module, names in group.items() for name in names.split()
}

# What a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f".{COMMANDS[cmd_name]}", __package__)
        found = (each for each in vars(module).values() if isinstance(each, click.Command))
        return shared_options(next(each for each in found if each.name == cmd_name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, group in _GROUPS.items():
            commands = [self.get_command(ctx, name) for names in group.values() for name in names.split()]
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(200)) for each in commands if each]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0], COMMANDS, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BaseException as error:
            _exit_for(innermost(error))


def _exit_for(error: BaseException) -> NoReturn:
    if isinstance(error, KeyboardInterrupt):
        raise click.exceptions.Exit(_INTERRUPTED) from None
    if isinstance(error, BrokenPipeError):
        # Python flushes standard output again at exit, and would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.exceptions.Exit(_PIPE_CLOSED) from None
    if isinstance(error, OSError):
        raise CommandFailed(str(error)) from None
    if isinstance(error, Exception):
        from ..core import Refusal
        from ..server.settings import SettingsError
        from .ui.output import print_refusal

        if isinstance(error, SettingsError):
            raise Misuse(str(error)) from None
        if isinstance(error, Refusal):
            print_refusal(error)
            raise click.exceptions.Exit(1) from None
    raise error


@shared_options
@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pausemesh", message="pausemesh %(version)s")
def pausemesh() -> None:
    """Durable pauses for agents: asked once, answered once, acted on once.

    Wherever a command takes an ID, a unique prefix of it is enough.
    """


def main() -> None:
    terminal.tolerate_any_text()
    with cycle_collector.sparingly():
        # On Windows click would expand wildcards and variables, and so change a message or an answer.
        pausemesh.main(prog_name="pausemesh", windows_expand_args=False)
