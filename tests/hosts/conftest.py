import pytest


@pytest.fixture
def action():
    return {"name": "sql", "arguments": {"query": "DROP TABLE customers", "database": "prod"}}


@pytest.fixture
def host(kind, tmp_path):
    """A host of the module's `kind`, after `pausemesh install` and nothing else."""
    host = kind(tmp_path)
    host.pausemesh("install", host.name)
    return host
