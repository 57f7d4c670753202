"""`protect`: an agent may not answer its own pause, or switch off what makes it ask."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from .matching import Matcher
from .parts import CallPart, ParsedCall
from .paths import ResolvedFile
from .places import project_root, working_directory
from .rules import Matchers, Rule
from .shell.line import Word, program_name
from .words import Mentions

_PROGRAMS = ("pausemesh", "pausemesh.server")
_FOR_PEOPLE = (
    *("approve", "deny", "resume", "inbox", "sign-in", "import", "install", "uninstall"),
    *("key add", "key revoke", "key reinstate", "policy init", "serve --no-auth"),
    *("phone", "watch", "backup", "undo --force"),
)
_FOR_AGENTS = ("pause", "run", "report", "cancel", "list", "log", "policy explain", "policy check")
_REMOVALS = ("pip* uninstall", "pip* remove", "uv uninstall", "uv remove")

PROTECTED_COMMANDS = Rule(
    "protect",
    "deny",
    Matchers(
        command=(
            *((name, *each.split()) for name in _PROGRAMS for each in _FOR_PEOPLE),
            *((*each.split(), "pausemesh") for each in _REMOVALS),
        )
    ),
    # These take free text, which may contain a word such as "approve".
    Matchers(command=tuple((name, *each.split()) for name in _PROGRAMS for each in _FOR_AGENTS)),
    "Only the user may answer a pause, make a key or change how PauseMesh is installed.",
)
PROTECTED_FILES = Rule(
    "protect", "deny", message="Only the user may change PauseMesh's files and the hosts' hook settings."
)
PROTECTED_PAIRING = Rule(
    "protect",
    "deny",
    message="Only the user may read the phone's pairing in the PauseMesh home. A narrower search may pass.",
)

_PAIRING_FILE = "phone-pairing.json"
_HOST_FILES = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("hooks.json", "config.toml"),
    ".gemini": ("settings.json",),
}
_FOLDER_VARIABLES = {".claude": "CLAUDE_CONFIG_DIR", ".codex": "CODEX_HOME"}
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")
_PYTHON_IMPORT = r"\bfrom +pausemesh[\w.]* +import\b|\bimport +(?:[\w.]+, *){0,20}pausemesh\b"
_READ_ONLY_PROGRAMS = {
    *("cat", "head", "tail", "less", "more", "wc", "ls", "tree", "stat", "file", "du", "diff", "cmp", "jq"),
    *("grep", "rg", "test", "[", "echo", "printf", "cd", "pushd", "mkdir", "realpath", "readlink"),
    *_PROGRAMS,
}
_READ_ONLY_GIT = {"add", "diff", "log", "show", "status", "commit", "blame", "check-ignore", "ls-files"}
_WRITING_FLAGS = {"find": r"-(delete|exec|ok|fprint|fls)", "sed": r"-[a-zA-Z]*[iI]|--i"}


def find_violation(matcher: Matcher, protected: Sequence[str], *, doubted: bool) -> Rule | None:
    """The `protect` rule that the call breaks, if any. `protected` are our home and the policy file."""
    call = matcher.call
    if matcher.parts(PROTECTED_COMMANDS) or (doubted and _mentions_a_command(matcher)):
        return PROTECTED_COMMANDS
    if protected and _reads_the_pairing(call, protected[0]):
        return PROTECTED_PAIRING
    changed = {path for file in _files_changed(call, doubted) for path in file.written + file.real}
    places = _protected_paths(protected) if changed else []
    if any(_is_protected(path, places, call) for path in changed):
        return PROTECTED_FILES
    if call.mentions.too_long or call.files.too_many:
        text = call.line.lower().replace("\\", "/")
        names = (
            *(f"{folder}/" for folder in _HOST_FILES),
            *(os.path.basename(each) + "/" for each in protected[:1]),
        )
        return PROTECTED_FILES if any(name.lower() in text for name in names) else None
    return None


def _reads_the_pairing(call: ParsedCall, home: str) -> bool:
    """Whoever knows the phone's topic can press its buttons."""
    if not os.path.exists(pairing := os.path.join(home, _PAIRING_FILE)):
        return False
    from .secret_reads import reads

    return reads(call, pairing)


def _mentions_a_command(matcher: Matcher) -> bool:
    """Search for "pausemesh" separately, because a very long line may have used up its limited searches."""
    call = matcher.call
    if not call.mentions.too_long and "import" in call.line:
        # Python's `import pausemesh` has the same words as the command `pausemesh import`.
        matcher = Matcher(call._replace(mentions=Mentions(re.sub(_PYTHON_IMPORT, " ", call.line))))
    named = "pausemesh" in call.line.lower() or not call.mentions.too_long
    return named and matcher.matches_text(PROTECTED_COMMANDS)


def _protected_paths(protected: Iterable[str]) -> list[str]:
    """In lower case, both as written and with links followed."""
    user = os.path.expanduser("~")
    paths = [*protected, os.path.join(user, ".claude.json")]
    for folder, names in _HOST_FILES.items():
        at = os.environ.get(_FOLDER_VARIABLES.get(folder, "")) or os.path.join(user, folder)
        paths += [os.path.join(at, name) for name in names]
    return [each.lower() for path in paths for each in (path, os.path.realpath(path))]


def _is_protected(path: str, places: Sequence[str], call: ParsedCall) -> bool:
    """A project's own host settings are protected too, because they can switch every hook off."""
    folder, name = os.path.split(path)
    if any(_is_within(path, place) for place in places):
        return True
    if name.lower() in _HOST_FILES:
        return _host_may_read(path, places, call)
    theirs = _HOST_FILES.get(os.path.basename(folder).lower(), ())
    return any(_may_name(name.lower(), each) for each in theirs) and _host_may_read(folder, places, call)


def _host_may_read(settings_folder: str, places: Sequence[str], call: ParsedCall) -> bool:
    """False only for a folder such as `fixtures/.claude`, which lies inside the project and starts none."""
    owner, root = os.path.realpath(os.path.dirname(settings_folder)), os.path.realpath(project_root(call))
    started_in = [working_directory(call), *filter(None, map(os.environ.get, _PROJECT_VARIABLES))]
    return (
        not _is_within(owner, root)
        or _is_within(os.path.realpath(os.path.expanduser("~")), root)
        or any(_is_within(os.path.realpath(each), owner) for each in started_in)
        or any(_is_within(place, settings_folder) for place in places)
        or os.path.exists(os.path.join(owner, ".git"))
    )


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path.lower(), "").startswith(os.path.join(folder.lower(), ""))


def _may_name(glob: str, name: str) -> bool:
    pieces = re.split(r"[*?]|\[.*\]", glob[:200])
    return glob == name or (len(pieces) > 1 and name.startswith(pieces[0]) and name.endswith(pieces[-1]))


def _files_changed(call: ParsedCall, doubted: bool) -> Iterator[ResolvedFile]:
    if call.tool == "read" or call.read_only:
        return
    if "/" in call.tool:
        yield from (call.files.resolve(Word(text)) for text in _paths_in(call.arguments.values()))
    named: list[str] = []
    for part in call.parts:
        if part.file:
            yield part.file
            doubted = doubted or not part.file.known
        if not _only_reads(part):
            named += [word.text.rpartition("=")[2] for word in part.words[1:]]
    if doubted:
        named += [word for word in call.mentions.paths if "/" in word]
    yield from (call.files.resolve(Word(text)) for text in _paths_in(named) if not text.startswith("-"))


def _only_reads(part: CallPart) -> bool:
    name, *arguments = [word.text for word in part.words] or [""]
    name = program_name(name)
    if name in _WRITING_FLAGS:
        return not any(re.match(_WRITING_FLAGS[name], each) for each in arguments)
    if name == "git":
        return bool(arguments) and arguments[0] in _READ_ONLY_GIT
    return name in _READ_ONLY_PROGRAMS


def _paths_in(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        for each in cast("list[Any]", value) if isinstance(value, list) else [value]:
            if isinstance(each, str) and 0 < len(each) < 1024 and "\n" not in each:
                yield each
