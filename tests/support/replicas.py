"""Several real `pausemesh serve` on one database, each with a home of its own, as on separate machines."""

import tempfile
from contextlib import ExitStack, contextmanager

import anyio
import httpx

from support.cli import cli, cli_json
from support.http import bearer, serve_process


def migrated(cluster):
    url = cluster.new_database()
    cli("migrate", "--store", url)
    return url


def add_key(url, name, role):
    return cli_json("key", "add", name, "--role", role, "--store", url)["key"]


@contextmanager
def replicas(url, count=2, **env):
    with ExitStack() as stack:
        homes = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(count)]
        env |= {"PAUSEMESH_STORE": url}
        yield [stack.enter_context(serve_process(home, env=env)) for home in homes]


def client(replica, key=None, **options):
    headers = bearer(key) if key else {}
    return httpx.AsyncClient(
        base_url=replica.url, headers=headers, trust_env=False, verify=False, timeout=60, **options
    )


async def until_readiness(http, status):
    with anyio.fail_after(60):
        while (response := await http.get("/readyz")).status_code != status:
            await anyio.sleep(0.05)
    return response
