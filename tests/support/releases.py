"""Earlier releases, taken from git, to write stores that this one must carry on."""

import os
import sys
import zipfile
from pathlib import Path

from support.programs import missing
from support.repos import git

FORMAT_1, FORMAT_2 = "6237e39", "1d77079"
_ROOT = Path(__file__).parents[2]


def python_of(commit, folder):
    """How to run Python with that release as `pausemesh`: the command, and its variables."""
    if not git(_ROOT, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}", check=False):
        missing(f"commit {commit} is not in this checkout: git fetch --unshallow")
    package = folder / commit / "pausemesh"
    package.mkdir(parents=True)
    git(_ROOT, "archive", "-o", package.with_suffix(".zip"), commit, "--", ".", ":!tests", ":!docs")
    with zipfile.ZipFile(package.with_suffix(".zip")) as archive:
        archive.extractall(package)
    (package / "__init__.py").touch()
    # Without `site`, an editable install cannot put this checkout in its place.
    return [sys.executable, "-S", "-P"], {"PYTHONPATH": os.pathsep.join([str(package.parent), *sys.path])}
