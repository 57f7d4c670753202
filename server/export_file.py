"""Writes and reads the export file: a header, one JSON line for each continuation, and a closing count."""

import io
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, BinaryIO, cast

import pydantic_core

from ..core import Continuations, Refusal, Store
from ..core.identity import demands, people, revoking
from ..core.maintenance import export
from ..core.maintenance.export import Admission, ExportRecord
from ..core.model import State

_FORMAT = "pausemesh-export"
_VERSION = 2
"""Version 2 lists revoked people in its header. A file with none is still written as version 1."""
MIB = 1024 * 1024
LONGEST_LINE = 32 * MIB
# The limits of one commit during an import. They bound memory, and how long other writers must wait.
_BATCH_LINES = 200
_BATCH_SIZE = MIB


def _line(body: object) -> bytes:
    # ASCII survives a shell that re-encodes its output, and contains no terminal control codes.
    return json.dumps(body, separators=(",", ":")).encode("ascii") + b"\n"


async def lines(store: Store, counted: Callable[[], None] = lambda: None) -> AsyncIterator[bytes]:
    """Yield an export of `store`, line by line. `counted` is called after each continuation."""
    revoked = await people.revoked(store)
    yield _line(
        {"format": _FORMAT, **({"version": _VERSION, "revoked": revoked} if revoked else {"version": 1})}
    )
    count = 0
    async for record in export.records(store.log):
        yield _line(record.to_json())
        count += 1
        counted()
    yield _line({"end": _FORMAT, "continuations": count})


class Import:
    """Imports one file into a store. `tally` counts what was committed, even after a refusal.

    Args:
        moved: Whether unfinished continuations may be imported, because the old store is no longer in use.
        longest_line: A line with more characters than this is refused.
    """

    def __init__(self, *, moved: bool, longest_line: int = LONGEST_LINE) -> None:
        self.tally: Counter[Admission] = Counter()
        self.line = 0
        """The number of the line being read. After a refusal, it is the line that was refused."""
        self.revoked: list[str] = []
        """The people whom this import has revoked."""
        self._to_revoke: list[str] = []
        self._moved = moved
        self._longest = longest_line

    async def run(self, store: Store, file: BinaryIO, counted: Callable[[], None] = lambda: None) -> None:
        """Read `file` into `store`. `counted` is called after each continuation."""
        try:
            for batch in self._batches(file):
                await self._revoke(store)
                read_to, left = self.line, iter(batch)
                self.line = next(left)
                async for admission in export.admit(store.log, list(batch.values()), moved=self._moved):
                    self.tally[admission] += 1
                    self.line = next(left, read_to)
                    counted()
        finally:
            await self._revoke(store)

    async def _revoke(self, store: Store) -> None:
        """Revoke the people in the header, before importing anything that they could approve."""
        while self._to_revoke:
            if not await people.is_revoked(store, name := self._to_revoke.pop()):
                await revoking.revoke_person(Continuations(store), demands.person(name))
                self.revoked.append(name)

    def _batches(self, file: BinaryIO) -> Iterator[dict[int, tuple[ExportRecord, State]]]:
        """Yield the lines before a bad one first, so that the outcome does not depend on the batch size."""
        batch: dict[int, tuple[ExportRecord, State]] = {}
        size = 0
        try:
            for body, length in self._continuations(file):
                batch[self.line] = export.unpack(body)
                size += length
                if len(batch) >= _BATCH_LINES or size >= _BATCH_SIZE:
                    yield batch
                    batch, size = {}, 0
        except Refusal:
            if batch:
                yield batch
            raise
        if batch:
            yield batch

    def _continuations(self, file: BinaryIO) -> Iterator[tuple[object, int]]:
        count: int | None = None  # None between exports. A file may hold several in a row.
        ended = False
        for body, length in self._values(file):
            match body:
                case {"format": "pausemesh-export", "version": int(version)} if count is None:
                    if not 1 <= version <= _VERSION:
                        message = f"The file has format {version}, not {_VERSION}. Upgrade PauseMesh."
                        raise Refusal("UNSUPPORTED_VERSION", message)
                    self._to_revoke += _names(body.get("revoked", []))
                    count = 0
                case _ if count is None:
                    raise _invalid("An export begins with its header. Give the output of `pausemesh export`.")
                case {"format": _}:
                    raise _invalid("A header comes before the last export has ended. Export it again.")
                case {"end": "pausemesh-export", "continuations": int(expected)}:
                    if expected != count:
                        raise _invalid(
                            f"The export had {expected:,}, but {count:,} are here. Export it again."
                        )
                    count, ended = None, True
                case _:
                    count += 1
                    if body is not None:
                        yield body, length
        if count is not None:
            raise _invalid("The file is cut off: its closing line is missing. Export or copy it again.")
        if not ended:
            raise _invalid("The file is empty. Give the output of `pausemesh export`.")

    def _values(self, file: BinaryIO) -> Iterator[tuple[Any, int]]:
        stream: Any = file
        buffered: io.BufferedReader = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        # Windows PowerShell's `>` writes UTF-16. Bad bytes are decoded for now, so that the error can name
        # their line.
        wide = buffered.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
        encoding, errors = ("utf-16", "surrogatepass") if wide else ("utf-8-sig", "surrogateescape")
        with io.TextIOWrapper(buffered, encoding, errors) as text:
            while True:
                self.line += 1
                try:
                    line = text.readline(self._longest + 1)
                    if len(line) > self._longest:
                        raise Refusal(
                            "TOO_LARGE",
                            f"It is over {self._longest // MIB} MiB. If it is one continuation, "
                            "raise --max-line.",
                        )
                    encoded = line.encode("utf-8")
                except UnicodeError:
                    raise _invalid("It is not UTF-8. Give the export as it was written, unpacked.") from None
                if not line:
                    return
                if line.strip():
                    yield _parsed(encoded), len(encoded)


def _names(given: Any) -> list[str]:
    names: list[Any] = cast("list[Any]", given) if isinstance(given, list) else [None]
    if not all(isinstance(each, str) and people.is_name(each) for each in names):
        raise _invalid("The header's list of revoked people is damaged. Export it again.")
    return names


def _parsed(line: bytes) -> Any:
    try:
        return pydantic_core.from_json(line, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        if not line.endswith(b"\n") and line.startswith(b"{"):
            raise _invalid("The file is cut off within this line. Export or copy it again.") from None
        raise _invalid(
            "It is not one JSON value. Give the output of `pausemesh export`, unchanged."
        ) from None


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_REQUEST", message)
