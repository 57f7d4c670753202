"""A continuation in AG-UI's vocabulary. Pure functions on plain JSON: they need no extra."""

from .batches import InterruptReceipt, check_batch, receipt_for, receipt_name
from .runs import (
    MAPPING_VERSION,
    Binding,
    interrupt,
    our_binding,
    project,
    run_error,
    run_finished,
    run_started,
    transcript,
)

__all__ = [
    "MAPPING_VERSION",
    "Binding",
    "InterruptReceipt",
    "check_batch",
    "interrupt",
    "our_binding",
    "project",
    "receipt_for",
    "receipt_name",
    "run_error",
    "run_finished",
    "run_started",
    "transcript",
]
