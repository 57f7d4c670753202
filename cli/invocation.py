"""What every command shares: the flags `--json` and `--store`, the settings, and the errors that end it."""

from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from .ui import terminal

if TYPE_CHECKING:
    from ..server.settings import Settings

C = TypeVar("C", bound=click.Command)

# These cannot work through a team's server, and a local store could be mistaken for the team's.
_NEED_LOCAL_STORE = (
    "key",
    "serve",
    "mcp",
    "install",
    "inbox",
    "sign-in",
    "backup",
    "gc",
    "export",
    "import",
    "migrate",
    "phone",
)


class CommandFailed(click.ClickException):
    """Ends the command with one line on standard error."""

    def show(self, file: IO[Any] | None = None) -> None:
        from ..core.text import visible

        terminal.tell(f"pausemesh: {visible(self.message, one_line=True)}")


class Misuse(CommandFailed):
    """The command was used wrongly, or a setting is wrong."""

    exit_code = 2


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value not in (None, False):
        context.meta[f"pausemesh.{option.name}"] = value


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
    """Add `--json` and `--store`. The group has them too, so they may come before the command's name."""
    command.params.extend([option for option in _SHARED if option not in command.params])
    return command


def wants_json() -> bool:
    return "pausemesh.json" in click.get_current_context().meta


def store_flag() -> str | None:
    return click.get_current_context().meta.get("pausemesh.store")


def settings(*, allow_server: bool = False) -> "Settings":
    """Load the settings, in which `--store` takes the place of a server's URL. Raises `SettingsError`."""
    from ..server.settings import load_settings

    loaded = load_settings(store=store_flag())
    if loaded.url and store_flag():
        return loaded.model_copy(update={"url": None})
    command = click.get_current_context().find_root().invoked_subcommand
    if loaded.url and command in _NEED_LOCAL_STORE and not allow_server:
        raise needs_a_store(str(command))
    return loaded


def require_own_store() -> None:
    """For a command on remembered approvals, which a team's server does not have."""
    if settings().url:
        raise Misuse(
            "Remembered approvals are not offered with a team's server, "
            "and PAUSEMESH_URL (or `url` in config.toml) names one."
        )


def needs_a_store(command: str) -> Misuse:
    return Misuse(
        f"`{command}` needs the store itself, and PAUSEMESH_URL (or `url` in config.toml) names a server. "
        "Run it where the server runs, without that setting, or give --store."
    )
