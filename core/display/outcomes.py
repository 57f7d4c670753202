"""How a pause was settled, in words."""

from ..text import visible
from ..view import Continuation


def what_stands(view: Continuation) -> str:
    """One line for a person, of a pause that is settled."""
    if view.status != "resumed":
        return "Cancelled." if view.status == "cancelled" else "Expired: nobody answered in time."
    people = (view.approved and view.approved_by) or ([view.answered_by] if view.answered_by else [])
    verb = {True: "Approved", False: "Denied", None: "Answered"}[view.approved]
    edited = ", with edited arguments" if view.approved and "arguments" in view.answer else ""
    return visible(f"{verb} by {', '.join(person['name'] for person in people)}{edited}.", one_line=True)
