"""The SDK's real client on /mcp."""

from contextlib import asynccontextmanager

import httpx2
from mcp.client.streamable_http import streamable_http_client

from support.mcp import MODERN, connect


@asynccontextmanager
async def connect_http(url, key=None, revision=MODERN, **options):
    """A client of the server whose base address is `url`."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        connect(streamable_http_client(f"{url}/mcp", http_client=http), revision, **options) as client,
    ):
        yield client
