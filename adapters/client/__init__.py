"""The operations of a PauseMesh server, over REST, for whoever holds only a key or a token."""

from ..rest import Access
from .operations import Client

__all__ = ["Access", "Client"]
