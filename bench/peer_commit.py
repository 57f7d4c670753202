"""PauseMesh as it was at some commit, through its Python API."""

import importlib.util
import sys
from pathlib import Path


def start(folder, source):
    spec = importlib.util.spec_from_file_location("pausemesh", Path(source) / "__init__.py")
    sys.modules["pausemesh"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return importlib.import_module("peer_pausemesh").start(folder)
