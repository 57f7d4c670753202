"""A surface's turn on the event loop."""

from anyio.lowlevel import cancel_shielded_checkpoint

from ..core.turns import Turn


def turn() -> Turn:
    """It is shielded, so that giving way never costs a committed change its reply."""
    return Turn(cancel_shielded_checkpoint)
