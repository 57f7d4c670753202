"""A continuation as one protocol shows it, with what that protocol cannot carry."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Loss:
    field: str
    reason: str


@dataclass(frozen=True, slots=True)
class Projection:
    mapping_version: int
    payload: dict[str, Any]
    """The protocol's own JSON."""
    losses: tuple[Loss, ...] = ()

    def to_json(self) -> dict[str, Any]:
        losses = [asdict(loss) for loss in self.losses]
        return {"mapping_version": self.mapping_version, "payload": self.payload, "losses": losses}
