"""The proxies and the nightly unit of "Run it in production", as the guide shows them."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager

import pytest

from support.cli import cli, cli_json
from support.docs import example, run_shell, started, with_pausemesh_on_path
from support.http import serve_process
from support.programs import need

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="The guide is for Linux")]

PAGE = "guides/run-it-in-production.md"
VISIT = """
curl -fsS --retry 20 --retry-connrefused --retry-delay 1 "$PAUSEMESH_URL/readyz"
ID=$(PAUSEMESH_API_KEY=$BOT pausemesh --json pause "Deploy?" --action '{"name": "deploy"}' | jq -r .id)
PAUSEMESH_API_KEY=$ANN pausemesh approve --yes $ID
PAUSEMESH_API_KEY=$BOT pausemesh --json wait $ID | jq '"approved: \\(.approved)"'
curl -sS -L -o /dev/null -w 'page: %{http_code} %{url_effective}\\n' "$PAUSEMESH_URL/inbox"
"""


@contextmanager
def nginx(site, folder):
    """Yields the file of its certificate."""
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout pause.key -out pause.pem"
    subprocess.run([need("openssl"), *f"{certificate} {names}".split()], cwd=folder, check=True)
    paths = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    site = site.replace("/etc/ssl", str(folder))
    whole = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    whole += f"http {{ access_log off; {paths} {site} }}"
    (folder / "nginx.conf").write_text(whole, encoding="utf-8")
    program = need("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    with started([program, "-e", "stderr", "-c", folder / "nginx.conf"]):
        yield str(folder / "pause.pem")


@pytest.mark.parametrize("prefix", ["", "/pause"])
def test_a_question_is_asked_and_approved_through_the_proxy(prefix, home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    url = f"https://{address}{prefix}"
    site = example(PAGE, "Put HTTPS in front", "nginx").replace("listen 443", f"listen {address}")
    if prefix:
        site = site.partition("location /")[0] + example(PAGE, "Serve it under a path prefix", "nginx") + "}"
    with (
        serve_process(home, env={"PAUSEMESH_PUBLIC_URL": url}) as server,
        nginx(site.replace("127.0.0.1:8787", server.url.removeprefix("http://")), tmp_path) as trusted,
    ):
        env = with_pausemesh_on_path() | {
            "BOT": server.key("bot", "agent"),
            "ANN": server.key("ann", "approver"),
        }
        env |= dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE"), trusted)
        env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1") | {"PAUSEMESH_URL": url}
        printed = run_shell(VISIT, cwd=tmp_path, env=env)
    assert re.search(rf"approved: true.*page: (200|401) {url}/inbox", printed, re.DOTALL), printed


def test_the_nightly_unit_leaves_a_backup_and_deletes_an_old_one(tmp_path):
    cli("pause", "Which region?")
    (tmp_path / "old.db").touch()
    os.utime(tmp_path / "old.db", (0, 0))
    unit = example(PAGE, "Back up and clean up every night", "ini")
    code = "\n".join(re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)).replace("%%", "%").replace("$$", "$")
    code = code.replace("/opt/pausemesh/bin", sysconfig.get_path("scripts"))
    run_shell(code.replace("/var/backups/pausemesh", str(tmp_path)), cwd=tmp_path, env=os.environ)
    (backup,) = tmp_path.iterdir()
    assert len(cli_json("list", "--store", str(backup))["items"]) == 1
