import os
import shutil

import pytest


def missing(reason):
    """Skip the test. In CI nothing may be missing, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(*names, path=None):
    """The first of these programs that is installed."""
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    return missing(f"{names[0]} is not installed")
