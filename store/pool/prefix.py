"""One store's part of the pool: blobs, and for each snapshot a list of its blobs. Every method blocks."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...core import Refusal
from .objects import ObjectInfo, Objects, Source

BLOBS, LISTS, PARTIAL = "blobs", "snapshots", "partial"
NAME = re.compile(r"[0-9a-f]{32}")
DIGEST = re.compile(r"[0-9a-f]{64}")
_VERSION = 1


class DamagedObject(Refusal):
    """An object is missing or damaged, as opposed to a pool that is unavailable."""

    def __init__(self, key: str, fault: str) -> None:
        super().__init__(
            "STORE_UNAVAILABLE",
            f"The snapshot cannot be read: {key} is {fault}. "
            "Check that PAUSEMESH_SNAPSHOTS names the right pool, or restore that file from a backup.",
        )


class Contents(NamedTuple):
    manifest: str
    blobs: frozenset[str]
    """Includes the manifest."""


@dataclass(frozen=True, slots=True)
class Prefix:
    objects: Objects
    name: str

    def blob_key(self, digest: str) -> str:
        return f"{self.name}/{BLOBS}/{digest}"

    def list_key(self, digest: str) -> str:
        return f"{self.name}/{LISTS}/{digest}"

    def pack(self, manifest: bytes, blobs: Mapping[str, Source]) -> tuple[str, dict[str, Source]]:
        """Return a snapshot's digest and its objects by key.

        The digest is that of its list of blobs, so it covers every byte.
        """
        # Blobs in files are verified later, as they are read.
        in_memory = {name: content for name, content in blobs.items() if isinstance(content, bytes)}
        misnamed = any(hashlib.sha256(content).hexdigest() != name for name, content in in_memory.items())
        if misnamed or not all(map(DIGEST.fullmatch, blobs)):
            raise Refusal("INVALID_REQUEST", "A blob's name must be its SHA-256, in lower-case hexadecimal.")
        manifest_digest = hashlib.sha256(manifest).hexdigest()
        body = {"version": _VERSION, "manifest": manifest_digest, "blobs": sorted(blobs)}
        listed = json.dumps(body, separators=(",", ":")).encode("ascii")
        digest = hashlib.sha256(listed).hexdigest()
        sources: dict[str, Source] = {self.blob_key(name): content for name, content in blobs.items()}
        return digest, sources | {self.blob_key(manifest_digest): manifest, self.list_key(digest): listed}

    def contents(self, digest: str) -> Contents:
        key = self.list_key(digest)
        try:
            body = json.loads(self.read(key))
            if body["version"] != _VERSION:
                raise Refusal(
                    "UNSUPPORTED_VERSION", "A newer PauseMesh took this snapshot. Upgrade to read it."
                )
            blobs = frozenset([body["manifest"], *body["blobs"]])
            if all(map(DIGEST.fullmatch, blobs)):
                return Contents(body["manifest"], blobs)
        except (ValueError, LookupError, TypeError):
            pass
        raise DamagedObject(key, "damaged")

    def keys_of(self, digest: str) -> frozenset[str] | None:
        """Return the key of every object of a snapshot, or None if its list is missing or damaged."""
        try:
            return frozenset([self.list_key(digest), *map(self.blob_key, self.contents(digest).blobs)])
        except DamagedObject:
            return None

    def listing(self) -> dict[str, ObjectInfo]:
        """List only the keys that the pool could have written, so that a sweep leaves other files alone."""
        ours = re.compile(f"{self.name}/({BLOBS}|{LISTS}|{PARTIAL})/{DIGEST.pattern}")
        return {key: each for key, each in self.objects.listing(self.name).items() if ours.fullmatch(key)}

    def read(self, key: str) -> bytes:
        return b"".join(self._verified(key))

    def copy(self, digest: str, file: str) -> None:
        """Copy a blob to a new file. If the copy fails or does not match its digest, remove the file."""
        path = Path(file)
        target = path.open("xb")
        try:
            with target:
                target.writelines(self._verified(self.blob_key(digest)))
        except BaseException:
            path.unlink()
            raise

    def _verified(self, key: str) -> Iterable[bytes]:
        digest = hashlib.sha256()
        try:
            for chunk in self.objects.read(key):
                digest.update(chunk)
                yield chunk
        except FileNotFoundError:
            raise DamagedObject(key, "missing from the pool") from None
        if not key.endswith(digest.hexdigest()):
            raise DamagedObject(key, "damaged")


def kind_of(key: str) -> str:
    return key.split("/")[1]
