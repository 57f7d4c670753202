"""The record of one issued prompt, which a reply must match to count."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, cast

from ...core import Continuation
from .binding import Binding
from .forms import Answer, Form, answer_from, form_for
from .hosts import ANY_SCREEN, Screen
from .prompts import Prompt


@dataclass(frozen=True)
class FormReceipt:
    """Sealed in `requestState`, or for a task kept in the store, so that any process can take the reply."""

    id: str
    caller: str
    digest: str
    nonce: str
    """Makes a replayed reply a repeat of the first."""
    showing: int
    """How many forms this call has shown, this one included."""
    problem: str | None
    first: bool | None
    token: str | None = field(repr=False)
    """With `first`: what the call would have returned had it not stopped to ask."""
    mode: Literal["form", "url", "notice"] = "form"
    task_id: str | None = None

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "FormReceipt | None":
        try:
            return FormReceipt(**json.loads(text))
        except (TypeError, ValueError):
            return None


def receipt_for(
    prompt: Prompt,
    view: Continuation,
    caller: str,
    *,
    task_id: str | None = None,
    showing: int = 1,
    problem: str | None = None,
) -> FormReceipt:
    mode = "form" if isinstance(prompt, Form) else "url"
    nonce = secrets.token_hex(12)
    return FormReceipt(
        view.id, caller, prompt.digest, nonce, showing, problem, view.first, view.token, mode, task_id
    )


def check_reply(
    receipt: FormReceipt,
    view: Continuation,
    caller: str,
    binding: Binding,
    reply: Mapping[str, Any],
    screen: Screen = ANY_SCREEN,
) -> Answer | None:
    """The answer in an elicitation's result, if it replies to the very form, caller and task of `receipt`."""
    form = form_issued(receipt, view, caller, binding.revision, screen)
    content = reply.get("content")
    if form is None or receipt.task_id != binding.task_id or not isinstance(content, Mapping):
        return None
    return answer_from(form, reply.get("action", ""), cast("Mapping[str, Any]", content))


def form_issued(
    receipt: FormReceipt, view: Continuation, caller: str, revision: str, screen: Screen = ANY_SCREEN
) -> Form | None:
    """The form that `receipt` was issued for, if this caller would be shown exactly that one now."""
    form = form_for(view, revision, problem=receipt.problem, screen=screen)
    if form is None or (receipt.id, receipt.caller, receipt.digest) != (view.id, caller, form.digest):
        return None
    return form
