"""The operations of a PauseMesh server, over REST, for whoever holds only a key or a token."""

from .operations import Client
from .replies import Access

__all__ = ["Access", "Client"]
