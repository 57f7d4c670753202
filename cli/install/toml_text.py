"""Edits a TOML text in place. Comments and layout stay."""

import re
from typing import Any, cast

import tomlkit
from tomlkit.items import InlineTable


def parse(text: str) -> dict[str, Any]:
    return tomlkit.parse(text).unwrap()


def edited(text: str, wanted: dict[str, Any]) -> str:
    """Change `text` only where it differs from `wanted`.

    tomlkit counts the comments above a header as part of the previous table. It would delete them with that
    table, and put new keys below them. So tomlkit only changes and deletes values, and headers are edited as
    text.
    """
    document = tomlkit.parse(text)
    added: dict[str, Any] = {}
    emptied: list[tuple[str, ...]] = []
    new_keys: list[tuple[tuple[str, ...], dict[str, Any]]] = []

    def append(place: tuple[str, ...], members: dict[str, Any]) -> None:
        parent = added
        for step in place:
            parent = cast("dict[str, Any]", parent.setdefault(step, {}))
        parent.update(members)

    def edit(place: tuple[str, ...], old: dict[str, Any], new: dict[str, Any]) -> None:
        for name in new | old:
            # tomlkit's view of a table that is written in several places is stale after a change.
            table: Any = document
            for step in place:
                table = table[step]
            inner, inline = (*place, name), isinstance(table, InlineTable)
            if name not in new:
                if isinstance(old[name], dict) and _header(inner, within=True).search(text):
                    edit(inner, old[name], {})
                    emptied.append(inner)
                else:
                    del table[name]
            elif isinstance(new[name], dict) and isinstance(old.get(name), dict):
                edit(inner, old[name], new[name])
            elif isinstance(new[name], dict) and not inline:
                append(place, {name: new[name]})
            elif name not in old and _header(place).search(text):
                new_keys.append((place, {name: new[name]}))
            elif name not in old or old[name] != new[name]:
                table[name] = new[name]

    edit((), document.unwrap(), wanted)
    result = document.as_string()
    for place in emptied:
        result = _header(place, within=True).sub("", result)
    newline = "\r\n" if "\r\n" in text else "\n"
    for place, key in reversed(new_keys):
        if header := _header(place).search(result):
            head = result[: header.end()].rstrip("\r\n") + newline
            result = head + _written(key, newline) + result[header.end() :]
        else:  # tomlkit drops the header of a part that it has emptied.
            append(place, key)
    if added:
        separator = newline * (0 if not result else 1 if result.endswith("\n") else 2)
        result += separator + _written(added, newline)
    return result


def _written(data: dict[str, Any], newline: str) -> str:
    return tomlkit.dumps(data).replace("\n", newline)  # pyright: ignore[reportUnknownMemberType]


def _header(place: tuple[str, ...], *, within: bool = False) -> re.Pattern[str]:
    """Matches this table's header and a blank line before it. With `within`, also those of its subtables."""
    names = r"\.".join(rf"""[ \t]*["']?{re.escape(name)}["']?[ \t]*""" for name in place)
    deeper = r"(\..*)?" if within else ""
    return re.compile(rf"^(\r?\n)?[ \t]*\[{names}{deeper}\][ \t]*(#.*)?\r?$\n?", re.MULTILINE)
