import socket
import ssl

import pytest

from pausemesh.core import Continuations, Refusal
from pausemesh.store import open_store
from pausemesh.store.postgres import connections, migrate

pytestmark = pytest.mark.anyio


async def test_the_options_of_libpq_work(postgres_url):
    url = (
        f"{postgres_url}?channel_binding=prefer&gssencmode=disable&connect_timeout=10&keepalives=1"
        "&keepalives_idle=30&keepalives_count=7&tcp_user_timeout=9000&sslcompression=0&sslsni=1"
        "&client_encoding=auto&fallback_application_name=mine&options=-c%20work_mem%3D5MB"
    )
    assert await migrate(url) == []
    async with open_store(url) as store:
        assert (await Continuations(store).pause("Grün?")).message == "Grün?"
    connection = await connections.connect(url, prepared=False)
    try:
        assert await connection.fetchval("SHOW application_name") == "mine"
        assert await connection.fetchval("SHOW work_mem") == "5MB"
        its = connection._transport.get_extra_info("socket")
        assert its.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert its.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 7
    finally:
        await connection.close()


@pytest.mark.parametrize(
    "options",
    [
        "channel_binding=require",
        "gssencmode=require",
        "require_auth=hunter2",
        "connect_timeout=hunter2",
        "sslmode=hunter2",
        "sslrootcert=system&sslmode=require",
        "sslrootcert=hunter2.pem&sslmode=verify-full",
    ],
)
async def test_an_unsupported_option_is_refused_by_name(cluster, options):
    with pytest.raises(Refusal, match=options.partition("=")[0]) as refused:
        await migrate(f"{cluster.url()}?{options}")
    assert refused.value.code == "INVALID_REQUEST"
    assert "hunter2" not in str(refused.value)


async def test_system_certificates_require_verified_tls(cluster):
    url = f"{cluster.url()}?sslrootcert=system"
    tls = connections.read(url).tls
    assert (tls.check_hostname, tls.verify_mode) == (True, ssl.CERT_REQUIRED)
    with pytest.raises(Refusal, match="TLS"):
        await migrate(url)
