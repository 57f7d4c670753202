import asyncpg
import pytest

from pausemesh.store.postgres.schema import MIGRATIONS


@pytest.fixture
def where(postgres_url):
    return postgres_url


@pytest.fixture
async def admin(where):
    connection = await asyncpg.connect(where, server_settings={"pausemesh.format": str(len(MIGRATIONS))})
    yield connection
    await connection.close()
