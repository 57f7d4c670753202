from datetime import UTC, datetime, timedelta


class FakeClock:
    """Stands still until it is told to move. It starts at the real time, which child processes share."""

    def __init__(self):
        self.now = datetime.now(UTC).replace(microsecond=0)

    def __call__(self):
        return self.now

    def advance(self, **duration):
        self.now += timedelta(**duration)
