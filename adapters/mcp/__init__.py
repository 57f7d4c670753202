"""Translates continuations to and from MCP. The names here are pure functions, which talk to no host."""

from .forms import Form, form_for
from .projection import project, prompt_for
from .prompts import (
    FormReceipt,
    Prompt,
    UrlPrompt,
    authorization_url,
    check_reply,
    form_issued,
    receipt_for,
    request_for,
    url_prompt_for,
)
from .tasks import Binding, our_binding, task_for, task_result, tool_result

__all__ = [
    "Binding",
    "Form",
    "FormReceipt",
    "Prompt",
    "UrlPrompt",
    "authorization_url",
    "check_reply",
    "form_for",
    "form_issued",
    "our_binding",
    "project",
    "prompt_for",
    "receipt_for",
    "request_for",
    "task_for",
    "task_result",
    "tool_result",
    "url_prompt_for",
]
