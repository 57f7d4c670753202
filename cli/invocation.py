"""What every command shares: `--json` and `--store` on either side of its name, and the settings."""

from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from .ui import terminal

if TYPE_CHECKING:
    from ..server.settings import Settings

C = TypeVar("C", bound=click.Command)

# REST has nothing for these, and a local store would pass for the team's.
_ON_A_STORE = ("key", "serve", "mcp", "install", "inbox", "sign-in", "gc", "export", "import", "migrate")


class CommandFailed(click.ClickException):
    """Ends the command with one line on standard error."""

    def show(self, file: IO[Any] | None = None) -> None:
        from ..core.text import visible

        terminal.tell(f"pausemesh: {visible(self.message, one_line=True)}")


class Misuse(CommandFailed):
    exit_code = 2


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value not in (None, False):
        context.meta[f"pausemesh.{option.name}"] = value


def _remembered(name: str) -> Any:
    return click.get_current_context().meta.get(f"pausemesh.{name}")


_SHARED = (
    click.Option(["--json"], is_flag=True, expose_value=False, callback=_remember, help="Print JSON."),
    click.Option(
        ["--store"],
        metavar="WHERE",
        is_eager=True,  # Other flags read the settings.
        expose_value=False,
        callback=_remember,
        help="Use this store: an absolute path, memory: or postgresql://...",
    ),
)


def shared_options(command: C) -> C:
    command.params.extend([option for option in _SHARED if option not in command.params])
    return command


def wants_json() -> bool:
    return bool(_remembered("json"))


def settings(*, or_a_server: bool = False, **flags: Any) -> "Settings":
    """`flags` are the command's own flags that stand for settings."""
    from ..server.settings import SettingsError, load_settings

    try:
        loaded = load_settings(store=_remembered("store"), **flags)
    except SettingsError as error:
        raise Misuse(str(error)) from None
    if loaded.url and _remembered("store"):
        return loaded.model_copy(update={"url": None})
    command = click.get_current_context().find_root().invoked_subcommand
    if loaded.url and command in _ON_A_STORE and not or_a_server:
        raise needs_a_store(str(command))
    return loaded


def needs_a_store(command: str) -> Misuse:
    return Misuse(
        f"`{command}` needs the store itself, and PAUSEMESH_URL (or `url` in config.toml) names a server. "
        "Run it where the server runs, with that unset, or give --store."
    )
