"""A loopback proxy in front of a test's own PostgreSQL, which loses what a network can lose."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

# ReadyForQuery with the status "idle": whatever transaction there was has ended.
_TRANSACTION_OVER = b"Z\0\0\0\x05I"


class Proxy:
    def __init__(self, database):
        self.database = urlsplit(database)
        self.url = None
        self.cuts = 0
        self.flowing = asyncio.Event()
        """Cleared, no byte passes and no connection closes, as when a cable is pulled."""
        self.flowing.set()
        self.connections = set()
        self._marker = None

    def cut_the_reply_to(self, marker):
        """The next transaction that sends this text commits, but its sender hears only a hang-up."""
        self._marker = marker.encode("utf-8")

    async def carry(self, from_client, to_client):
        doomed = False

        async def up():
            nonlocal doomed
            while data := await from_client.read(1 << 20):
                await self.flowing.wait()
                if self._marker is not None and self._marker in data:
                    self._marker, doomed = None, True
                to_server.write(data)

        async def down():
            while data := await from_server.read(1 << 20):
                await self.flowing.wait()
                if doomed and data.endswith(_TRANSACTION_OVER):
                    self.cuts += 1
                    return
                to_client.write(data)

        self.connections.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection(self.database.hostname, self.database.port)
        pumps = [asyncio.create_task(up()), asyncio.create_task(down())]
        with suppress(asyncio.CancelledError):
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        for pump in pumps:
            pump.cancel()
        for writer in (to_client, to_server):
            writer.transport.abort()
        await asyncio.gather(*pumps, return_exceptions=True)


@asynccontextmanager
async def proxy_to(database):
    proxy = Proxy(database)
    async with await asyncio.start_server(proxy.carry, "127.0.0.1", 0) as server:
        user = proxy.database.netloc.rpartition("@")[0]
        port = server.sockets[0].getsockname()[1]
        proxy.url = proxy.database._replace(netloc=f"{user}@127.0.0.1:{port}").geturl()
        try:
            yield proxy
        finally:
            for connection in proxy.connections:
                connection.cancel()
            await asyncio.gather(*proxy.connections, return_exceptions=True)
