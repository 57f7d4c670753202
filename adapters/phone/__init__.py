"""Sends questions to a phone through ntfy, and takes taps on their buttons. Start reading at `courier.py`."""

from .held_back import hold_back

__all__ = ["hold_back"]
