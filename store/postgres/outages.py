"""Logs one line when the database is lost, and one when it is back, however many tasks notice."""

import logging
import time

from ...core import Refusal
from ...core.errors import StoreOutage

logger = logging.getLogger("pausemesh.store")


class OutageLog:
    """Each method takes the time at which its statement began.

    A statement that began before the last change may report on the state before it, so it is ignored.
    """

    def __init__(self) -> None:
        self._is_up: bool | None = None
        self._changed_at = float("-inf")

    def answered(self, began: float) -> None:
        if self._is_up or began < self._changed_at:
            return
        now = time.monotonic()
        if self._is_up is not None:
            # A warning, so that it shows at every level at which the loss does.
            facts = {"seconds": round(now - self._changed_at, 1)}
            logger.warning("the store is available again", extra={"facts": facts})
        self._is_up, self._changed_at = True, now

    def failed(self, began: float, refusal: Refusal) -> Refusal:
        """Return what to raise. A database that never answered is not logged, since opening it fails."""
        if self._is_up is None or refusal.code != "STORE_UNAVAILABLE":
            return refusal
        if self._is_up and began >= self._changed_at:
            self._is_up, self._changed_at = False, time.monotonic()
            # The message is one of ours, and never quotes the driver or the address.
            facts = {"reason": refusal.message.partition(". ")[0]}
            logger.warning("the store is unavailable", extra={"facts": facts})
        return StoreOutage(refusal.code, refusal.message)
