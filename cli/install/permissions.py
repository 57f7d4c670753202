"""The rules in Claude Code's settings that let it call our tools without a prompt of its own."""

from .config_file import ConfigFile, Data
from .host_config import NAME


def tools() -> list[str]:
    """Not `restore`, which overwrites files, nor `answer_card`, which is not for a model."""
    from ...server.mcp.catalog import TOOLS

    return [tool.name for tool in TOOLS]


def rules() -> list[str]:
    return [f"mcp__{NAME}__{tool}" for tool in tools()]


def with_rules(file: ConfigFile) -> Data:
    allowed = file.list_at("permissions", "allow")
    return _allowing(file, [*allowed, *(rule for rule in rules() if rule not in allowed)])


def without_rules(file: ConfigFile) -> Data:
    ours = rules()
    return _allowing(file, [rule for rule in file.list_at("permissions", "allow") if rule not in ours])


def _allowing(file: ConfigFile, allowed: list[object]) -> Data:
    if allowed == file.list_at("permissions", "allow"):
        return file.data
    return file.data | {"permissions": file.object_at("permissions") | {"allow": allowed}}
