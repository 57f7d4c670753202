"""The metrics: their names, their units, and the gauges' latest readings."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

SCOPE = "pausemesh"
PENDING = "pausemesh.pending"
LOST = "pausemesh.lost"
WAITING = "pausemesh.notices.waiting"
LAG = "pausemesh.notices.lag"

_GAUGES = {
    PENDING: ("{continuation}", "Questions that wait for an answer."),
    LOST: ("{continuation}", "Work whose holder went silent, and that nobody has stopped."),
    WAITING: ("{notice}", "Notices that are due and not delivered."),
    LAG: ("s", "How long the oldest notice has been due."),
}
# People take from a second to a week, where the usual buckets end within hours.
_ANSWER_SECONDS = [1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 14_400, 43_200, 86_400, 259_200, 604_800]

Readings = Mapping[str, Sequence[Observation]]


class Instruments:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter(SCOPE)
        self.readings: Readings = {}
        """Replaced whole. The exporter's thread reads it, and so never waits for the store."""
        self.time_to_answer = meter.create_histogram(
            "pausemesh.time_to_answer",
            "s",
            "From a pause to its answer.",
            explicit_bucket_boundaries_advisory=_ANSWER_SECONDS,
        )
        for name, (unit, description) in _GAUGES.items():
            meter.create_observable_gauge(name, [partial(self._observe, name)], unit, description)

    def _observe(self, name: str, options: CallbackOptions) -> Sequence[Observation]:
        return self.readings.get(name, ())


@cache
def instruments_of(provider: MeterProvider) -> Instruments:
    """One for each provider, since it keeps only the first callback that a gauge is given."""
    return Instruments(provider)
