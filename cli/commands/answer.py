"""The commands of the person who answers: resume, approve and deny."""

from dataclasses import replace
from typing import Any

import click

from ...core import Continuation, Refusal
from ...core.fields import shape_of
from ...core.identity import answering
from ...core.identity.answering import Permission
from ...core.text import visible
from ...server.local_user import person
from .. import options
from ..connection import effective_access, perform, run
from ..invocation import CommandFailed, Misuse, settings
from ..ui import terminal
from ..ui.output import describe, print_answered, print_view

_WITH_A_KEY = "To approve, sign in to the inbox with your key, or set PAUSEMESH_URL and PAUSEMESH_API_KEY."


def _prompt_for_decision(permission: Permission) -> dict[str, bool]:
    if "approve" not in permission.may:
        terminal.tell(permission.why_not)
        if not terminal.confirm("Deny it?"):
            raise CommandFailed("It is still waiting. Nothing was changed.")
        return {"approved": False}
    while (typed := _pick(["approve", "deny"])) not in ("approve", "deny"):
        terminal.tell("Pick one of the two, or press Ctrl-C to leave it waiting.")
    return {"approved": typed == "approve"}


def _prompt_for_answer(view: Continuation) -> Any:
    if view.choices is not None:
        return _pick(view.choices)
    if view.schema is not None and (shape := shape_of(view.schema)).control == "one":
        return _pick([each.text for each in shape.options], [each.label for each in shape.options])
    return _read_answer("Answer: " if view.schema is None else "Answer (JSON): ")


def _pick(choices: list[str], labels: list[str] | None = None) -> str:
    # If a choice is itself a number, a typed number could mean two things.
    numbered = not any(choice.strip().isdigit() for choice in choices)
    menu = {str(number): choice for number, choice in enumerate(choices, 1)}
    for number, label in zip(menu, labels or choices, strict=True):
        terminal.tell(f"  {number + ')' if numbered else '-'} {visible(label, one_line=True)}")
    typed = _read_answer(f"Choose 1-{len(choices)}: " if numbered else "Type one: ")
    if typed in choices:
        return typed
    return menu.get(typed.strip(), typed.strip()) if numbered else typed.strip()


def _read_answer(prompt: str) -> str:
    """An answer is final, so a stray Enter does not count as one."""
    while (typed := terminal.ask(prompt)) == "":
        pass
    if typed is None:
        raise Misuse("No answer was given, so nothing was changed. Pass one: pausemesh resume ID ANSWER")
    return typed


@click.command("resume")
@click.argument("id")
@click.argument("answer", required=False)
@click.option("--token", help="The token that pause returned.")
@options.change_flags
def resume(id: str, answer: str | None, **flags: Any) -> None:
    """Answer a question. With no ANSWER, prompt for one.

    ANSWER is text, or JSON where a schema calls for it. Put -- before one that begins with a dash.
    """
    if answer is None and flags["token"] and (given := settings()).url and not given.api_key:
        # A token alone cannot read the question. An authorization needs no answer, and other kinds are
        # refused.
        print_view(perform(person(), "resume", id=id, **flags))
    elif answer is None:
        print_answered(_resume_by_prompt(perform(person(), "get", id=id), flags))
    else:
        print_view(perform(person(), "resume", id=id, answer=answer, **flags))


def _resume_by_prompt(view: Continuation, flags: dict[str, Any]) -> Continuation:
    if view.status != "pending":
        # Do not prompt. This is refused, and the refusal says how the question ended.
        return perform(person(), "resume", id=view.id, **flags)
    if view.kind == "authorization":
        if flags["token"] is None:
            if not terminal.is_interactive():
                raise Misuse("There is no terminal to ask on. Pass the --token, or the answer {}.")
            terminal.tell(describe(view) + "\n")
            if not terminal.confirm("Has the sign-in or payment at this URL been completed?"):
                raise CommandFailed("It is still waiting. Nothing was changed.")
        return perform(person(), "resume", id=view.id, answer={}, **flags)
    if view.kind == "approval" and not terminal.is_interactive():
        raise Misuse("There is no terminal to ask on, and this is an approval. Use approve or deny.")
    permission = _check_permission(view) if view.kind == "approval" else None
    terminal.tell(describe(replace(view, choices=None)) + "\n")
    while True:
        answer = _prompt_for_decision(permission) if permission else _prompt_for_answer(view)
        try:
            return perform(person(), "resume", id=view.id, answer=answer, **flags)
        except Refusal as refusal:
            if refusal.code != "INVALID_ANSWER":
                raise
            terminal.tell(visible(refusal.message, one_line=True))


@click.command("approve")
@click.argument("id")
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
@click.option("--comment", help="A comment to go with the answer.")
@click.option(
    "--arguments", type=options.json_object, metavar="JSON", help="Replaces the action's arguments."
)
@options.change_flags
def approve(id: str, yes: bool, comment: str | None, arguments: dict[str, Any] | None, **flags: Any) -> None:
    """Review an action, and approve it."""
    view = _load_approval(id)
    if view.status == "pending":
        _check_permission(view, "approve")
    if view.status == "pending" and not yes:
        if not terminal.is_interactive():
            raise Misuse("There is no terminal to ask on. Read the action with show, then pass --yes.")
        if view.action is not None and arguments is not None:
            view = replace(view, action={"name": view.action["name"], "arguments": arguments})
        terminal.tell(describe(view) + "\n")
        if view.losses and arguments is not None:
            terminal.tell("Those losses are for the arguments as asked. Yours may destroy something else.\n")
        if view.snapshot is not None:
            _warn_of_drift(view.id)
        if not terminal.confirm("Approve?" if arguments is None else "Approve, with your arguments?"):
            raise CommandFailed("Not approved. Nothing was changed.")
    show = print_view if yes else print_answered
    show(_decide(view, flags, approved=True, comment=comment, arguments=arguments))


@click.command("deny")
@click.argument("id")
@click.option("--comment", "--reason", help="A comment to go with the answer.")
@click.option("-y", "--yes", is_flag=True, hidden=True, expose_value=False)
@options.change_flags
def deny(id: str, comment: str | None, **flags: Any) -> None:
    """Deny an action."""
    print_view(_decide(_load_approval(id), flags, approved=False, comment=comment))


def _check_permission(view: Continuation, verb: answering.Verb | None = None) -> Permission:
    """Refuse before the prompt, so that nobody reads the action and types yes for nothing."""
    caller, _ = effective_access(person())
    permission = answering.permission(caller, view)
    try:
        permission.require(verb)
    except Refusal as refusal:
        message = (
            f"{refusal.message} {_WITH_A_KEY}" if permission.may and not settings().url else refusal.message
        )
        raise Refusal(refusal.code, message, continuation=view) from None
    return permission


def _warn_of_drift(id: str) -> None:
    try:
        if run(person(), lambda operations: operations.diff(id)).changed:
            terminal.tell(f"The workspace has changed since this was asked: pausemesh diff {id}\n")
    except Refusal as refusal:
        terminal.tell(visible(f"The workspace could not be compared. {refusal}", one_line=True) + "\n")


def _load_approval(id: str) -> Continuation:
    view = perform(person(), "get", id=id)
    if view.kind != "approval":
        raise Refusal(
            "INVALID_REQUEST",
            "This is not an approval. Answer it with resume, or cancel it.",
            continuation=view,
        )
    return view


def _decide(view: Continuation, flags: dict[str, Any], **parts: Any) -> Continuation:
    answer = {name: value for name, value in parts.items() if value is not None}
    return perform(person(), "resume", id=view.id, answer=answer, **flags)
