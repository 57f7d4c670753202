"""Edits a TOML text in place. Comments and layout stay."""

import re
from typing import Any, cast

import tomlkit
from tomlkit.items import InlineTable


def parse(text: str) -> dict[str, Any]:
    return tomlkit.parse(text).unwrap()


def edited(text: str, wanted: dict[str, Any]) -> str:
    """`text`, changed only where it differs from `wanted`."""
    document = tomlkit.parse(text)
    added: dict[str, Any] = {}
    emptied: list[tuple[str, ...]] = []

    def edit(table: Any, place: tuple[str, ...], old: dict[str, Any], new: dict[str, Any]) -> None:
        for name in old | new:
            inner, inline = (*place, name), isinstance(table, InlineTable)
            if name not in new:
                # To tomlkit, the comments above the next header are this table's, and would go with it.
                if isinstance(old[name], dict) and _header(inner).search(text):
                    edit(table[name], inner, old[name], {})
                    emptied.append(inner)
                else:
                    del table[name]
            elif isinstance(new[name], dict) and isinstance(old.get(name), dict):
                edit(table[name], inner, old[name], new[name])
            elif isinstance(new[name], dict) and not inline:
                # For the same reason, a new table goes at the end of the file.
                parent = added
                for step in place:
                    parent = cast("dict[str, Any]", parent.setdefault(step, {}))
                parent[name] = new[name]
            elif name not in old or old[name] != new[name]:
                table[name] = new[name]

    edit(document, (), document.unwrap(), wanted)
    result = document.as_string()
    for place in emptied:
        result = _header(place).sub("", result)
    if added:
        gap = "" if not result else "\n" if result.endswith("\n") else "\n\n"
        tables = gap + tomlkit.dumps(added)  # pyright: ignore[reportUnknownMemberType]
        result += tables.replace("\n", "\r\n" if "\r\n" in text else "\n")
    return result


def _header(place: tuple[str, ...]) -> re.Pattern[str]:
    """The line that opens this table or one within it, and a blank line before it."""
    names = r"\.".join(rf"""[ \t]*["']?{re.escape(name)}["']?[ \t]*""" for name in place)
    return re.compile(rf"^(\r?\n)?[ \t]*\[{names}(\..*)?\].*\n?", re.MULTILINE)
