import os
import shutil
from unittest import SkipTest

from support import marks


def missing(reason):
    """Skip the test. In CI nothing may be missing, so there it fails.

    pytest's own exceptions are no `Exception`, and inside an async test they break its fixtures' teardown.
    """
    raise AssertionError(reason) if os.environ.get("CI") else SkipTest(reason)


def need(*names, path=None):
    """The first of these programs that is installed."""
    marks.require_for(names[0])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    return missing(f"{names[0]} is not installed")
