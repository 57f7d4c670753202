"""OpenTelemetry: a span for each operation, and a few metrics. Imported only when it is switched on."""

from .service import TracedContinuations

__all__ = ["TracedContinuations"]
