"""The OS user who runs this process, and the project that they work in."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.text import visible

if TYPE_CHECKING:
    from ..core import Caller


def person() -> "Caller":
    # The guard imports this module, and starts without Pydantic.
    from ..core.identity.authority import LOCAL, TOKEN_HOLDER, Caller

    try:
        name = visible(getpass.getuser(), one_line=True)
    except (OSError, KeyError, ImportError):  # A container's user often has no name.
        name = ""
    if not name or not name.isprintable():
        name = "os-user"
    elif name in (LOCAL, TOKEN_HOLDER):
        # Under the agent's name, this person could approve nothing that the agent asks.
        name = f"os-user:{name}"
    return Caller(name, "approver", "cli", verified=False)


def working_directory() -> str | None:
    """None where it says nothing: desktop hosts start their servers in the root."""
    try:
        here = Path.cwd()
    except OSError:
        return None
    return None if here == here.parent else visible(os.fspath(here), one_line=True)
