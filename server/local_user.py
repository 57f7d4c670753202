"""The OS user who runs this process, and the project that they work in."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.text import visible

if TYPE_CHECKING:
    from ..core import Caller


def person() -> "Caller":
    """The OS user, as an unverified approver."""
    # The guard imports this module, and starts without Pydantic.
    from ..core.identity.authority import LOCAL, TOKEN_HOLDER, Caller

    try:
        name = visible(getpass.getuser(), one_line=True)
    except (OSError, KeyError, ImportError):  # A container's user often has no name.
        name = ""
    if not name or not name.isprintable():
        name = "os-user"
    elif name in (LOCAL, TOKEN_HOLDER):
        # These names belong to agents, and nobody may approve a request made under their own name.
        name = f"os-user:{name}"
    return Caller(name, "approver", "cli", verified=False)


def working_directory() -> str | None:
    """The current directory, or None if it is the root, where desktop hosts start their servers."""
    try:
        here = Path.cwd()
    except OSError:
        return None
    return None if here == here.parent else visible(os.fspath(here), one_line=True)
