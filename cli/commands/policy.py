"""The commands that write, check and explain the policy, and that list and end remembered approvals."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ...core import Continuation, Continuations, Refusal, remembering
from ...core.display.actions import losses_as_text, summary
from ...core.display.losses import LOSSES_TITLE
from ...core.text import shorten, visible
from ...gate.policies import Policies
from ...gate.replay import Replayed, replay_log
from ...policy import builtin
from ...policy.checks import Override, failed_examples, find_overrides
from ...policy.file import unreadable_message
from ...policy.parts import LOCAL_TOOLS
from ...policy.protection import PROTECTED_COMMANDS, PROTECTED_FILES
from ...policy.rules import DECISIONS, Policy, PolicyError, Rule
from ...server.local_user import person
from .. import invocation, options
from ..ui import terminal
from ..ui.output import print_json, print_result
from ..ui.wording import plural, time_with_distance

T = TypeVar("T")


@click.group("policy")
def policy() -> None:
    """Manage the policy, which says which calls pass, wait for a person or are denied."""


@invocation.shared_options
@policy.command("init")
@click.option("--force", is_flag=True, help="Replace an existing policy.")
def init(force: bool) -> None:
    """Write a short example policy for you to edit."""
    path = Path(Policies().file.path)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(builtin.read_packaged_file("example.toml"))
    except FileExistsError:
        raise invocation.CommandFailed(
            f"{path} already exists. Edit it, or replace it with --force."
        ) from None
    text = f"Wrote {path}. Edit it, then run: pausemesh policy check"
    print_result({"path": str(path)}, visible(text, one_line=True))


@invocation.shared_options
@policy.command("check")
@click.option("--replay", is_flag=True, help="Show the logged calls that it would now decide differently.")
def check(replay: bool) -> None:
    """Validate the policy, and run each rule's `matches` and `misses`."""
    file = Policies().file
    try:
        read = file.read() or builtin.NO_FILE
    except PolicyError as error:
        raise Refusal("NOT_ALLOWED", str(error)) from None
    checked = read._replace(rules=builtin.all_rules()) if read is builtin.NO_FILE else read
    wrong, overridden = list(failed_examples(checked, str(Path.cwd()))), list(find_overrides(read))
    rules, examples = len(checked.rules), sum(len(rule.matches) + len(rule.misses) for rule in checked.rules)
    try:
        replayed = replay_log(Policies()) if replay else None
    except PolicyError as error:
        raise Refusal("NOT_ALLOWED", unreadable_message(error)) from None
    if invocation.wants_json():
        counts = {"source": read.source, "rules": rules, "examples": examples}
        counts |= {"replay": replayed._asdict()} if replayed else {}
        problems = {"wrong": wrong, "overridden": overridden}
        print_json(counts | {name: [each._asdict() for each in found] for name, found in problems.items()})
    else:
        for each in wrong:
            _say(f'Rule "{each.rule}", `{each.key}`: {each.example}: {each.why}')
        for each in overridden:
            _say(str(each))
        if copies := builtin.copied_rule_names(read):
            _say(f"These rules are built in now, so delete your copies of them: {', '.join(copies)}.")
        outcome = f"{len(wrong)} wrong" if wrong else "none wrong"
        _say(f"Checked {read.source}: {plural(rules, 'rule')}, {plural(examples, 'example')}, {outcome}.")
        if replayed:
            _say_replayed(replayed)
        if read is builtin.NO_FILE:
            terminal.tell(f"There is no {visible(file.path)}. To write it: pausemesh policy init")
    if wrong:
        raise click.exceptions.Exit(1)


@invocation.shared_options
@policy.command("show")
def show() -> None:
    """Print every rule that the hook and the guard apply, with its source."""
    try:
        current = Policies().current()
    except PolicyError as error:
        raise Refusal("NOT_ALLOWED", unreadable_message(error)) from None
    rules = [rule for each in current for rule in each.rules]
    rules += [
        rule for rule in builtin.all_rules() if any(rule in builtin.enabled_rules(each) for each in current)
    ]
    rules += [PROTECTED_COMMANDS, PROTECTED_FILES] if any(each.protect for each in current) else []
    default = max((each.default for each in current), key=DECISIONS.index)
    if invocation.wants_json():
        listed = [
            {"name": rule.name, **rule.as_written, "decision": rule.decision, "message": rule.message}
            | {"sources": _sources(rule, current)}
            for rule in rules
        ]
        print_json({"default": default, "rules": listed})
        return
    for rule in rules:
        _say(f"{rule.name}: {rule.decision} ({', '.join(_sources(rule, current))})")
        if rule.message:
            _say(f"  {rule.message}")
        for key, value in rule.as_written.items():
            _say(f"  {key} = {json.dumps(value, ensure_ascii=False)}")
    _say(f"Anything else: {default}")


@invocation.shared_options
@policy.command("explain")
@click.argument("tool", required=False)
@click.argument("arguments", required=False, type=options.json_object)
@click.option("--command", "line", metavar="LINE", help="A shell line, in place of TOOL. It is not run.")
@click.option(
    "--read-only/--no-read-only", default=None, help="Judge as the guard does, for a tool with this hint."
)
def explain(
    tool: str | None, arguments: dict[str, Any] | None, line: str | None, read_only: bool | None
) -> None:
    """Say what the hook would decide, and why. ARGUMENTS is a JSON object."""
    if (tool is None) == (line is None) or len((tool or "x").split()) != 1:
        raise click.UsageError("Give either --command 'LINE', or TOOL [ARGUMENTS].")
    name, given = tool or "shell", arguments or ({} if line is None else {"command": line})
    if name in LOCAL_TOOLS:
        given = {"cwd": str(Path.cwd())} | given
    policies = Policies()
    try:
        current = policies.current()
        verdict = policies.judge({"name": name, "arguments": given}, read_only=read_only)
    except PolicyError as error:
        raise Refusal("NOT_ALLOWED", unreadable_message(error)) from None
    sources = [_sources(rule, current) for rule in verdict.rules]
    overridden = list(dict.fromkeys(Override.of(*each) for each in verdict.overridden))
    losses = verdict.losses({"name": name, "arguments": given})
    if invocation.wants_json():
        rules = [
            {"name": rule.name, "message": rule.message, "sources": found}
            for rule, found in zip(verdict.rules, sources, strict=True)
        ]
        more = {
            "overridden": [each._asdict() for each in overridden],
            "policies": [each.source for each in current],
        }
        plain = {name: value for name, value in verdict._asdict().items() if name != "check"}
        print_json(plain | {"rules": rules, "losses": losses} | more)
        return
    terminal.say(verdict.decision)
    for index, reason in enumerate(verdict.reasons):
        where = sources[index] if index < len(sources) else [each.source for each in current]
        _say(f"  {reason} ({', '.join(where)})")
    for each in overridden:
        _say(f"  {each}")
    if losses:
        terminal.say(f"{LOSSES_TITLE}:")
        for loss in losses_as_text(losses):
            _say(f"  {loss}")


@invocation.shared_options
@policy.command("remembered")
def remembered() -> None:
    """List the remembered approvals, which let repeats of a call pass."""
    views = _on_own_store(lambda service: service.remembered())
    views.sort(key=lambda view: view.created_at, reverse=True)
    if invocation.wants_json():
        print_json({"items": [view.to_json() | {"covers": remembering.offer(view)} for view in views]})
        return
    for view in views:
        assert view.action is not None
        assert view.remembered_until is not None
        _say(f"{view.id}  until {time_with_distance(view.remembered_until)}")
        _say(f"  {view.action['name']}: {summary(view.action)}")
        if view.scope:
            _say(f"  In {view.scope}")
        _say(f"  {remembering.offer(view)}")
    terminal.tell("To end one: pausemesh policy forget ID" if views else "No approval is remembered.")


@invocation.shared_options
@policy.command("forget")
@click.argument("id")
def forget(id: str) -> None:
    """End a remembered approval, so that the call asks again."""

    async def end(service: Continuations) -> Continuation:
        return await service.forget(await service.resolve(id))

    view = _on_own_store(end)
    done = f"Forgot {view.id}." if view.first else f"{view.id} is not remembered, so nothing was changed."
    print_result(view.to_json(), done)


def _on_own_store(work: Callable[[Continuations], Awaitable[T]]) -> T:
    # The other commands here open no store, and start faster without this import.
    from ..connection import command_settings, run_on_store

    invocation.require_own_store()
    return run_on_store(command_settings(), lambda service: work(service.acting_as(person())))


def _say_replayed(replayed: Replayed) -> None:
    for each in replayed.different:
        rules = f" ({', '.join(each['rules'])})" if each["rules"] else ""
        _say(f"{each['id']}  {each['was']} -> {each['now']}{rules}  {shorten(each['summary'], 200)}")
    different = len(replayed.different) or "none"
    _say(f"Replayed {plural(replayed.calls, 'logged call')}: {different} would be decided differently.")
    if replayed.skipped:
        _say(f"Left out {plural(replayed.skipped, 'call')} that the log has only in part.")


def _sources(rule: Rule, policies: list[Policy]) -> list[str]:
    return [each.source for each in policies if rule in each.rules] or [builtin.SOURCE]


def _say(text: str) -> None:
    terminal.say(visible(text, one_line=True))
