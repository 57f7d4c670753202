"""`protect`: an agent may not answer its own pause, or switch off what makes it ask."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from .matching import Matcher
from .parts import CallPart, Subject
from .paths import NamedFile
from .rules import Matchers, Rule
from .shell.line import Word, program

_PROGRAMS = ("pausemesh", "pausemesh.server")
_FOR_PEOPLE = (
    *("approve", "deny", "resume", "inbox", "sign-in", "import", "install", "uninstall"),
    *("key add", "key revoke", "key reinstate", "policy init", "serve --no-auth"),
    *("phone", "watch", "backup", "undo --force"),
)
_FOR_AGENTS = ("pause", "run", "report", "cancel", "list", "policy explain")
_REMOVALS = ("pip* uninstall", "pip* remove", "uv uninstall", "uv remove")

COMMANDS = Rule(
    "protect",
    "deny",
    Matchers(
        command=(
            *((name, *each.split()) for name in _PROGRAMS for each in _FOR_PEOPLE),
            *((*each.split(), "pausemesh") for each in _REMOVALS),
        )
    ),
    # Their arguments may be any words.
    Matchers(command=tuple((name, *each.split()) for name in _PROGRAMS for each in _FOR_AGENTS)),
    "Only the user may answer a pause, make a key or change how PauseMesh is installed.",
)
FILES = Rule(
    "protect", "deny", message="Only the user may change PauseMesh's files and the hosts' hook settings."
)

_HOSTS_FILES = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("hooks.json", "config.toml"),
    ".gemini": ("settings.json",),
}
_MOVED_BY = {".claude": "CLAUDE_CONFIG_DIR", ".codex": "CODEX_HOME"}
_ONLY_READ = {
    *("cat", "head", "tail", "less", "more", "wc", "ls", "tree", "stat", "file", "du", "diff", "cmp", "jq"),
    *(
        "grep",
        "rg",
        "test",
        "[",
        "echo",
        "printf",
        "cd",
        "pushd",
        "mkdir",
        "realpath",
        "readlink",
        *_PROGRAMS,
    ),
}
_READ_WITH = {"git": {"add", "diff", "log", "show", "status", "commit", "blame", "check-ignore", "ls-files"}}
_READ_WITHOUT = {"find": r"-(delete|exec|ok|fprint|fls)", "sed": r"-[a-zA-Z]*[iI]|--i"}


def violation(subject: Subject, matcher: Matcher, ours: Sequence[str], *, doubted: bool) -> Rule | None:
    """`ours` are the PauseMesh home and the policy file."""
    if matcher.parts(COMMANDS) or (doubted and _mentions_a_command(subject, matcher)):
        return COMMANDS
    if changed := {path.lower() for file in _changed(subject, doubted) for path in file.written + file.real}:
        places = [each.lower() for place in _places(ours) for each in (place, os.path.realpath(place))]
        if any(_is_protected(path, places) for path in changed):
            return FILES
    if subject.mentions.too_long or subject.files.too_many:
        text = subject.line.lower().replace("\\", "/")
        names = (
            *(f"{folder}/" for folder in _HOSTS_FILES),
            *(os.path.basename(each) + "/" for each in ours[:1]),
        )
        return FILES if any(name.lower() in text for name in names) else None
    return None


def _mentions_a_command(subject: Subject, matcher: Matcher) -> bool:
    """The name is looked for by itself, since a long line's few searches may be spent."""
    named = "pausemesh" in subject.line.lower() or not subject.mentions.too_long
    return named and matcher.matches_text(COMMANDS)


def _places(ours: Iterable[str]) -> Iterator[str]:
    yield from ours
    yield os.path.expanduser(os.path.join("~", ".claude.json"))
    for folder, names in _HOSTS_FILES.items():
        at = os.environ.get(_MOVED_BY.get(folder, "")) or os.path.expanduser(os.path.join("~", folder))
        yield from (os.path.join(at, name) for name in names)


def _is_protected(path: str, places: Iterable[str]) -> bool:
    """A project's own settings count too, since they can switch every hook off."""
    folder, name = os.path.split(path)
    theirs = _HOSTS_FILES.get(os.path.basename(folder))
    if name in _HOSTS_FILES or any(_may_name(name, each) for each in theirs or ()):
        return True
    return any(path == place or path.startswith(place + os.sep) for place in places)


def _may_name(glob: str, name: str) -> bool:
    pieces = re.split(r"[*?]|\[.*\]", glob[:200])
    return glob == name or (len(pieces) > 1 and name.startswith(pieces[0]) and name.endswith(pieces[-1]))


def _changed(subject: Subject, doubted: bool) -> Iterator[NamedFile]:
    if subject.tool == "read" or subject.read_only:
        return
    if "/" in subject.tool:
        yield from (subject.files.named(Word(text)) for text in _paths_in(subject.arguments.values()))
    named: list[str] = []
    for part in subject.parts:
        if part.file:
            yield part.file
            doubted = doubted or not part.file.known
        if not _only_reads(part):
            named += [word.text.rpartition("=")[2] for word in part.words[1:]]
    if doubted:
        named += [word for word in subject.mentions.paths if "/" in word]
    yield from (subject.files.named(Word(text)) for text in _paths_in(named) if not text.startswith("-"))


def _only_reads(part: CallPart) -> bool:
    name, *arguments = [word.text for word in part.words] or [""]
    name = program(name)
    if name in _READ_WITHOUT:
        return not any(re.match(_READ_WITHOUT[name], each) for each in arguments)
    return name in _ONLY_READ or (bool(arguments) and arguments[0] in _READ_WITH.get(name, ()))


def _paths_in(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        for each in cast("list[Any]", value) if isinstance(value, list) else [value]:
            if isinstance(each, str) and 0 < len(each) < 1024 and "\n" not in each:
                yield each
