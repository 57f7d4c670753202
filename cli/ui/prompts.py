"""Questions put to the person at the keyboard."""

from typing import Any

from ...core import Continuation
from ...core.fields import shape_of
from ...core.identity.answering import Permission
from ...core.text import visible
from ..invocation import CommandFailed, Misuse
from . import terminal


def confirm(question: str) -> bool:
    """Only a typed yes is one."""
    return (terminal.ask(f"{question} [y/N] ") or "").strip().lower() in ("y", "yes")


def verdict(permission: Permission) -> dict[str, bool]:
    if "approve" not in permission.may:
        terminal.tell(permission.why_not)
        if not confirm("Deny it?"):
            raise CommandFailed("Still pending. Nothing was changed.")
        return {"approved": False}
    while (typed := _pick(["approve", "deny"])) not in ("approve", "deny"):
        terminal.tell("Pick one of the two, or press Ctrl-C to leave it pending.")
    return {"approved": typed == "approve"}


def answer_to(view: Continuation) -> Any:
    if view.choices is not None:
        return _pick(view.choices)
    if view.schema is not None and (shape := shape_of(view.schema)).control == "one":
        return _pick([each.text for each in shape.options], [each.label for each in shape.options])
    return _line("Answer: " if view.schema is None else "Answer (JSON): ")


def _pick(choices: list[str], labels: list[str] | None = None) -> str:
    # Where a choice is itself a number, a typed number could mean two things.
    numbered = not any(choice.strip().isdigit() for choice in choices)
    menu = {str(number): choice for number, choice in enumerate(choices, 1)}
    for number, label in zip(menu, labels or choices, strict=True):
        terminal.tell(f"  {number + ')' if numbered else '-'} {visible(label, one_line=True)}")
    typed = _line(f"Choose 1-{len(choices)}: " if numbered else "Type one: ")
    if typed in choices:
        return typed
    return menu.get(typed.strip(), typed.strip()) if numbered else typed.strip()


def _line(prompt: str) -> str:
    """An answer is final, so a stray Enter is not one."""
    while (typed := terminal.ask(prompt)) == "":
        pass
    if typed is None:
        raise Misuse("No answer was given, so nothing was changed. Pass one: pausemesh resume ID ANSWER")
    return typed
