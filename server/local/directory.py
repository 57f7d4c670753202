"""The project that this process works in."""

import os
from pathlib import Path

from ...core.text import visible


def working_directory() -> str | None:
    """None where it says nothing: desktop hosts start their servers in the root."""
    try:
        here = Path.cwd()
    except OSError:
        return None
    return None if here == here.parent else visible(os.fspath(here), one_line=True)
