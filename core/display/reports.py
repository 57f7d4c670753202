"""A continuation for those who are only told of it, and neither approve nor run it."""

from dataclasses import replace

from ..fields import asks_for_secret
from ..masking import MASK, masked
from ..view import CALLERS_FIELDS, Continuation


def reported(view: Continuation) -> Continuation:
    """With every credential that is recognised masked."""
    changed = {
        name: hidden
        for name in CALLERS_FIELDS
        if (value := getattr(view, name)) is not None and (hidden := masked(value)) != value
    }
    if view.answer is not None and asks_for_secret(view.schema):
        changed["answer"] = MASK
    # The call's name is a digest of what is masked, against which a weak password could be guessed.
    return replace(view, **changed, call=None) if changed else view
