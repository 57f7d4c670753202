"""A pairing's secrets, and the one file that holds them."""

import hmac
import json
import os
import secrets
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...core import values


class UnreadablePairing(Exception):
    """The message never quotes the file."""


@dataclass(frozen=True, slots=True)
class Pairing:
    server: str
    topic: str = field(repr=False)
    """The phone subscribes to this. Whoever reads it sees every question's buttons."""
    key: str = field(repr=False)
    """Signs the buttons. It never leaves this machine."""
    since: int
    """When it was made, in seconds since 1970."""

    @property
    def url(self) -> str:
        return f"{self.server}/{self.topic}"

    @property
    def reply_topic(self) -> str:
        """The buttons post to this. It does not lead back to `topic`."""
        return self.sign("replies")

    @property
    def name(self) -> str:
        """Tells this pairing's records in a store from another's. It is no secret."""
        return self.sign("name")[:16]

    def sign(self, *parts: object) -> str:
        return hmac.digest(self.key.encode(), values.encode(list(parts)), "sha256").hex()[:32]


def new_pairing(server: str) -> Pairing:
    # The topic may have to be typed into the app, so it has only one case.
    return Pairing(server, f"pausemesh-{secrets.token_hex(16)}", secrets.token_hex(32), int(time.time()))


def read_pairing(file: Path) -> Pairing | None:
    try:
        match json.loads(file.read_bytes()):
            case {"server": str(server), "topic": str(topic), "key": str(key), "since": int(since)} if key:
                return Pairing(server, topic, key, since)
            case _:
                raise ValueError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UnreadablePairing(f"{file} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise UnreadablePairing(f"{file} is damaged.") from None


def save_pairing(file: Path, pairing: Pairing) -> None:
    """Replace the file in one step. Only its owner can read it."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f"{file.name}.", dir=file.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as opened:
            json.dump(asdict(pairing), opened)
            opened.flush()
            os.fsync(descriptor)
        Path(draft).replace(file)
    finally:
        Path(draft).unlink(missing_ok=True)
