"""The built-in rules that judge by what would be lost.

`effects/` says what a call announces that it will destroy, and a checkpoint's `Survey` says which of that git
could not give back, and which of that in turn cannot be saved. A call is asked about if it would destroy:

- anything that cannot be saved;
- anything at all, in a folder outside the project, or by a command that takes all uncommitted work at once;
- a whole folder that is known only when the line runs.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..adapters.workspace import disk
from ..adapters.workspace.checkpoints import places
from ..adapters.workspace.checkpoints.limits import CheckpointLimits
from ..adapters.workspace.checkpoints.scan import refs_of
from ..adapters.workspace.checkpoints.survey import AtRisk, CommitInfo, Survey
from ..adapters.workspace.sensitive import is_secret
from .effects import reading
from .effects.effect import Effect
from .effects.targets import Targets
from .parts import CallPart, ParsedCall
from .rules import LOSS_RULES
from .shell.line import Command, literal, program_name
from .shell.reading import read_line

_MAX_SCRIPT_BYTES = 50_000
_MAX_SCRIPTS = 5
_MAX_LOGGED = 20
_MAX_REPOSITORIES = 8
_SHELLS = ("bash", "sh", "zsh", "dash", "ksh")
_OVERTIME_SECONDS = 0.5


class LossCheck:
    """What one call would lose. It keeps what it has seen, so the call's checkpoint need not look again."""

    def __init__(self, call: ParsedCall, directory: str, limits: CheckpointLimits) -> None:
        self.survey = Survey(directory, limits)
        self._cwd = str(call.arguments.get("cwd") or directory)
        self.call = self._with_scripts(call)
        self._targets = Targets(self._cwd, reading.commands_of(self.call))
        self._at_risk: dict[object, list[AtRisk]] = {}

    @cached_property
    def effects(self) -> list[Effect]:
        return reading.effects_of(self.call, self._targets)

    def plan_checkpoint(self) -> None:
        """Add to the survey all that the call names, and every repository that it enters or names."""
        for effect in self.effects:
            self.at_risk(effect)
        if self.call.tool != "edit":
            directories = [self._cwd, *reading.directories_of(self.call, self._targets)]
            directories += reading.other_places(self.call, self._targets)
            roots = dict.fromkeys(filter(None, map(self.survey.root_of, map(os.path.realpath, directories))))
            for root in list(roots)[:_MAX_REPOSITORIES]:
                self.survey.cover(root)

    def asked(self) -> Iterator[Effect]:
        """The effects that need a question."""
        return filter(self._needs_a_question, self.effects)

    def _needs_a_question(self, effect: Effect) -> bool:
        if effect.path is None:
            return True
        if effect.kind in ("branch", "stash"):
            return (effect.is_sweeping or bool(self.survey.why_no_checkpoint())) and self.commits(
                effect
            ) != []
        risks, project = self.at_risk(effect), self.survey.project
        is_folder = effect.kind == "delete" and os.path.isdir(effect.path) and not os.path.islink(effect.path)
        is_outside = project is None or effect.path == project or not places.is_inside(effect.path, project)
        if effect.kind == "delete" and effect.is_sweeping and os.path.dirname(effect.path) != project:
            effect = effect._replace(is_sweeping=False)
        if effect.is_sweeping or (is_folder and is_outside):
            return any(each.why_unsaved or not self.survey.is_committed(each.path) for each in risks)
        return any(each.why_unsaved for each in risks)

    def at_risk(self, effect: Effect) -> list[AtRisk]:
        if (key := (effect.kind, effect.path, effect.names)) not in self._at_risk:
            self._at_risk[key] = self._look_at(effect)
        return list(self.survey.as_saved(self._at_risk[key]))

    def _look_at(self, effect: Effect) -> list[AtRisk]:
        survey, path = self.survey, effect.path
        if path is None or effect.kind in ("branch", "stash", "push"):
            return []
        if effect.kind == "change":
            survey.name(path)
            return []
        if time.monotonic() > survey.deadline + _OVERTIME_SECONDS:
            return [AtRisk(path, 0, False, "there was no time left to look at it")] * os.path.lexists(path)
        if effect.kind in ("delete", "overwrite"):
            return survey.at_risk(path)
        if ":/" in effect.names:
            path = survey.root_of(path) or path
        untracked, ignored = (
            effect.kind == "clean" and each in effect.names for each in ("untracked", "ignored")
        )
        return survey.uncommitted(
            path, tracked=effect.kind == "discard", untracked=untracked, ignored=ignored
        )

    def commits(self, effect: Effect) -> list[CommitInfo] | None:
        """Those that only the deleted branches or stashes have. None if git cannot tell."""
        if (root := self.survey.root_of(effect.path or "")) is None or self.survey.is_temporary(root):
            return []
        if (checkout := self.survey.checkout(root)) is None:
            return None
        if effect.kind == "stash":
            stashes = list(reversed(refs_of(checkout).stashes.items()))
            numbers = {"".join(filter(str.isdigit, name)) or "0" for name in effect.names}
            dropped = (each for number, each in enumerate(stashes) if not numbers or str(number) in numbers)
            return [CommitInfo(oid, "", f"stash: {message}") for oid, message in dropped]
        deleted = {f"refs/heads/{name}" for name in effect.names}.intersection(checkout.refs)
        if any("$" in name or name == "{}" for name in effect.names):
            deleted = {name for name in checkout.refs if name.startswith("refs/heads/")}
        kept = {oid for name, oid in checkout.refs.items() if name not in deleted}
        return self.survey.commits(root, map(checkout.refs.__getitem__, deleted), kept) if deleted else []

    def _with_scripts(self, call: ParsedCall) -> ParsedCall:
        """Add the commands of each uncommitted script that the line runs, as far as they are certain."""
        commands, parts = reading.commands_of(call), list[CallPart]()
        targets, count = Targets(self._cwd, commands), 0
        for index, command in enumerate(commands):
            if count < _MAX_SCRIPTS and (text := self._script_of(command, commands[:index], targets)):
                count += 1
                for inner in read_line(text).commands:
                    if inner.words and not inner.words[0].known:
                        continue
                    routes = tuple((*outer, *route) for outer in command.routes for route in inner.routes)
                    inner = inner._replace(routes=routes[:16], possible_words=())
                    parts.append(CallPart(inner.words, None, inner, is_in_script=True))
                    commands.append(inner)
        return call._replace(parts=(*call.parts, *dict.fromkeys(parts)))

    def _script_of(self, command: Command, earlier: list[Command], targets: Targets) -> str:
        word = command.words[0] if command.words and not command.is_remote else None
        if word is None or not word.known or not ("/" in word.text or word.text.endswith(".sh")):
            return ""
        name = literal(word.text)._replace(mask=word.text.replace("*", "x").replace("?", "x"))
        for path in filter(None, targets.paths(name, command)):
            for writer in reversed(earlier):  # As in `cat > try.sh <<EOF`, on the same line.
                if writer.input and any(path in targets.paths(each, writer) for each in writer.overwrites):
                    return writer.input
            project = self.survey.project or path
            is_ours = places.is_inside(path, project) or self.survey.is_temporary(path)
            if not is_ours or any(map(places.is_cache, path.split(os.sep))):
                continue
            with suppress(OSError):
                path = os.path.realpath(path)
                read = (
                    disk.read(path, _MAX_SCRIPT_BYTES) if os.stat(path).st_size <= _MAX_SCRIPT_BYTES else None
                )
                text = (read.content or b"").decode("utf-8", "replace") if read else ""
                first = text.partition("\n")[0]
                is_shell = any(program_name(each) in _SHELLS for each in first.split()) or path.endswith(
                    ".sh"
                )
                if is_shell and not self.survey.is_committed(path):
                    return text
        return ""

    def written_to_credentials(self) -> Iterator[str]:
        """The pieces of the line that it writes into a credential file, whatever they look like."""
        writers = (
            each.command for each in self.effects if each.path and is_secret(each.path.replace(os.sep, "/"))
        )
        for writer in dict.fromkeys(writers):
            for command in filter(None, (writer, writer.fed_by)):
                yield from command.input.splitlines()
                if command.words and program_name(command.words[0].text) in ("echo", "printf", "sed"):
                    is_sed = command.words[0].text.endswith("sed")
                    texts = command.arguments[:-1] if is_sed else command.arguments
                    yield from (each.written for each in texts if not each.text.startswith("-"))

    def as_logged(self) -> list[list[Any]]:
        """For `LoggedLosses`: the rule of each effect that needs a question, and what could lift it."""
        parts = {part.command: index for index, part in enumerate(self.call.parts) if not part.is_in_script}
        found = {(each.rule, each.words, parts.get(each.command)): each.path for each in self.asked()}
        return [[*key, path] for key, path in list(found.items())[:_MAX_LOGGED]]


class LoggedLosses(LossCheck):
    """What a call would have lost when it was logged. It does not look at the files as they are now."""

    def __init__(self, call: ParsedCall, logged: Iterable[list[Any]]) -> None:
        commands = {index: part.command for index, part in enumerate(call.parts)}
        self.call = call
        self.effects = [
            Effect("delete", path, commands.get(part, Command(())), rule, tuple(words))
            for rule, words, part, path in logged
            if rule in LOSS_RULES
        ]

    def asked(self) -> Iterator[Effect]:
        return iter(self.effects)
