"""Our entry in a host's list of MCP servers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from . import config_file
from .config_file import JSON, ConfigFile, Data, Syntax

NAME = "pausemesh"
# VS Code asks for an input once, and keeps the value in its secret storage.
KEY_INPUT = {
    "type": "promptString",
    "id": "pausemesh-key",
    "description": "Your API key for the PauseMesh server",
    "password": True,
}


@dataclass(frozen=True)
class Config:
    file: ConfigFile
    section: str
    entry: Data | None


def read(path: Path, section: str, syntax: Syntax = JSON) -> Config:
    file = config_file.load(path, syntax)
    for name in ("env", "headers"):
        file.object_at(section, NAME, name)
    return Config(file, section, file.object_at(section).get(NAME))


def with_entry(config: Config, entry: Data | None) -> Data:
    """All that the file is to hold. With no entry, ours is taken out."""
    file = config.file
    if entry is None and config.entry is None:
        return file.data
    servers = file.object_at(config.section) | {NAME: entry}
    if entry is None:
        del servers[NAME]
    data = file.data | {config.section: servers}
    if uses_key_input(servers):
        if not any(map(_is_key_input, inputs := file.list_at("inputs"))):
            data["inputs"] = [*inputs, KEY_INPUT]
    elif uses_key_input(config.entry or {}) and "inputs" in data:
        data["inputs"] = [each for each in file.list_at("inputs") if not _is_key_input(each)]
    return data


def write(config: Config, entry: Data) -> Path | None:
    """Returns the backup, if there was a file to back up."""
    return config_file.save(config.file, with_entry(config, entry))


def uses_key_input(data: Data) -> bool:
    return f"${{input:{KEY_INPUT['id']}}}" in str(data)


def _is_key_input(value: Any) -> bool:
    return isinstance(value, dict) and cast("Data", value).get("id") == KEY_INPUT["id"]


def url_of(entry: Data) -> Any:
    """None if the entry starts a program. `httpUrl` is Gemini CLI's older name for it."""
    return entry.get("url", entry.get("httpUrl"))


def store_argument(entry: dict[str, Any]) -> str | None:
    """The value of `--store` among the entry's arguments."""
    given: Any = entry.get("args")
    words = [str(word) for word in cast("list[Any]", given)] if isinstance(given, list) else []
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word.partition("=")[0] == "--store":
            return word.partition("=")[2] or following
    return None
