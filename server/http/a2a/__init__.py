"""The A2A door: JSON-RPC, HTTP+JSON and the agent card. It needs the extra `a2a`."""

from .routes import open_door

__all__ = ["open_door"]
