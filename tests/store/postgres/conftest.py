import asyncpg
import pytest


@pytest.fixture
def where(postgres_url):
    return postgres_url


@pytest.fixture
async def admin(where):
    connection = await asyncpg.connect(where)
    yield connection
    await connection.close()
