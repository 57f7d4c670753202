"""The record of one issued form, which a reply must match to count."""

import json
import secrets
from dataclasses import asdict, dataclass, field

from ...core import Continuation
from .forms import Form, form_for


@dataclass(frozen=True)
class Receipt:
    """Travels sealed in `requestState`, so that any process can take the reply."""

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

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Receipt | None":
        try:
            return Receipt(**json.loads(text))
        except (TypeError, ValueError):
            return None


def receipt_for(
    form: Form, view: Continuation, caller: str, *, showing: int = 1, problem: str | None = None
) -> Receipt:
    return Receipt(
        view.id, caller, form.digest, secrets.token_hex(12), showing, problem, view.first, view.token
    )


def form_issued(receipt: Receipt, view: Continuation, caller: str, revision: str) -> Form | None:
    """The form that `receipt` was issued for, if this caller would be shown exactly that one now."""
    form = form_for(view, revision, problem=receipt.problem)
    if form is None or (receipt.id, receipt.caller, receipt.digest) != (view.id, caller, form.digest):
        return None
    return form
