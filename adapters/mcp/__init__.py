"""A continuation in MCP's vocabulary. Pure functions: nothing here talks to a host."""

from .forms import Answer, Form, answer_from, form_for
from .receipts import Receipt, form_issued, receipt_for

__all__ = ["Answer", "Form", "Receipt", "answer_from", "form_for", "form_issued", "receipt_for"]
