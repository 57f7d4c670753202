"""A continuation for those who are only told of it, and neither approve nor run it."""

from dataclasses import replace

from ..fields import asks_for_secret
from ..masking import MASK, masked
from ..view import CALLERS_FIELDS, Continuation


def reported(view: Continuation) -> Continuation:
    """With every credential that is recognised masked."""
    whole = {name: getattr(view, name) for name in CALLERS_FIELDS}
    changed = {name: value for name, value in masked(whole).items() if value != whole[name]}
    if view.answer is not None and asks_for_secret(view.schema):
        changed["answer"] = MASK
    # The call's name is a digest of what is masked, against which a weak password could be guessed.
    return replace(view, **changed, call=None) if changed else view
