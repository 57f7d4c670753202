"""The effects of a whole call, and the directories that it touches."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ...adapters.workspace.checkpoints.places import is_inside
from ...adapters.workspace.sensitive import is_secret
from ..parts import ParsedCall, is_partial_edit, strings_in
from ..shell.line import Command, Token, program_name
from . import files, git
from .effect import Effect
from .targets import Targets


def commands_of(call: ParsedCall) -> list[Command]:
    return list(dict.fromkeys(part.command for part in call.parts if part.words or part.command.writes))


def effects_of(call: ParsedCall, targets: Targets) -> list[Effect]:
    if call.tool == "edit":
        return list(_of_edit(call.arguments))
    effects: list[Effect] = []
    stashed: list[Effect] = []
    in_scripts = {part.command for part in call.parts if part.is_in_script}
    for command in commands_of(call):
        found = list(files.effects_of(command, targets))
        if found and command not in in_scripts and _copies_only_if_missing(command, call.line):
            found = [each._replace(kind="change") if _is_file(each) else each for each in found if each.path]
        if command.words and program_name(command.words[0].text) == "git":
            found += git.effects_of(command, targets)
            stashed = git.still_stashed(stashed, command, targets)
            found += [each._replace(command=command) for each in stashed if git.drops_newest_stash(found)]
        effects += [each for each in found if each.path or command not in in_scripts]
    return [*effects, *_moved_and_then_destroyed(effects)]


def directories_of(call: ParsedCall, targets: Targets) -> list[str]:
    """Where its commands may run."""
    found: list[str | None] = []
    for command in (each for each in commands_of(call) if not each.is_remote):
        is_git = command.words and program_name(command.words[0].text) == "git"
        found += git.directories_of(command, targets) if is_git else targets.directories(command)
    return [each for each in dict.fromkeys(found) if each and os.path.isdir(each)]


def other_places(call: ParsedCall, targets: Targets) -> list[str]:
    """The folders outside its directory that its arguments name, or name a file in."""
    found: list[str | None] = []
    for command in (each for each in commands_of(call) if not each.is_remote):
        for token in command.arguments[:50]:
            path = token.after(token.text.find("=") + 1) if token.text.startswith("-") else token
            if Token("", path.mask).known and re.match(r"/|~|\.\.", path.text):
                found += targets.paths(path, command)
    folders = (each if os.path.isdir(each) else os.path.dirname(each) for each in found if each)
    return [each for each in dict.fromkeys(folders) if os.path.isdir(each)]


def _copies_only_if_missing(command: Command, line: str) -> bool:
    """As in `[ -f .env ] || cp .env.example .env`, if that is the line's only `cp`."""
    words = [word.text for word in command.words]
    if words[:1] != ["cp"] or len(words) != 3 or command.writes or len(re.findall(r"\bcp\b", line)) != 1:
        return False
    test = rf"-[fe] +[\"']?{re.escape(words[2])}[\"']?(?: +\]\]?)?"
    start = r"(?:\[\[?|test) +"
    unless = rf"(?:\A|[;({{]|(?<![&|\\\s]) *\n)\s*{start}{test} *\|\|"
    only_if = rf"(?:\bif +{start}! +{test} *[;\n]\s*then|(?:\A|[;({{]|&&)\s*{start}! +{test} *&&)"
    return bool(re.search(rf"(?:{unless}|{only_if})\s+cp ", line))


def _is_file(effect: Effect) -> bool:
    return effect.path is not None and os.path.isfile(effect.path)


def _moved_and_then_destroyed(effects: Sequence[Effect]) -> Iterator[Effect]:
    """In `mv .env old && rm old`, what is lost is not yet at the path that `rm` names."""
    moves: dict[str, str] = {}
    for effect in effects:
        if effect.kind in ("delete", "overwrite", "clean") and effect.path:
            lost = (source for source, to in moves.items() if is_inside(to, effect.path))
            yield from (effect._replace(kind="overwrite", path=source, is_sweeping=False) for source in lost)
            for source, to in moves.items():  # As in `mv data old && rm old/shop.db`.
                if effect.path != to and is_inside(effect.path, to):
                    yield effect._replace(path=source + effect.path[len(to) :], is_sweeping=False)
        elif effect.kind == "change" and effect.path:
            if not effect.names:  # A target that does not exist yet, unless an earlier move makes it.
                lost = [source for source, to in moves.items() if to == effect.path][:-1]
                yield from (effect._replace(kind="overwrite", path=source) for source in lost)
                continue
            moves = {source: effect.names[0] if to == effect.path else to for source, to in moves.items()}
            moves[effect.path] = effect.names[0]


def _of_edit(arguments: Mapping[str, Any]) -> Iterator[Effect]:
    cwd = str(arguments.get("cwd") or "")
    for name in [*strings_in(arguments.get("paths")), *strings_in(arguments.get("path"))]:
        if "\0" not in name and not os.path.isdir(path := os.path.join(cwd, os.path.expanduser(name))):
            # A replacement states what it removes. But a question must come before a credential is replaced.
            is_harmless = _only_inserts(arguments) or (
                is_partial_edit(arguments) and not is_secret(os.path.realpath(path).replace(os.sep, "/"))
            )
            yield Effect("change" if is_harmless else "overwrite", os.path.realpath(path))
            if os.path.islink(path):  # A host may replace the link instead of following it.
                yield Effect(
                    "change", os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
                )


def _only_inserts(arguments: Mapping[str, Any]) -> bool:
    match arguments:
        case {"old_string": str(old), "new_string": str(new)}:
            return bool(old) and old in new
        case {"edits": [*edits]}:
            return all(isinstance(each, dict) and _only_inserts(cast("Any", each)) for each in edits)
        case {"patch": str(patch)}:
            return not re.search(r"(?m)^(-|\s*\*\*\* (Add File|Delete File|Move to):)", patch)
        case _:
            return False
