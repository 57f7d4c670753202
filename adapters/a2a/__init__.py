"""A continuation as an A2A task, and A2A messages as requests and answers. Plain JSON, without the SDK."""

from .messages import check_reply, read_request, receipt_for
from .tasks import Binding, our_binding, project

__all__ = ["Binding", "check_reply", "our_binding", "project", "read_request", "receipt_for"]
