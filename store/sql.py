"""Reads the SQL that ships beside a store: named statements, and numbered migrations."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple


class Migration(NamedTuple):
    number: int
    script: str

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.script.encode("utf-8")).hexdigest()


def statements(file: Path) -> dict[str, str]:
    """Each statement follows a line `-- name: NAME`."""
    _, *parts = re.split(r"^-- name: (\w+)\n", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {name: text.strip().removesuffix(";") for name, text in zip(parts[::2], parts[1::2], strict=True)}


def migrations(folder: Path) -> list[Migration]:
    """The files `NNNN_words.sql`, in order."""
    files = sorted(folder.glob("*.sql"))
    return [Migration(int(file.name[:4]), file.read_text(encoding="utf-8")) for file in files]
