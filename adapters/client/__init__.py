"""A REST client for a PauseMesh server. It needs only an API key or a token."""

from ..rest import Access
from .operations import Client

__all__ = ["Access", "Client"]
