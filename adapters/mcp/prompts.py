"""What a host shows its user, a form or a link, as an `elicitation/create` request."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...core import Continuation
from ...core.credentials import may_show
from ...core.text import visible
from .binding import STATELESS_REVISION, Binding
from .forms import REVISION_WITH_RICH_FORMS, Form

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
