"""Turns the words of a command into the paths that they name, by looking at the disk."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import groupby, islice

from ...adapters.workspace.checkpoints import places
from ...adapters.workspace.checkpoints.survey import root_of
from ..shell.line import ANY_VALUES, ITEM, ONE_VALUE, QUOTED, Command, Route, Token, literal, program_name
from ..shell.reading import read_line

_MAX_PATHS = 2000
_MAX_ENTRIES = 30_000
_MAX_GLOB_DEPTH = 100
_EXPANSION = re.compile(f"[{ONE_VALUE}{ANY_VALUES}]+")
_TOP_LEVEL = "git rev-parse --show-toplevel"
_KNOWN_VARIABLE = (
    r"\$(?:(HOME|PWD|TMPDIR)|\{(HOME|PWD|TMPDIR)(?::?-[^}]*)?\})"
    rf"|\$\((pwd|{_TOP_LEVEL}|mktemp\b[^()]*)\)|`(pwd|{_TOP_LEVEL}|mktemp\b[^`]*)`"
)
_FILTERS = ("grep", "egrep", "head", "tail", "sort", "uniq", "tr", "xargs")
_NEW = "pausemesh-mktemp"


def operands(arguments: Sequence[Token], with_value: str = "") -> tuple[dict[str, Token | None], list[Token]]:
    """Split arguments into options and the rest. `-rf` counts as `-r` and `-f`.

    `with_value` lists the options that take a value, separated by spaces.
    """
    options: dict[str, Token | None] = {}
    rest: list[Token] = []
    ahead = iter(arguments)
    for token in ahead:
        if token.text == "--":
            options["--"] = literal(str(len(rest)))
            return options, [*rest, *ahead]
        if token.text.startswith("--"):
            name, equals, _ = token.text.partition("=")
            takes_next = name in with_value.split()
            options[name] = (
                token.after(len(name) + 1) if equals else next(ahead, None) if takes_next else None
            )
        elif token.text.startswith("-") and len(token.text) > 1:
            for at, letter in enumerate(token.text[1:], 2):
                options[f"-{letter}"] = None
                if f"-{letter}" in with_value.split():
                    options[f"-{letter}"] = token.after(at) if token.text[at:] else next(ahead, None)
                    break
        else:
            rest.append(token)
    return options, rest


def has(options: Iterable[str], *names: str) -> bool:
    """Most programs take any start of a long option."""
    return any(
        each == name or (len(each) > 3 and name.startswith(each)) for each in options for name in names
    )


class Targets:
    """For the commands of one line, which starts in `cwd`."""

    def __init__(self, cwd: str, commands: Iterable[Command]) -> None:
        self._cwd, self._commands = os.path.realpath(cwd), list(commands)
        self.crowded: set[str] = set()
        """The folders that were given in place of their matches, because those were too many."""
        self._made = {
            os.path.normpath(token.text)
            for each in self._commands
            if each.words and each.words[0].text == "mkdir"
            for token in each.arguments
        }
        self._directories: dict[tuple[Route, ...], list[str | None]] = {}

    def directories(self, command: Command) -> list[str | None]:
        """Where it may run. None stands for a directory that is not known."""
        if command.routes not in self._directories:
            found = (directory for route in command.routes for directory in self._follow(route))
            self._directories[command.routes] = list(dict.fromkeys(found))
        return self._directories[command.routes]

    def paths(self, token: Token, command: Command) -> list[str | None]:
        if token.text == ITEM:
            return self._fed(command.fed_by)
        if not token.known and (listed := self._listed(token, command)) is not None:
            return listed
        return list(
            dict.fromkeys(path for at in self.directories(command) for path in self.paths_from(token, at))
        )

    def paths_from(
        self, token: Token, directory: str | None, *, follows_link: bool = False
    ) -> list[str | None]:
        """A glob gives its matches. A link is followed if the word ends with a slash."""
        if not _may_be_a_path(token.text):
            return []
        text, mask, _ = _with_known_variables(token, directory)
        if unknown := _EXPANSION.search(mask):
            # Whatever `/tmp/test-$ID` becomes is in /tmp, and begins with "test-".
            start = text[: unknown.start()]
            is_temporary = os.path.isabs(start) and places.is_temporary(os.path.realpath(start), self._cwd)
            if ".." in text or not is_temporary:
                return [None]
            text, mask = f"{start}*", f"{mask[: len(start)]}*"
        if directory is None and not os.path.isabs(text):
            return [None]
        if Token(text, mask).known:
            return [_real(os.path.join(directory or "", text), follows_link)]
        if text.count("/") > _MAX_GLOB_DEPTH:
            return [None]
        import glob

        runs = groupby(zip(text, mask, strict=True), lambda pair: pair[1] == QUOTED)
        pieces = (("".join(character for character, _ in run), is_quoted) for is_quoted, run in runs)
        pattern = "".join(
            glob.escape(piece) if is_quoted else re.sub(r"\{.*?\}", "*", piece) for piece, is_quoted in pieces
        )
        if os.path.basename(pattern) == "*" and _real(
            os.path.join(directory or "", os.path.dirname(text)), True
        ) in (places.temporary_roots()):
            return [None]
        matches = list(islice(_matches_of(pattern, directory), _MAX_PATHS + 1))
        if len(matches) > _MAX_PATHS or None in matches:  # So many are judged as the whole of their folder.
            folder = os.path.realpath(os.path.join(directory or "", _before_wildcards(text, mask)))
            self.crowded.add(folder)
            return [folder]
        return [
            _real(os.path.join(directory or "", each), follows_link) for each in sorted(filter(None, matches))
        ]

    def found_by(self, find: Command) -> list[str | None]:
        """What `find` matches. Every test but those of a name, a path and a type is taken to be true."""
        words = [each.text for each in find.arguments if each.text not in ("-H", "-L", "-P", "-E")]
        count = next((at for at, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
        starts = [each for each in find.arguments if each.text in words[:count]] or [literal(".")]
        tests = _FindTests(words[count:])
        if tests.is_harmless:
            return []
        found: list[str | None] = []
        for token in starts:
            written = token.text if token.known and not token.text.startswith("~") else None
            for top in self.paths(Token(f"{token.text}/", f"{token.mask}/"), find):
                matches = top and tests.matches_in(top, written)
                self.crowded.update([top] if top and matches is None else ())
                found += matches if isinstance(matches, list) else [top]
        return found

    def _listed(self, token: Token, command: Command) -> list[str | None] | None:
        """What `$(find …)` stands for, or a variable that is filled from a `find`. None for other words."""
        if inner := re.fullmatch(r"\$\(((?:find|ls)\b(?:[^;&\n`()]|\\[()])*)\)", token.text):
            commands = read_line(inner[1]).commands if "||" not in inner[1] else ()
            if commands and _EXPANSION.fullmatch(token.mask):
                # `ls` prints names without their folder, so what it lists is only likely to be meant.
                return [*self._fed(commands[-1], command.routes), *[None] * inner[1].startswith("ls")]
        elif variable := re.fullmatch(r"\$\{?(\w+)\}?", token.text):
            if variable[1] == "1" and command.fed_by:
                return [*self._fed(command.fed_by), None]
            programs = [(each.words[0].text, each) for each in self._commands if each.words]
            finds = [each for name, each in programs if name == "find"]
            is_read = any(name == "read" and each.words[-1].text == variable[1] for name, each in programs)
            if is_read and len(finds) == 1 and not any(re.match(r"\W*\$", w.text) for w in finds[0].words):
                return [*self.found_by(finds[0]), None]
        return None

    def _fed(self, source: Command | None, routes: tuple[Route, ...] | None = None) -> list[str | None]:
        while source and source.words and program_name(source.words[0].text) in _FILTERS:
            source = source.fed_by
        source = source._replace(routes=routes) if source and routes else source
        program = program_name(source.words[0].text) if source and source.words else ""
        if source and program == "find":
            return self.found_by(source)
        if source and program in ("ls", "echo"):
            options, named = operands(source.arguments)
            named = named or [Token(each, each) for each in ("*", ".*")[: 1 + has(options, "-a", "-A")]]
            return [path for token in named for path in self.paths(token, source)]
        return [None]

    def _follow(self, route: Route) -> list[str | None]:
        """Empty if a `cd` on the route cannot have failed."""
        directory: str | None = self._cwd
        for token, has_worked in route:
            found = self.paths_from(token, directory, follows_link=True)
            target = found[0] if len(found) == 1 else None
            exists = target and (
                os.path.isdir(target) or _NEW in target or os.path.normpath(token.text) in self._made
            )
            if exists and not has_worked:
                return []
            directory = target if has_worked else directory
        return [directory]


class _FindTests:
    def __init__(self, words: list[str]) -> None:
        self._branches: list[list[tuple[str, str]]] = [[]]
        self._depth = int(found[1]) if (found := re.search(r"-maxdepth (\d{1,9})", " ".join(words))) else 1000
        self._skips_top = "-mindepth" in words or "-delete" in words
        is_negated, has_action = False, any(re.match(r"-(print|exec|delete)", word) for word in words)
        for before, word, value in zip(["", *words], words, [*words[1:], ""], strict=False):
            is_negated |= word == "(" and before in ("!", "-not")
            if word in ("-o", "-or"):
                self._branches.append([])
            elif word == "-prune":  # Before `-o` it skips its matches. Before `-exec` it hands them on.
                self._branches[-1] += [(word, value)] * (has_action and value in ("-o", "-or"))
            elif is_negated or "$" in value:
                continue
            elif word in ("-name", "-iname", "-path", "-type", "-empty") and before not in ("!", "-not"):
                self._branches[-1].append((word, value))
            elif word in ("-name", "-path") and not re.search(r"[\[\\]", value):
                self._branches[-1].append((f"{word}!", value))
        self._branches = [each for each in self._branches if all(test != "-prune" for test, _ in each)] or [
            []
        ]
        self.is_harmless = all(
            any(
                test == "-empty" or (test.endswith("name") and places.is_cache(value)) for test, value in each
            )
            for each in self._branches
        )

    def matches_in(self, top: str, written: str | None) -> list[str | None] | None:
        """None if they are too many. `written` is how `find` spells the folder, if that is known."""
        if not os.path.isdir(top):
            return [top.rstrip(os.sep)]
        if self._branches == [[]] and not self._skips_top:
            return [top]
        found = list(islice(self._walk(top, written), _MAX_PATHS + 1))
        return None if None in found or len(found) > _MAX_PATHS else found

    def _walk(self, top: str, written: str | None) -> Iterator[str | None]:
        ahead, seen = [(top, 1)], 0
        for folder, depth in ahead:
            try:
                entries = list(islice(os.scandir(folder), _MAX_ENTRIES)) if depth <= self._depth else []
            except OSError:
                continue
            if folder != top and any(each.name == "CACHEDIR.TAG" for each in entries):
                continue  # Such as Cargo's `target`, which would use up the budget.
            if (seen := seen + len(entries)) >= _MAX_ENTRIES:
                yield None
                return
            for entry in sorted(entries, key=lambda each: each.name):
                is_folder = entry.is_dir(follow_symlinks=False)
                path = written and f"{written.removesuffix('/')}/{entry.path[len(top) :].lstrip(os.sep)}"
                if any(
                    all(_passes(entry.name, path, is_folder, *test) for test in each)
                    for each in self._branches
                ):
                    yield entry.path
                elif is_folder and not places.is_cache(entry.name):
                    ahead.append((entry.path, depth + 1))


def _passes(name: str, path: str | None, is_folder: bool, test: str, value: str) -> bool:
    """A test that ends with "!" is negated. A folder that passes is judged with all that is in it."""
    if test.startswith("-path"):
        return not path or fnmatchcase(path.replace(os.sep, "/"), value) != test.endswith("!")
    if test == "-name!":
        return not fnmatchcase(name, value)
    if test == "-type":
        return is_folder == (value == "d") or "," in value
    return test != "-empty" and fnmatchcase(
        *((name.lower(), value.lower()) if test == "-iname" else (name, value))
    )


def _matches_of(pattern: str, directory: str | None) -> Iterator[str | None]:
    """As in zsh, `**/` stands for any number of folders. None says that those were too many to look at."""
    import glob

    before, *after = re.split(r"(?<![^/])\*\*/", pattern, maxsplit=1)
    if not after or places.is_cache(os.path.basename(pattern.rstrip("/"))):
        yield from glob.iglob(pattern, root_dir=directory)
        return
    seen = 0
    for top in glob.iglob(before or ".", root_dir=directory):
        for folder, inner, names in os.walk(os.path.join(directory or "", top)):
            if (seen := seen + len(inner) + len(names)) >= _MAX_ENTRIES:
                yield None
                return
            inner[:] = [each for each in inner if not each.startswith(".") and not places.is_cache(each)]
            yield from (os.path.join(folder, each) for each in glob.iglob(after[0] or ".", root_dir=folder))


def _may_be_a_path(text: str) -> bool:
    try:
        return bool(text) and b"\0" not in os.fsencode(text)
    except UnicodeError:
        return False


def _before_wildcards(text: str, mask: str) -> str:
    """The folder that holds every match of a glob."""
    wildcard = re.search(r"[*?\[{]", mask)
    return os.path.dirname(text[: wildcard.start()] if wildcard else text)


def _with_known_variables(token: Token, directory: str | None) -> Token:
    text, mask, _ = token
    if mask.startswith("~"):
        end = len(text.partition("/")[0])
        home = os.path.expanduser(text[:end])
        text, mask = home + text[end:], QUOTED * len(home) + mask[end:]
    for run in reversed(list(_EXPANSION.finditer(mask))):
        if found := re.fullmatch(_KNOWN_VARIABLE, text[slice(*run.span())]):
            name = next(filter(None, found.groups()))
            temporary = os.environ.get("TMPDIR") or "/tmp"
            known = {"HOME": os.path.expanduser("~"), "PWD": directory, "pwd": directory, "TMPDIR": temporary}
            known[_TOP_LEVEL] = root_of(directory) if directory and name == _TOP_LEVEL else None
            if value := known.get(name, os.path.join(temporary, _NEW)):
                text = text[: run.start()] + value + text[run.end() :]
                mask = mask[: run.start()] + QUOTED * len(value) + mask[run.end() :]
    return Token(text, mask)


def _real(path: str, follows_link: bool) -> str:
    folder, name = os.path.split(path)
    if follows_link or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)
