"""What a gate tells the model: why its call did not run, or what the approver changed and said."""

import json

from ..core import Continuation, Refusal, restored
from ..core.earlier_runs import ended_by_restore
from ..core.identity.demands import in_words
from ..core.text import shorten

_MAX_EDIT_LENGTH = 4000


def approval_notes(claimed: Continuation, was_edited: bool | None = None) -> str:
    """Tell the model of the approver's edit and comments. Empty if there were none."""
    notes: list[str] = []
    if ("arguments" in claimed.answer if was_edited is None else was_edited) and claimed.action:
        arguments = shorten(json.dumps(claimed.action["arguments"], ensure_ascii=False), _MAX_EDIT_LENGTH)
        notes.append(f"The person who approved this call edited the arguments to: {arguments}")
    comments = [each["text"] for each in claimed.comments or ()] or [claimed.answer.get("comment")]
    notes += [f"The approver's comment: {comment}" for comment in comments if comment]
    return "\n".join(notes)


def refusal_message(refusal: Refusal) -> str:
    """Tell the model why its call did not run, and what to do next."""
    view = refusal.continuation
    match refusal.code:
        case "STILL_PENDING":
            needs = f", which needs {in_words(view.needs)}" if view and view.demands and view.needs else ""
            where = f" ({view.id}{needs})" if view else ""
            return (
                f"Not run: it waits for a person's approval{where}. Tell the user, and try no other way. "
                "Repeat exactly the same call later: it carries on, and runs once it is approved."
            )
        case "DENIED":
            return f"Not run. {refusal.message}\nDo not try to do the same in another way."
        case "ALREADY_CLAIMED":
            return (
                "Not run: the same call was approved once, and another caller has taken it. Do not repeat it."
            )
        case "CANCELLED" | "STOPPED" if view and ended_by_restore(view):
            return f"Not run now. {restored.ADVICE}"
        case "CANCELLED" if view and view.reason:
            return f"Not run: its question was withdrawn. {shorten(view.reason, _MAX_EDIT_LENGTH)}"
        case "EXPIRED" | "CANCELLED" | "STOPPED":
            return f"Not run: it was not approved, or the approval has ended ({refusal.code}). Tell the user."
        case "TOO_LARGE":
            return f"Not run: it is too large to show to a person. Split it into smaller calls. {refusal}"
        case "STORE_UNAVAILABLE" | "BUSY" | "UNAUTHENTICATED" | "UNSUPPORTED_VERSION":
            return f"Not run: nobody could be asked. Tell the user to run `pausemesh doctor`. {refusal}"
        case _:
            return f"Not run. {refusal}"
