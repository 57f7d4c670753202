"""Chooses where spans and metrics go: to the embedding program's providers, or else to ours, over OTLP.

Ours are never made global. A program can therefore still set its own, and other libraries, whose spans may
quote error messages, export nothing through us.
"""

import atexit
import os
import threading
import time
import uuid
from collections.abc import Callable
from functools import cache
from importlib.metadata import version

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from ..settings import SettingsError

_LAST_EXPORT_SECONDS = 2.0
_exiting = threading.Event()
_last_exports: list[threading.Thread] = []


def providers() -> tuple[trace.TracerProvider, metrics.MeterProvider]:
    """The global providers if the program has set either of them, and otherwise our own."""
    tracers, meters = trace.get_tracer_provider(), metrics.get_meter_provider()
    # The API has no public name for the placeholder that it returns until a meter provider is set.
    if isinstance(tracers, trace.ProxyTracerProvider) and type(meters).__name__ == "_ProxyMeterProvider":
        return _our_own()
    return tracers, meters


@cache
def _our_own() -> tuple[trace.TracerProvider, metrics.MeterProvider]:
    sends_spans, sends_metrics = _is_exported("TRACES"), _is_exported("METRICS")
    tracers, meters = trace.NoOpTracerProvider(), metrics.NoOpMeterProvider()
    try:
        resource = _resource()
        if sends_spans:
            tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
            tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
            _at_exit(tracers.shutdown)
        if sends_metrics:
            reader = PeriodicExportingMetricReader(OTLPMetricExporter())
            meters = MeterProvider([reader], resource, shutdown_on_exit=False)
            _at_exit(meters.shutdown)
    except (ValueError, OSError, RuntimeError):
        # The SDK's message may quote a header, which is a secret.
        raise SettingsError(
            "An OTEL_ variable has a value that OpenTelemetry cannot use. "
            "Check the numbers, the compression and the certificate files."
        ) from None
    return tracers, meters


def _is_exported(signal: str) -> bool:
    exporter = _variable(f"OTEL_{signal}_EXPORTER") or "otlp"
    if exporter == "none" or _variable("OTEL_SDK_DISABLED") == "true":
        return False
    if exporter != "otlp":
        raise SettingsError(f"OTEL_{signal}_EXPORTER: give `otlp` or `none`.")
    names = (f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    name = next(filter(_variable, names), None)
    if name and _variable(name) != "http/protobuf":
        raise SettingsError(f"{name}: give `http/protobuf`, and the collector's HTTP port (usually 4318).")
    return True


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _resource() -> Resource:
    ours = {
        "service.name": "pausemesh",
        "service.version": version("pausemesh"),
        # Without it, the histograms of two replicas would overwrite each other.
        "service.instance.id": str(uuid.uuid4()),
    }
    return Resource.create(ours).merge(OTELResourceDetector().detect())


def _at_exit(shut_down: Callable[[], object]) -> None:
    """Run `shut_down` at exit, with a time limit.

    The SDK's own exit hook would wait for every retry. The thread starts now, because Python allows no new
    threads at exit.
    """

    def last_export() -> None:
        _exiting.wait()
        shut_down()

    thread = threading.Thread(target=last_export, name="pausemesh-last-export", daemon=True)
    thread.start()
    _last_exports.append(thread)


@atexit.register
def _export_what_is_left() -> None:  # pyright: ignore[reportUnusedFunction]
    _exiting.set()
    until = time.monotonic() + _LAST_EXPORT_SECONDS
    for thread in _last_exports:
        thread.join(max(until - time.monotonic(), 0))
