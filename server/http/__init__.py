"""PauseMesh over HTTP."""

from ..settings import load_settings
from .app import App, create_app

__all__ = ["App", "create_app", "load_settings"]
