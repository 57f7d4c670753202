"""Turns the driver's errors into refusals.

Neither the driver's text nor the address is ever quoted, since a password with a stray `/` or `@` can end up
in any part of them.
"""

import ssl

import asyncpg

from ...core import Refusal
from ...core.errors import Code

FAULTS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_OUTCOME_UNKNOWN = "A change may or may not have been made: repeat it with its idempotency key."

_DAMAGED = "The PostgreSQL store lacks part of its schema. Run `pausemesh doctor` to see which."
_PREPARED = (
    "PostgreSQL lost a prepared statement. Behind a pooler, make the pool with statement_cache_size=0."
)
_BUSY = "PostgreSQL is busy with another change, and nothing was changed. Try again shortly."
# By SQLSTATE, or by its class.
_MEANINGS: dict[str, tuple[Code, str]] = {
    "22": (
        "INVALID_REQUEST",
        "PostgreSQL cannot keep one of these values. Check the text and numbers given.",
    ),
    "23": (
        "STORE_UNAVAILABLE",
        "A log in PostgreSQL disagrees with its head. Run `pausemesh doctor --verify`.",
    ),
    "25006": ("STORE_UNAVAILABLE", "This PostgreSQL server is read-only. Give the primary's address."),
    "26000": ("STORE_UNAVAILABLE", _PREPARED),
    "28": ("STORE_UNAVAILABLE", "PostgreSQL refused the sign-in. Check the user, password and pg_hba.conf."),
    "3D": ("STORE_UNAVAILABLE", "PostgreSQL has no such database. Create it, then run `pausemesh migrate`."),
    "3F": ("STORE_UNAVAILABLE", _DAMAGED),
    "40001": ("BUSY", _BUSY),
    "40P01": ("BUSY", _BUSY),
    "42501": (
        "STORE_UNAVAILABLE",
        "This PostgreSQL role lacks a grant. As the owner, run `pausemesh migrate --runtime-role ROLE`.",
    ),
    "42704": ("STORE_UNAVAILABLE", "PostgreSQL does not know an option in the address. Remove it."),
    "42P05": ("STORE_UNAVAILABLE", _PREPARED),
    "42PM1": (
        "UNSUPPORTED_VERSION",
        "A newer release has migrated the PostgreSQL database, so nothing was changed. Upgrade PauseMesh.",
    ),
    "42": ("STORE_UNAVAILABLE", _DAMAGED),
    "53100": ("STORE_UNAVAILABLE", "PostgreSQL's disk is full. Free some space."),
    "53300": ("STORE_UNAVAILABLE", "PostgreSQL has no connection to spare. Raise max_connections."),
    "54": ("TOO_LARGE", "A key or a thread is too long for PostgreSQL's index. Shorten it."),
    "55P03": ("BUSY", _BUSY),
}


def sqlstate(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def is_lost(error: BaseException) -> bool:
    """Whether the connection broke, in which case another one may work."""
    is_broken = isinstance(error, ConnectionResetError | BrokenPipeError)
    return is_broken or sqlstate(error).startswith(("08", "57P"))


def refusal(error: BaseException, *, sent_change: bool = False) -> Refusal:
    state = sqlstate(error)
    if meaning := _MEANINGS.get(state) or _MEANINGS.get(state[:2]):
        return Refusal(*meaning)
    if isinstance(error, TimeoutError):
        cause = "did not answer in time"
    elif isinstance(error, ssl.SSLError):
        cause = "could not be reached over TLS, with this sslmode and these certificates"
    elif isinstance(error, ConnectionError) and "rejected SSL upgrade" in str(error):
        cause = "does not offer TLS, which the address demands"
    elif state and not is_lost(error):
        cause = f"failed with SQLSTATE {state}"
    else:
        cause = "cannot be reached"
    advice = _OUTCOME_UNKNOWN if sent_change else "Check the server and the store's address, and try again."
    return Refusal("STORE_UNAVAILABLE", f"PostgreSQL {cause}. {advice}")


def bad_address() -> Refusal:
    return Refusal(
        "INVALID_REQUEST",
        "The PostgreSQL address cannot be read. Give postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with special characters percent-encoded.",
    )
