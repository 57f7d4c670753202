"""PauseMesh over HTTP."""

from ..settings import load_settings
from .app import create_app

__all__ = ["create_app", "load_settings"]
