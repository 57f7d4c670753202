"""The commands of the person who answers: resume, approve and deny."""

from datetime import timedelta
from typing import Any

import click

from ...core import Continuation, Refusal, remembering
from ...core.identity import answering
from ...core.identity.answering import Permission
from ...core.text import visible
from ...server.local_user import person
from .. import options
from ..connection import effective_access, perform, run, waiting_for_caller
from ..invocation import CommandFailed, Misuse, require_own_store, settings
from ..ui import prompts, terminal
from ..ui.output import print_answered, print_view
from ..ui.tables import list_table

_WITH_A_KEY = "To approve, sign in to the inbox with your key, or set PAUSEMESH_URL and PAUSEMESH_API_KEY."
_NOT_OFFERED = (
    "Remembering is not offered for this question, and it is still waiting. It is offered for a call that "
    "the hook or the guard holds, if no rule says who must approve, and if the call destroys nothing unknown "
    "and nobody else's commits."
)


def _prompt_for_decision(permission: Permission) -> dict[str, bool]:
    if "approve" not in permission.may:
        terminal.tell(permission.why_not)
        if not terminal.confirm("Deny it?"):
            raise CommandFailed("It is still waiting. Nothing was changed.")
        return {"approved": False}
    while (typed := prompts.pick(["approve", "deny"], _read_line)) not in ("approve", "deny"):
        terminal.tell("Pick one of the two, or press Ctrl-C to leave it waiting.")
    return {"approved": typed == "approve"}


def _read_line(prompt: str) -> str:
    if (typed := terminal.ask(prompt)) is None:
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
            prompts.show_question(view)
            if not terminal.confirm(prompts.IS_AUTHORIZED):
                raise CommandFailed("It is still waiting. Nothing was changed.")
        return perform(person(), "resume", id=view.id, answer={}, **flags)
    if view.kind == "approval" and not terminal.is_interactive():
        raise Misuse("There is no terminal to ask on, and this is an approval. Use approve or deny.")
    permission = _check_permission(view) if view.kind == "approval" else None
    prompts.show_question(view)
    while True:
        answer = _prompt_for_decision(permission) if permission else prompts.ask_for_answer(view, _read_line)
        try:
            return perform(person(), "resume", id=view.id, answer=answer, **flags)
        except Refusal as refusal:
            if refusal.code != "INVALID_ANSWER":
                raise
            terminal.tell(visible(refusal.message, one_line=True))


@click.command("approve")
@click.argument("id", required=False)
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
@click.option("--comment", help="A comment to go with the answer.")
@click.option(
    "--arguments", type=options.json_object, metavar="JSON", help="Replaces the action's arguments."
)
@click.option(
    "--remember", type=options.duration, help="Also let the same call pass for this long, such as 8h."
)
@options.change_flags
def approve(
    id: str | None,
    yes: bool,
    comment: str | None,
    arguments: dict[str, Any] | None,
    remember: timedelta | None,
    **flags: Any,
) -> None:
    """Review an action, and approve it.

    With no ID, it shows the one approval that is waiting for you. --yes always needs an ID.
    """
    if remember is not None:
        require_own_store()
        if arguments is not None:
            raise Misuse("An edited call cannot be remembered. Leave out --remember or --arguments.")
        if not timedelta(0) < remember <= remembering.LONGEST:
            raise Misuse("Give --remember a time of up to 30 days, such as 8h.")
    view = _load_approval(_only_approval("approve") if id is None else id)
    if id is None and (yes or not terminal.is_interactive()):
        # The question that the person has in mind may have ended, and another may have taken its place.
        prompts.show_question(view)
        raise Misuse(f"Nothing was approved. To approve this one without a prompt, give: {view.id} --yes")
    if view.status == "pending":
        _check_permission(view, "approve")
        if remember is not None and remembering.offer(view) is None:
            raise Refusal("NOT_ALLOWED", _NOT_OFFERED, continuation=view)
        if not yes:
            _confirm_approval(view, arguments, remembers=remember is not None)
    show = print_view if yes else print_answered
    show(_decide(view, flags | {"remember": remember}, approved=True, comment=comment, arguments=arguments))


def _confirm_approval(view: Continuation, arguments: dict[str, Any] | None, *, remembers: bool) -> None:
    if not terminal.is_interactive():
        raise Misuse("There is no terminal to ask on. Read the action with show, then pass --yes.")
    prompts.show_question(view, arguments)
    warn_of_drift(view)
    question = "Approve?" if arguments is None else "Approve, with your arguments?"
    if remembers:
        terminal.tell(f"{remembering.offer(view)}\n")
        question = "Approve, and remember it?"
    if not terminal.confirm(question):
        raise CommandFailed("Not approved. Nothing was changed.")


@click.command("deny")
@click.argument("id", required=False)
@click.option("--comment", "--reason", help="A comment to go with the answer.")
@click.option("-y", "--yes", is_flag=True, hidden=True, expose_value=False)
@options.change_flags
def deny(id: str | None, comment: str | None, **flags: Any) -> None:
    """Deny an action. With no ID, deny the one approval that is waiting for you."""
    view = _load_approval(_only_approval("deny") if id is None else id)
    print_view(_decide(view, flags, approved=False, comment=comment))


def _only_approval(command: str) -> str:
    waiting = run(person(), waiting_for_caller)
    approvals = [each for each in waiting if each.kind == "approval"]
    if not approvals:
        others = " To answer the other questions, run: pausemesh watch" if waiting else ""
        raise Refusal("NOT_FOUND", f"No approval is waiting for you.{others}")
    if len(approvals) > 1:
        terminal.tell(list_table(approvals))
        raise Misuse(f"{len(approvals)} approvals are waiting. Name one: pausemesh {command} ID")
    return approvals[0].id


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


def warn_of_drift(view: Continuation) -> None:
    if view.snapshot is None:
        return
    try:
        if run(person(), lambda operations: operations.diff(view.id)).changed:
            terminal.tell(f"The workspace has changed since this was asked: pausemesh diff {view.id}\n")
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
