"""A form or a link as an `elicitation/create` request, and the receipt that its reply must match."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, Self, cast

from ...core import Continuation
from ...core.credentials import may_show
from ...core.text import visible
from .forms import REVISION_WITH_RICH_FORMS, Answer, Form, answer_from, form_for
from .hosts import ANY_SCREEN, HostTraits, Screen
from .tasks import STATELESS_REVISION, Binding

REVISION_WITH_URLS = "2025-11-25"
REPLY = "answer"
"""From 2026-07-28, the key of our prompt in `inputRequests`, and of its reply in `inputResponses`."""


class PromptModes(NamedTuple):
    """The kinds of prompt that a host can show."""

    forms: bool = False
    urls: bool = False

    @classmethod
    def of(cls, capability: object, revision: str, host: HostTraits) -> Self:
        """`capability` is the host's `elicitation`. One that names no mode means forms."""
        if not isinstance(capability, dict):
            return cls()
        has_urls = "url" in capability and revision >= REVISION_WITH_URLS and not host.drops_links
        return cls("form" in capability or "url" not in capability, has_urls)


@dataclass(frozen=True)
class UrlPrompt:
    """Offers to open a page. Accepting it only agrees to open the page, and is never an answer."""

    message: str
    url: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.message, self.url]).encode()).hexdigest()


Prompt = Form | UrlPrompt


def url_prompt_for(view: Continuation, url: str, revision: str) -> UrlPrompt | None:
    """Return None if the revision has no URL prompts. The caller must have checked `url`."""
    return UrlPrompt(visible(view.message), url) if revision >= REVISION_WITH_URLS else None


def inbox_prompt_for(view: Continuation, url: str, revision: str) -> UrlPrompt | None:
    """A link to the question's page, for a question that no form can ask."""
    prompt = url_prompt_for(view, url, revision)
    return prompt and UrlPrompt(f"Open the page to read it all, and answer there.\n{prompt.message}", url)


def authorization_url(view: Continuation, hosts: Iterable[str]) -> str | None:
    """An authorization's own URL, if the operator allows it to be shown."""
    return view.url if view.url is not None and may_show(view.url, hosts) else None


def request_for(prompt: Prompt, binding: Binding, elicitation_id: str) -> dict[str, Any]:
    """In 2025-11-25, the notice that a URL prompt is complete will name `elicitation_id`."""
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
    """Records what was shown to whom, so that any process can check the reply.

    It is sealed in `requestState`. For a task, it is kept in the store.
    """

    id: str
    caller: str
    digest: str
    nonce: str
    """Lets a replayed reply be recognised as a repeat of the first."""
    showing: int
    """How many forms this call has shown, this one included."""
    problem: str | None
    first: bool | None
    token: str | None = field(repr=False)
    """`first` and `token` are what the call would have returned if it had not stopped to ask."""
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
    """Record that a prompt was shown. Keep the result for `check_reply`.

    Args:
        prompt: What was shown.
        view: The continuation that it asks about.
        caller: The name of whoever was shown it.
        task_id: The task that the prompt belongs to, if any.
        showing: How many forms this call has shown, including this one.
        problem: Why the previous answer was refused, if the form says so.
    """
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
    """Return the person's answer, or None if there is none or the reply does not match the receipt.

    Args:
        receipt: From `receipt_for`.
        view: The continuation as it is now.
        caller: The name of whoever sent the reply.
        binding: The revision and the task that the reply came under.
        reply: The elicitation's result.
        screen: The screen that the form was laid out for.
    """
    form = form_issued(receipt, view, caller, binding.revision, screen)
    content = reply.get("content")
    if form is None or receipt.task_id != binding.task_id or not isinstance(content, Mapping):
        return None
    return answer_from(form, reply.get("action", ""), cast("Mapping[str, Any]", content))


def form_issued(
    receipt: FormReceipt, view: Continuation, caller: str, revision: str, screen: Screen = ANY_SCREEN
) -> Form | None:
    """Return the receipt's form, if this caller would be shown exactly the same form now."""
    form = form_for(view, revision, problem=receipt.problem, screen=screen)
    if form is None or (receipt.id, receipt.caller, receipt.digest) != (view.id, caller, form.digest):
        return None
    return form
