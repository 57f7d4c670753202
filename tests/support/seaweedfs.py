"""An S3 server for tests: SeaweedFS, on loopback only and with its telemetry off."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from obstore.store import S3Store

from support.programs import need

BUCKET = "pool"
_TOOLS = Path(__file__).parents[2] / ".tools" / "seaweedfs" / "bin"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def seaweedfs(folder):
    """Gives the AWS_ variables that reach it, once `BUCKET` can be written."""
    weed = need("weed", path=os.pathsep.join([str(_TOOLS), *os.get_exec_path()]))
    with ExitStack() as held:
        ports = {
            n: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for n in _PORTS
        }
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}), encoding="utf-8")
    command = [
        *(weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"),
        *("-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=64", "-volume.max=32"),
        *("-volume.minFreeSpace=0", "-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        filer, s3 = (f"http://127.0.0.1:{ports[name]}" for name in ("filer.port", "s3.port"))
        give_up = time.monotonic() + 90
        while not _is_ready(filer, s3):
            assert server.poll() is None, (folder / "log").read_text(encoding="utf-8")
            assert time.monotonic() < give_up, (folder / "log").read_text(encoding="utf-8")
            time.sleep(0.1)
        _warm_up(s3, key, secret)
        yield {"AWS_ENDPOINT_URL": s3, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    finally:
        server.kill()
        server.wait()
        # It also listens on sockets of its own naming, which only a slow, orderly stop would remove.
        for port in ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink(missing_ok=True)


def _is_ready(filer, s3):
    """A folder under /buckets is a bucket, and writing to it makes it."""
    with suppress(httpx.TransportError), httpx.Client(trust_env=False, timeout=30) as client:
        client.get(f"{s3}/status")
        return client.put(f"{filer}/buckets/{BUCKET}/ready", content=b"ready").is_success
    return False


def _warm_up(endpoint, key, secret):
    """Its first write by S3 may fail a few times, while it makes volumes."""
    given = {"endpoint": endpoint, "region": "us-east-1", "access_key_id": key, "secret_access_key": secret}
    S3Store(BUCKET, config=given, client_options={"allow_http": True}).put("warm", bytes(2**20))
