"""The interface that a folder and a bucket share: bytes under keys. Every method blocks."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from ...core import Refusal
from ...core.workspaces import Content

T = TypeVar("T")
R = TypeVar("R")

CHUNK = 2**20
AT_ONCE = 8

Source = bytes | Content


class ObjectInfo(NamedTuple):
    size: int
    modified: datetime


class Objects(Protocol):
    """A key is `prefix/kind/name`, and the name is the content's SHA-256. Errors are STORE_UNAVAILABLE."""

    def lacking(self, sizes: Mapping[str, int]) -> list[str]:
        """Return the keys whose objects are missing or visibly damaged."""
        ...

    def write(self, sources: Mapping[str, Source]) -> None:
        """Each object is written atomically."""
        ...

    def flush(self, prefix: str) -> None:
        """Make what is under the prefix durable, whoever wrote it."""
        ...

    def read(self, key: str) -> Iterator[bytes]:
        """Raises FileNotFoundError if it is absent."""
        ...

    def listing(self, prefix: str) -> dict[str, ObjectInfo]: ...

    def delete(self, keys: Sequence[str]) -> None:
        """Deleting a missing object is not an error."""
        ...


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.size


def name_of(key: str) -> str:
    return key.rpartition("/")[2]


def checked(key: str, source: Source) -> Iterator[bytes]:
    """Yield the source's bytes and verify them. A wrong blob would spoil every snapshot that shares it."""
    if isinstance(source, bytes):
        yield source
        return
    digest, size = hashlib.sha256(), 0
    with Path(source.file).open("rb") as file:
        while size <= source.size and (chunk := file.read(CHUNK)):
            digest.update(chunk)
            size += len(chunk)
            yield chunk
    if (digest.hexdigest(), size) != (name_of(key), source.size):
        raise Refusal(
            "BUSY", "A file changed while it was being stored. Try again once nothing writes to it."
        )


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Threads let requests overlap, and let a disk commit many files' fsyncs at once."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    results: list[R] = []
    with ThreadPoolExecutor(AT_ONCE) as threads:
        # A future for each of a great many items would take much memory.
        for start in range(0, len(items), 512):
            results += threads.map(work, items[start : start + 512])
    return results
