"""Where snapshots are kept: a folder or an S3-compatible bucket, with a prefix for each store."""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path

from ...core import Continuations, Refusal
from .objects import Objects
from .snapshots import SnapshotPool


@asynccontextmanager
async def open_pool(
    where: str | os.PathLike[str], service: Continuations, *, max_bytes: int = 5 * 2**30
) -> AsyncGenerator[SnapshotPool]:
    """Open a pool: a folder's absolute path, or `s3://bucket/prefix`. It is not touched until used."""
    yield SnapshotPool(_objects(os.fspath(where)), service, max_bytes)


def _objects(where: str) -> Objects:
    if where.startswith("s3://"):
        from .bucket import Bucket

        return Bucket(where, os.environ)
    path = Path(os.path.expanduser(where))  # noqa: PTH111 - Path raises for an unknown user
    if path.is_absolute():
        from .folder import Folder

        return Folder(path)
    # An address may hold a password, so only a plain path is repeated.
    shown = "This address" if "://" in where else repr(where)
    raise Refusal(
        "INVALID_REQUEST", f"{shown} is not a snapshot pool. Give an absolute path or `s3://bucket/prefix`."
    )
