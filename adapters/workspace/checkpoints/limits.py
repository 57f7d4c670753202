"""The settings for checkpoints."""

import os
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

    @property
    def database(self) -> str:
        assert self.folder is not None
        return os.path.join(self.folder, "checkpoints.db")

    def make_folder(self, *inside: str) -> str:
        """Create the folder, or one inside it. `makedirs` would make only the last one private."""
        assert self.folder is not None
        for each in (os.path.dirname(self.folder), self.folder, path := os.path.join(self.folder, *inside)):
            os.makedirs(each, mode=0o700, exist_ok=True)
        return path
