"""How a record shows that a restore from a backup ended it. `maintenance/restoring.py` does the ending."""

REASON = "The store was restored from a backup in which this was unfinished. It may have run since."
"""It is stored and compared, so it must not change."""
ADVICE = f"{REASON} Do not go ahead. Tell the user, who can check, and ask again only if it is needed."


def has_ended(stage: str, reason: str | None) -> bool:
    """False once its worker has come back, since the record then tells how the run went."""
    return reason == REASON and stage in ("cancelled", "stopped", "abandoned", "lost")
