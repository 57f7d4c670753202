"""The settings. Flags override the environment, which overrides `config.toml` in the PauseMesh home."""

import os
import re
from contextlib import suppress
from dataclasses import fields
from datetime import timedelta
from difflib import get_close_matches
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from ..adapters.workspace.checkpoints.limits import CheckpointLimits
from ..core import Limits
from ..core.identity.people import Team
from ..core.limits import DEEPEST
from ..core.text import visible
from ..core.times import parse_duration
from ..store import is_postgres
from . import addresses
from .home import PREFIX as PREFIX
from .home import SettingsError as SettingsError
from .home import home_path, read_config


def _require_extra(extra: str, *modules: str) -> None:
    with suppress(ModuleNotFoundError):  # `find_spec` raises this if a parent package is missing.
        if all(map(find_spec, modules)):
            return
    raise ValueError(f"this needs an extra. Install pausemesh[{extra}]")


def _positive_duration(given: object) -> timedelta:
    if not (duration := parse_duration(given)):
        raise ValueError("it must be above zero")
    return duration


def _store_address(where: str) -> str:
    if where != "memory:" and not is_postgres(where) and not _expanded(where).is_absolute():
        raise ValueError("give an absolute path, `memory:` or `postgresql://…`")
    return where


def _lower(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _split_words(given: object) -> object:
    return given.replace(",", " ").split() if isinstance(given, str) else given


def _split_paths(given: object) -> object:
    if not isinstance(given, str):
        return given
    return [path for part in re.split(f"[,{os.pathsep}]", given) if (path := part.strip())]


def _expanded(given: str | Path) -> Path:
    if "\0" in str(given):
        raise ValueError("a path cannot hold the character U+0000")
    try:
        return Path(given).expanduser()
    except RuntimeError:
        raise ValueError("no home directory is known for its `~`. Give an absolute path") from None


def _absolute_path(given: Path) -> Path:
    if not (root := _expanded(given)).is_absolute():
        raise ValueError("give absolute paths, since hosts start servers anywhere")
    return root


def _relative_to_home(given: str) -> str:
    """Make the path relative to the home directory, which may differ on the machine that restores it."""
    path, home = _expanded(given), _expanded("~")
    if path.is_relative_to(home):
        path = path.relative_to(home)
    if path.anchor or ".." in path.parts or not path.parts:
        raise ValueError("give paths below the home directory, such as .claude/projects")
    return path.as_posix()


def _pool_address(where: str) -> str:
    if not where.startswith("s3://"):
        if not (folder := _expanded(where)).is_absolute():
            raise ValueError("give an absolute path or `s3://BUCKET/PREFIX`")
        return str(folder)
    if not re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", where):
        raise ValueError("give `s3://BUCKET/PREFIX`, and the credentials in the AWS_ variables")
    _require_extra("s3", "obstore")
    return where


def _webhook_url(given: str) -> str:
    from ..adapters.notify.webhook import checked_url

    return checked_url(given)


def _webhook_secret(given: str) -> str:
    from ..adapters.notify.webhook import signing_key

    signing_key(given)
    return given


def _apprise_addresses(given: object) -> object:
    from ..adapters.notify.people import split_addresses

    if given:
        _require_extra("notify", "apprise")
    return split_addresses(given)


def _telemetry(on: bool) -> bool:
    if on:
        _require_extra("otel", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
    return on


def _argument_list(given: object) -> tuple[str, ...]:
    from ..adapters.notify.command import argument_list

    return argument_list(given)


def _split_names(given: object) -> object:
    """Split at commas. Only addresses are also split at spaces, because a group's name may contain them."""
    if not isinstance(given, str):
        return given
    parts = (part.split() if "@" in part else [part.strip()] for part in given.split(","))
    return [name for names in parts for name in names if name]


def _allow_list_entry(entry: str) -> str:
    if not re.fullmatch(r"[^@*,]+|(\*|[^@*,\s]+)@[^@*,\s]+", entry := entry.strip()):
        raise ValueError("give addresses, `*@domain` or names, each by itself")
    return entry


def _slack_token(prefix: str, given: str) -> str:
    if not re.fullmatch(f"{prefix}[!-~]+", given):
        raise ValueError(f"give the token that begins with {prefix}")
    _require_extra("slack", "slack_sdk", "aiohttp")
    return given


Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
AllowList = Annotated[
    tuple[Annotated[str, AfterValidator(_allow_list_entry)], ...], BeforeValidator(_split_names)
]
Words = Annotated[tuple[str, ...], BeforeValidator(_split_words)]
"""A list in `config.toml`. In an environment variable, the items are separated by commas or spaces."""
Scope = Annotated[str, StringConstraints(pattern=r"^[!#-\[\]-~]+$")]
HostPattern = Annotated[str, AfterValidator(addresses.host_pattern)]
Origin = Annotated[str, AfterValidator(addresses.whole_origin)]
Duration = Annotated[timedelta, PlainValidator(_positive_duration)]
_LIMITS = Limits()
_SAVING = CheckpointLimits()
_REQUIRES = {
    "oidc_client_id": ("oidc_issuer", "public_url"),
    "oidc_approvers": ("oidc_client_id",),
    "oidc_agents": ("oidc_issuer", "public_url"),
    "slack_bot_token": ("slack_app_token", "slack_channel"),
    "slack_app_token": ("slack_bot_token",),
    "slack_channel": ("slack_bot_token",),
}


class Settings(BaseSettings):
    """Each field is a key in `config.toml`, and also an environment variable: `url` is `PAUSEMESH_URL`."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, enable_decoding=False, frozen=True, validate_default=False
    )

    home: Path
    store: Annotated[str, AfterValidator(_store_address)] | None = Field(default=None, repr=False)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = "info"
    otel: Annotated[bool, AfterValidator(_telemetry)] = False

    url: Annotated[str, AfterValidator(addresses.base_url)] | None = None
    api_key: str | None = Field(default=None, repr=False)
    allow_plain_http: bool = False
    retry_for: Annotated[timedelta, PlainValidator(parse_duration)] = timedelta(seconds=15)
    retention: Duration = timedelta(days=90)
    policy: Annotated[Path, AfterValidator(_absolute_path)] | None = None

    relay_prompts: bool = False
    phone_after: Annotated[timedelta, PlainValidator(parse_duration)] = timedelta(seconds=20)
    open_browser: bool = True
    url_hosts: Words = ()
    public_url: Annotated[str, AfterValidator(addresses.base_url)] | None = None
    allowed_hosts: Annotated[tuple[HostPattern, ...], BeforeValidator(_split_words)] = ()
    cors_origins: Annotated[tuple[Origin, ...], BeforeValidator(_split_words)] = ()
    max_failed_sign_ins: PositiveInt = 20

    oidc_issuer: Annotated[str, AfterValidator(addresses.secure_url)] | None = None
    oidc_client_id: Trimmed | None = None
    oidc_client_secret: Trimmed | None = Field(default=None, repr=False)
    oidc_groups_claim: Trimmed = "groups"
    oidc_approvers: AllowList = ()
    oidc_agents: AllowList = ()
    oidc_audience: Trimmed | None = None
    oidc_scopes: Annotated[tuple[Scope, ...], BeforeValidator(_split_words)] = ("openid", "email")

    slack_bot_token: Annotated[Trimmed, AfterValidator(partial(_slack_token, "xoxb-"))] | None = Field(
        default=None, repr=False
    )
    slack_app_token: Annotated[Trimmed, AfterValidator(partial(_slack_token, "xapp-"))] | None = Field(
        default=None, repr=False
    )
    slack_channel: Trimmed | None = None
    slack_api_url: Annotated[str, AfterValidator(addresses.secure_url)] = "https://slack.com/api/"
    slack_show_actions: bool = False

    webhook_url: Annotated[str, AfterValidator(_webhook_url)] | None = Field(default=None, repr=False)
    webhook_secret: Annotated[str, AfterValidator(_webhook_secret)] | None = Field(default=None, repr=False)
    notify: Annotated[tuple[str, ...], BeforeValidator(_apprise_addresses)] = Field(default=(), repr=False)
    remind_before: Duration = timedelta(hours=1)
    on_settled: Annotated[tuple[str, ...], PlainValidator(_argument_list)] = Field(default=(), repr=False)
    on_settled_timeout: Duration = timedelta(minutes=5)

    workspace_roots: Annotated[
        tuple[Annotated[Path, AfterValidator(_absolute_path)], ...], BeforeValidator(_split_paths)
    ] = ()
    snapshot_home: Annotated[
        tuple[Annotated[str, AfterValidator(_relative_to_home)], ...], BeforeValidator(_split_paths)
    ] = ()
    snapshots: Annotated[str, AfterValidator(_pool_address)] | None = None
    max_file_bytes: PositiveInt = _SAVING.max_file_bytes
    max_snapshot_bytes: PositiveInt = _SAVING.max_bytes
    max_pool_bytes: PositiveInt = _SAVING.max_pool_bytes
    checkpoints: bool = _SAVING.is_on
    activity_retention: Duration = timedelta(seconds=_SAVING.retention)
    snapshot_retention: Duration = timedelta(days=7)

    max_request_bytes: PositiveInt = _LIMITS.max_request_bytes
    max_message_bytes: PositiveInt = _LIMITS.max_message_bytes
    # Stored JSON is read back by a parser that stops at 200 levels.
    max_json_depth: Annotated[int, Field(ge=1, le=DEEPEST)] = _LIMITS.max_json_depth
    max_json_values: PositiveInt = _LIMITS.max_json_values
    max_key_length: PositiveInt = _LIMITS.max_key_length
    max_page_items: PositiveInt = _LIMITS.max_page_items
    max_log_events: PositiveInt = _LIMITS.max_log_events
    max_open_waits: PositiveInt = _LIMITS.max_open_waits
    key_wait_share: Annotated[float, Field(ge=0, le=1)] = _LIMITS.key_wait_share
    max_key_changes_per_second: PositiveInt = _LIMITS.max_key_changes_per_second
    max_key_pending: PositiveInt = _LIMITS.max_key_pending
    max_key_pending_bytes: PositiveInt = _LIMITS.max_key_pending_bytes
    default_expiry: Duration = _LIMITS.default_expiry
    max_expiry: Duration = _LIMITS.max_expiry
    claim_window: Duration = _LIMITS.claim_window
    default_lease: Duration = _LIMITS.default_lease
    max_hold: Duration = _LIMITS.max_hold

    @field_validator("*", mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, given: object, info: ValidationInfo) -> object:
        # Pydantic's strict mode would do this, but would also refuse a number in an environment variable.
        kind: Any = cls.model_fields[info.field_name or ""].annotation
        if isinstance(given, bool) and (kind is int or kind is float):
            raise ValueError("give a number, not true or false")
        return given

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The other two sources are not used, and reading them would slow down every command.
        return init_settings, env_settings

    @property
    def limits(self) -> Limits:
        return Limits(**{field.name: getattr(self, field.name) for field in fields(Limits)})

    @property
    def team(self) -> Team:
        return Team(self.oidc_approvers if self.oidc_client_id else None, slack=bool(self.slack_bot_token))

    @property
    def host_names(self) -> tuple[str, ...]:
        public = urlsplit(self.public_url or "").hostname
        return (*self.allowed_hosts, public) if public else self.allowed_hosts

    @property
    def store_address(self) -> str:
        return self.store or str(self.home / "pausemesh.db")

    @property
    def pool_address(self) -> str:
        return self.snapshots or str(self.home / "snapshots")


def find_home(given: str | Path | None = None) -> Path:
    return Path(home_path(given))


def load_settings(**flags: Any) -> Settings:
    """Read the settings, or raise `SettingsError`.

    Args:
        flags: Values that override the environment and `config.toml`. None counts as not given.
    """
    flags = {name: value for name, value in flags.items() if value is not None}
    home = find_home(flags.pop("home", None))
    file = home / "config.toml"
    written = {k: v for k, v in _read_known_settings(file).items() if not os.environ.get(PREFIX + k.upper())}
    try:
        settings = Settings(**(written | flags), home=home)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        name = str(problem["loc"][0])
        origin = PREFIX + name.upper()
        if name in flags:
            origin = "--" + name.replace("_", "-")
        elif name in written:
            origin = f"`{name}` in {file}"
        message = problem["msg"].removeprefix("Value error, ")
        raise SettingsError(f"{origin}: {message[:1].lower()}{message[1:]}.") from None
    if settings.webhook_url and not settings.webhook_secret:
        raise SettingsError(
            f"{PREFIX}WEBHOOK_SECRET: a webhook is always signed. "
            "Set it to `whsec_` and then the output of `openssl rand -base64 32`."
        )
    for name, others in _REQUIRES.items():
        if getattr(settings, name) and (missing := [each for each in others if not getattr(settings, each)]):
            raise SettingsError(f"`{name}` needs `{missing[0]}`. Set that too, in {file} or as a variable.")
    return settings


def _read_known_settings(file: Path) -> dict[str, Any]:
    written = read_config(str(file))
    known = [name for name in Settings.model_fields if name != "home"]
    for name in written:
        if name not in known:
            close = get_close_matches(name.lower().removeprefix(PREFIX.lower()), known, 1)
            advice = f"Did you mean `{close[0]}`?" if close else "Remove it."
            raise SettingsError(f"`{visible(name, one_line=True)}` in {file} is not a setting. {advice}")
    return written
