"""A form or a link as an `elicitation/create` request, and the receipt that its reply must match."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, cast

from ...core import Continuation
from ...core.credentials import may_show
from ...core.text import visible
from .forms import REVISION_WITH_RICH_FORMS, Answer, Form, answer_from, form_for
from .hosts import ANY_SCREEN, Screen
from .tasks import STATELESS_REVISION, Binding

REVISION_WITH_URLS = "2025-11-25"


@dataclass(frozen=True)
class UrlPrompt:
    """Offers to open a page. Accepting it is consent to that, and never an answer."""

    message: str
    url: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.message, self.url]).encode()).hexdigest()


Prompt = Form | UrlPrompt


def url_prompt_for(view: Continuation, url: str, revision: str) -> UrlPrompt | None:
    """The prompt that sends the person to `url`, if the revision has them. The caller vouches for `url`."""
    return UrlPrompt(visible(view.message), url) if revision >= REVISION_WITH_URLS else None


def authorization_url(view: Continuation, hosts: Iterable[str]) -> str | None:
    """An authorization's own URL, if the operator allows it to be shown."""
    return view.url if view.url is not None and may_show(view.url, hosts) else None


def request_for(prompt: Prompt, binding: Binding, elicitation_id: str) -> dict[str, Any]:
    """`elicitation_id` is what the completion notice will name, in the one revision that has it."""
    params: dict[str, Any] = {"message": prompt.message, **binding.related}
    if isinstance(prompt, UrlPrompt):
        params |= {"mode": "url", "url": prompt.url}
        if binding.revision < STATELESS_REVISION:
            params["elicitationId"] = elicitation_id
    else:
        params["requestedSchema"] = prompt.schema
        if binding.revision >= REVISION_WITH_RICH_FORMS:
            params["mode"] = "form"
    return {"method": "elicitation/create", "params": params}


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
