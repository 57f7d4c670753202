"""The schema that this release expects: checks a database against it, and migrates a database to it."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ...core import Refusal
from .. import sql
from . import faults
from .connections import Connection, connect, drop
from .database import MIGRATIONS, SQL

Read = Callable[[str], Awaitable[list[Any]]]
Name = tuple[str, str]
"""A kind of object, and its name in the schema."""

_GRANTS: dict[Name, tuple[str, ...]] = {
    ("schema", "pausemesh"): ("USAGE",),
    **{("table", name): ("SELECT",) for name in ("migrations", "heads", "events", "feed", "marks")},
    ("table", "records"): ("SELECT", "INSERT", "UPDATE", "DELETE"),
    ("sequence", "feed_position_seq"): ("SELECT",),
    **{("function", name): ("EXECUTE",) for name in ("now", "be_durable", "commit", "remove")},
}
"""All that a server needs. It writes the log only through `commit` and `remove`, which run as the owner."""

_SCRIPT = "\n".join(migration.script for migration in MIGRATIONS)
_CREATED = r"^CREATE (?:UNIQUE |CONSTRAINT )?(TABLE|INDEX|FUNCTION|TRIGGER) (?:pausemesh\.)?(\w+)"
_EXPECTED: list[Name] = [(kind.lower(), name) for kind, name in re.findall(_CREATED, _SCRIPT, re.MULTILINE)]
_EXPECTED.extend(("index", name) for name in re.findall(r"CONSTRAINT (\w+) PRIMARY KEY", _SCRIPT))
_BODIES = dict(re.findall(r"^CREATE [A-Z ]*FUNCTION pausemesh\.(\w+).*?\$\$(.*?)\$\$", _SCRIPT, re.M | re.S))

_RECREATE = (
    "Restore the database from a backup, or create it again as in pausemesh/store/postgres/migrations."
)
_REPAIRS = {
    "table": "is unlogged, so a crash would empty it. Run: ALTER TABLE pausemesh.{name} SET LOGGED",
    "index": "is invalid. Run: REINDEX INDEX pausemesh.{name}",
    "trigger": "is disabled. Run: ALTER TABLE pausemesh.{detail} ENABLE TRIGGER {name}",
}


class _ObjectStatus(NamedTuple):
    working: bool
    detail: str
    grants: list[str]


async def check(read: Read) -> None:
    role = await _check_server(read)
    found = await _read_objects(read)
    _check_has_history(found)
    if ("table", "migrations") not in found:
        raise _unusable("has no PauseMesh schema yet. Run `pausemesh migrate`.")
    _check_grants(role, found, [("schema", "pausemesh"), ("table", "migrations")])
    if await _outstanding_migrations(read):
        raise _unusable("has the schema of an older release. Run `pausemesh migrate`.")
    _check_objects(found)
    _check_grants(role, found, list(_GRANTS))


async def _check_server(read: Read) -> str:
    """Returns the name of the role."""
    ((role, encoding, read_only, replication_role),) = await read(SQL["server"])
    if encoding != "UTF8":
        raise _unusable(f"has the encoding {encoding}. Create one with ENCODING 'UTF8'.")
    if read_only == "on":
        raise _unusable("is read-only. Give the primary's address.")
    if replication_role == "replica":
        raise _unusable("runs no triggers for this role. Reset session_replication_role.")
    return role


async def _read_objects(read: Read) -> dict[Name, _ObjectStatus]:
    rows = await read(SQL["objects"])
    return {
        (kind, name): _ObjectStatus(working, detail, granted.split())
        for kind, name, working, detail, granted in rows
    }


def _check_has_history(found: dict[Name, _ObjectStatus]) -> None:
    if ("table", "migrations") not in found and any(name in found for name in _EXPECTED):
        raise _unusable("lacks the table migrations. Restore the database from a backup.")


async def _outstanding_migrations(read: Read) -> list[sql.Migration]:
    applied: dict[int, str] = {row[0]: row[1] for row in await read(SQL["applied"])}
    if max(applied, default=0) > MIGRATIONS[-1].number:
        raise Refusal(
            "UNSUPPORTED_VERSION", "The PostgreSQL database is from a newer release. Upgrade PauseMesh."
        )
    for migration in MIGRATIONS:
        if applied.get(migration.number, migration.checksum) != migration.checksum:
            raise _unusable(
                f"has another checksum for migration {migration.number} than this release. "
                "Install the release that migrated it, or restore the database from a backup."
            )
    return [migration for migration in MIGRATIONS if migration.number not in applied]


def _check_objects(found: dict[Name, _ObjectStatus]) -> None:
    for kind, name in _EXPECTED:
        if (it := found.get((kind, name))) is None:
            raise _unusable(f"lacks the {kind} {name}. {_RECREATE}")
        if not it.working:
            repair = _REPAIRS[kind].format(name=name, detail=it.detail)
            raise Refusal("STORE_UNAVAILABLE", f"In PostgreSQL, the {kind} {name} {repair}")
        if kind == "function" and it.detail != _BODIES[name]:
            raise _unusable(f"has an altered function {name}. {_RECREATE}")


def _check_grants(role: str, found: dict[Name, _ObjectStatus], names: list[Name]) -> None:
    for kind, name in names:
        granted = found[kind, name].grants if (kind, name) in found else []
        if lacking := [grant for grant in _GRANTS[kind, name] if grant not in granted]:
            raise Refusal(
                "STORE_UNAVAILABLE",
                f"The PostgreSQL role {role} lacks the grant {', '.join(lacking)} on the {kind} {name}. "
                f"As the schema's owner, run `pausemesh migrate --runtime-role {role}`.",
            )


def _unusable(problem: str) -> Refusal:
    return Refusal("STORE_UNAVAILABLE", f"The PostgreSQL database {problem}")


async def apply(url: str, runtime_role: str | None) -> list[int]:
    try:
        connection = await connect(url, prepared=False)
        try:
            # A migration that waited for the lock must see what the previous one committed.
            await connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            applied = await _migrate(connection)
            if runtime_role is not None:
                await _grant(connection, runtime_role)
            await connection.execute("COMMIT")
            return applied
        finally:
            drop(connection)
    except faults.FAULTS as error:
        if faults.sqlstate(error) == "42501":
            raise _not_the_owner() from None
        raise faults.refusal(error) from None


def _not_the_owner() -> Refusal:
    return Refusal(
        "NOT_ALLOWED",
        "This PostgreSQL role may not migrate. Use the role that owns the schema pausemesh, "
        "or at first one with CREATE on the database.",
    )


async def _migrate(connection: Connection) -> list[int]:
    await _check_server(connection.fetch)
    await connection.execute(SQL["lock_migrations"])
    found = await _read_objects(connection.fetch)
    _check_has_history(found)
    if ("schema", "pausemesh") not in found:
        await connection.execute("CREATE SCHEMA pausemesh")
    if ("table", "migrations") not in found:
        await connection.execute(SQL["create_migrations"])
    outstanding = await _outstanding_migrations(connection.fetch)
    if outstanding and ("table", "heads") in found:
        await connection.execute(SQL["stop_writers"])
    for migration in outstanding:
        await connection.execute(migration.script)
        await connection.execute(SQL["note_migration"], migration.number, migration.checksum)
    _check_objects(await _read_objects(connection.fetch))
    return [migration.number for migration in outstanding]


async def _grant(connection: Connection, name: str) -> None:
    # A GRANT by anyone but the owner would only warn, and grant nothing.
    if not await connection.fetchval(SQL["is_owner"]):
        raise _not_the_owner()
    if (found := await connection.fetchrow(SQL["role"], name)) is None:
        raise Refusal("INVALID_REQUEST", f"PostgreSQL has no role {name!r}. Make it first, with CREATE ROLE.")
    role, is_owner = found
    if not is_owner:
        for kinds in ("TABLES", "SEQUENCES", "FUNCTIONS"):
            await connection.execute(f"REVOKE ALL ON ALL {kinds} IN SCHEMA pausemesh FROM {role}")
        for (kind, target), grants in _GRANTS.items():
            qualified = target if kind == "schema" else f"pausemesh.{target}"
            await connection.execute(f"GRANT {', '.join(grants)} ON {kind} {qualified} TO {role}")
    if is_owner or await connection.fetch(SQL["may_rewrite"], name):
        raise Refusal(
            "INVALID_REQUEST",
            f"The role {name!r} could still rewrite the log, as its owner, as a superuser or through another "
            "role. Name a plain role, or none if one role is to migrate and run.",
        )
