"""`protect`: an agent may not answer its own pause, or switch off what makes it ask."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from ..shell.line import Word
from .matching import Matcher, program
from .parts import File, Part, Subject
from .rules import Matchers, Rule

_PROGRAMS = ("pausemesh", "pausemesh.server")
_FOR_PEOPLE = (
    *("approve", "deny", "resume", "inbox", "sign-in", "import", "install", "uninstall"),
    *("key add", "key revoke", "policy init", "serve --no-auth"),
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
_READ_WITHOUT = {"find": ("-delete", "-exec", "-ok", "-fprint"), "sed": ("-i", "--in-place")}


def violation(subject: Subject, matcher: Matcher, ours: Sequence[str], *, doubted: bool) -> Rule | None:
    """`ours` are the PauseMesh home and the policy file."""
    if any(matcher.matches(COMMANDS, part) for part in subject.parts):
        return COMMANDS
    if doubted and matcher.matches_text(COMMANDS):
        return COMMANDS
    places = [spelling.lower() for place in _places(ours) for spelling in (place, os.path.realpath(place))]
    changed = (spelling.lower() for file in _changed(subject, doubted) for spelling in file.spellings)
    return FILES if any(_is_protected(path, places) for path in changed) else None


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
    if name in _HOSTS_FILES or (theirs and name in (*theirs, "*")):
        return True
    return any(path == place or path.startswith(place + os.sep) for place in places)


def _changed(subject: Subject, doubted: bool) -> Iterator[File]:
    if subject.tool == "read" or subject.read_only:
        return
    if "/" in subject.tool:
        yield from (subject.file(Word(text)) for text in _paths_in(subject.arguments.values()))
    named: set[str] = set()
    for part in subject.parts:
        if part.file:
            yield part.file
            doubted = doubted or not part.file.known
        if not _only_reads(part):
            named.update(word.text.rpartition("=")[2] for word in part.words[1:])
    if doubted:
        named.update(word for word in subject.mentioned if "/" in word)
    yield from (subject.file(Word(text)) for text in _paths_in(named) if not text.startswith("-"))


def _only_reads(part: Part) -> bool:
    name, *arguments = [word.text for word in part.words] or [""]
    name = program(name)
    if name in _READ_WITHOUT:
        return not any(each.startswith(_READ_WITHOUT[name]) for each in arguments)
    return name in _ONLY_READ or (bool(arguments) and arguments[0] in _READ_WITH.get(name, ()))


def _paths_in(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        for each in cast("list[Any]", value) if isinstance(value, list) else [value]:
            if isinstance(each, str) and 0 < len(each) < 1024 and "\n" not in each:
                yield each
