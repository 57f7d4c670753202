"""Real processes, and a receiver of OTLP on loopback."""

import json
import os
import subprocess
import sys

import httpx
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from pausemesh.server.settings import SettingsError, load_settings
from support.cli import cli_process
from support.http import serve_process
from support.receivers import http_receiver, until

pytestmark = pytest.mark.slow


@pytest.fixture
def collector():
    with http_receiver() as server:
        server.env = {"PAUSEMESH_OTEL": "true", "OTEL_EXPORTER_OTLP_ENDPOINT": server.url}
        yield server


def sent(collector, signal, shape):
    return [shape.FromString(post.body) for post in collector.posts if post.path.endswith(signal)]


def metrics(collector):
    requests = sent(collector, "metrics", ExportMetricsServiceRequest)
    return {m.name: m for r in requests for m in r.resource_metrics[0].scope_metrics[0].metrics}


async def test_a_server_links_its_answer_to_the_pause_of_a_command(home, collector):
    paused = json.loads(cli_process("--json", "pause", "private?", env=collector.env).stdout)
    env = collector.env | {"OTEL_METRIC_EXPORT_INTERVAL": "100", "OTEL_SERVICE_NAME": "replica"}
    with serve_process(home, env=env) as server:
        await until(lambda: "pausemesh.pending" in metrics(collector))
        assert metrics(collector)["pausemesh.pending"].gauge.data_points[0].as_int == 1
        body = {"answer": "private", "token": paused["token"]}
        httpx.post(f"{server.url}/v1/continuations/{paused['id']}/resume", json=body).raise_for_status()
        await until(lambda: "pausemesh.time_to_answer" in metrics(collector))
        if sys.platform == "win32":  # There a process is ended with no last export.
            await until(lambda: len(sent(collector, "traces", ExportTraceServiceRequest)) == 2)
    batches = [request.resource_spans[0] for request in sent(collector, "traces", ExportTraceServiceRequest)]
    spans = {span.name: span for batch in batches for span in batch.scope_spans[0].spans}
    pause, (link,) = spans["pausemesh.pause"], spans["pausemesh.resume"].links
    assert (link.trace_id, link.span_id) == (pause.trace_id, pause.span_id)
    names = [a.value.string_value for b in batches for a in b.resource.attributes if a.key == "service.name"]
    assert set(names) == {"pausemesh", "replica"}
    exported = b"".join(post.body for post in collector.posts)
    assert (b"private" in exported, paused["token"].encode() in exported) == (False, False)


def test_hanging_collector_does_not_block_exit(collector):
    collector.reply = lambda post: None
    done = cli_process("pause", "Region?", env=collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000"})
    assert (b"Region?" in done.stdout, done.stderr, bool(collector.posts)) == (True, b"", True)


def test_telemetry_is_off_by_default(collector):
    env = collector.env | {"PAUSEMESH_OTEL": "", "PYTHONPROFILEIMPORTTIME": "1"}
    imported = cli_process("pause", "Region?", env=env).stderr
    assert (b"sqlite3" in imported, b"telemetry" in imported, collector.posts) == (True, False, [])


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_BSP_MAX_QUEUE_SIZE", "-1")]
)
def test_bad_otel_variable_gives_a_one_line_error(collector, name, value):
    (line,) = cli_process("list", env=collector.env | {name: value}, exits=2).stderr.splitlines()
    assert b"OTEL_" in line


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    with pytest.raises(SettingsError, match=r"Install pausemesh\[otel\]"):
        load_settings(otel=True)


def test_programs_own_provider_gets_no_content(collector):
    env = os.environ | collector.env | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-m", "support.traced_program"], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    secrets, spans = json.loads(done.stdout)
    assert {scope for scope, _ in spans} == {"pausemesh", "mcp-python-sdk"}
    assert [span for _, span in spans if any(secret in span for secret in secrets)] == []
    assert collector.posts == []
