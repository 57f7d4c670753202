"""Translates continuations to and from AG-UI. These functions work on plain JSON, and need no extra."""

from .batches import InterruptReceipt, check_batch, receipt_for, receipt_name
from .runs import Binding, our_binding, project, run_error, run_finished, run_started, transcript

__all__ = [
    "Binding",
    "InterruptReceipt",
    "check_batch",
    "our_binding",
    "project",
    "receipt_for",
    "receipt_name",
    "run_error",
    "run_finished",
    "run_started",
    "transcript",
]
