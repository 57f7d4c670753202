"""Applies migrations and grants, in one transaction under a lock: wholly, once, or not at all."""

from ...core import Refusal
from . import faults, schema
from .connections import Connection, connect, drop
from .database import SQL


async def apply(url: str, runtime_role: str | None) -> list[int]:
    try:
        connection = await connect(url, prepared=False)
        try:
            # Whoever waited for the lock must see what the one before them committed.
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
    await schema.check_server(connection.fetch)
    await connection.execute(SQL["lock_migrations"])
    found = await schema.objects(connection.fetch)
    if refusal := schema.without_history(found):
        raise refusal
    if ("schema", "pausemesh") not in found:
        await connection.execute("CREATE SCHEMA pausemesh")
    if ("table", "migrations") not in found:
        await connection.execute(SQL["create_migrations"])
    outstanding = await schema.outstanding(connection.fetch)
    if outstanding and ("table", "heads") in found:
        await connection.execute(SQL["stop_writers"])
    for migration in outstanding:
        await connection.execute(migration.script)
        await connection.execute(SQL["note_migration"], migration.number, migration.checksum)
    schema.check_objects(await schema.objects(connection.fetch))
    return [migration.number for migration in outstanding]


async def _grant(connection: Connection, name: str) -> None:
    # Anyone else's GRANT would only warn, and grant nothing.
    if not await connection.fetchval(SQL["is_owner"]):
        raise _not_the_owner()
    if (found := await connection.fetchrow(SQL["role"], name)) is None:
        raise Refusal("INVALID_REQUEST", f"PostgreSQL has no role {name!r}. Make it first, with CREATE ROLE.")
    role, is_owner = found
    if not is_owner:
        for kinds in ("TABLES", "SEQUENCES", "FUNCTIONS"):
            await connection.execute(f"REVOKE ALL ON ALL {kinds} IN SCHEMA pausemesh FROM {role}")
        for (kind, target), grants in schema.GRANTS.items():
            qualified = target if kind == "schema" else f"pausemesh.{target}"
            await connection.execute(f"GRANT {', '.join(grants)} ON {kind} {qualified} TO {role}")
    if is_owner or await connection.fetch(SQL["may_rewrite"], name):
        raise Refusal(
            "INVALID_REQUEST",
            f"The role {name!r} could still rewrite the log, as its owner, as a superuser or through another "
            "role. Name a plain role, or none if one role is to migrate and run.",
        )
