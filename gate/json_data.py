"""Reading JSON that another program wrote, and that may have any shape. And saving our own small files."""

# The hook imports this for every tool call, and `pathlib` is slow to load.
# ruff: noqa: PTH103, PTH105, PTH120

import json
import os
from collections.abc import Mapping
from typing import Any, cast

Data = dict[str, Any]


def dict_at(value: object, *path: str) -> Data:
    """The object at `path` inside `value`. Empty if anything else is there, or nothing."""
    for name in path:
        value = dict_at(value).get(name)
    return cast("Data", value) if isinstance(value, dict) else {}


def list_at(value: object, name: str) -> list[Any]:
    """The list that `value` has under `name`. Empty if anything else is there, or nothing."""
    found = dict_at(value).get(name)
    return cast("list[Any]", found) if isinstance(found, list) else []


def save_atomically(path: str, data: Mapping[str, Any]) -> None:
    """Write a private JSON file. Hooks run concurrently, so each writes a temporary file and renames it."""
    from tempfile import NamedTemporaryFile

    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with NamedTemporaryFile("w", encoding="ascii", dir=os.path.dirname(path), delete=False) as file:
        json.dump(data, file)
    os.replace(file.name, path)
