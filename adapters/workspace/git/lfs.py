"""Git LFS's pointers and its folder of content, without running it."""

import re
import stat
from pathlib import Path

from ..manifest import Blob, Sha256

MAX_POINTER_BYTES = 1024

_VERSION = "version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION).encode() + rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)\n")


def pointer(sha256: str, size: int) -> bytes:
    return f"{_VERSION}oid sha256:{sha256}\nsize {size}\n".encode()


def pointed_to(text: bytes) -> Blob | None:
    found = _POINTER.fullmatch(text.replace(b"\r\n", b"\n"))
    return found and Blob(Sha256(found[1].decode()), int(found[2]))


def is_pointer(file: Path) -> bool:
    try:
        about = file.lstat()
        small = stat.S_ISREG(about.st_mode) and about.st_size < MAX_POINTER_BYTES
        return small and pointed_to(file.read_bytes()) is not None
    except OSError:
        return False


def place(content: Blob) -> str:
    """Below LFS's folder."""
    return f"objects/{content.sha256[:2]}/{content.sha256[2:4]}/{content.sha256}"
