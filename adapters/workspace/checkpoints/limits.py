"""The settings for checkpoints."""

from typing import NamedTuple


class CheckpointLimits(NamedTuple):
    folder: str | None = None
    """Where checkpoints are kept. Without it, a call can be judged but nothing is saved."""
    is_on: bool = True
    max_file_bytes: int = 10 * 2**20
    max_bytes: int = 100 * 2**20
    """Of new content in one checkpoint."""
    max_pool_bytes: int = 5 * 2**30
    retention: float = 7 * 86400
    seconds: float = 1.0
