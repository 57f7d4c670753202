"""Turns the words of a command into the paths that they name, by looking at the disk."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import groupby, islice

from ...adapters.workspace.checkpoints import places
from ..shell.line import ANY_VALUES, ITEM, ONE_VALUE, QUOTED, Command, Route, Token, literal, program_name

_MAX_PATHS = 2000
_MAX_ENTRIES = 30_000
_EXPANSION = re.compile(f"[{ONE_VALUE}{ANY_VALUES}]+")
_KNOWN_VARIABLE = (
    r"\$(?:(HOME|PWD|TMPDIR)|\{(HOME|PWD|TMPDIR)(?::?-[^}]*)?\})"
    r"|\$\((pwd|mktemp\b[^()]*)\)|`(pwd|mktemp\b[^`]*)`"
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
        self._cwd = os.path.realpath(cwd)
        self._made = {
            os.path.normpath(token.text)
            for each in commands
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
        return list(
            dict.fromkeys(path for at in self.directories(command) for path in self.paths_from(token, at))
        )

    def paths_from(
        self, token: Token, directory: str | None, *, follows_link: bool = False
    ) -> list[str | None]:
        """A glob gives its matches. A link is followed if the word ends with a slash."""
        text, mask, _ = _with_known_variables(token, directory)
        if "\0" in text or not text:
            return []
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
        matches = list(islice(glob.iglob(pattern, root_dir=directory), _MAX_PATHS + 1))
        if len(matches) > _MAX_PATHS:  # So many are judged as the whole of their folder.
            matches = [os.path.commonpath(matches) + os.sep]
        return [_real(os.path.join(directory or "", each), follows_link) for each in sorted(matches)]

    def found_by(self, find: Command) -> list[str | None]:
        """What `find` matches. Every test but those of a name, a path and a type is taken to be true."""
        words = [each.text for each in find.arguments if each.text not in ("-H", "-L", "-P", "-E")]
        count = next((at for at, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
        starts = [each for each in find.arguments if each.text in words[:count]] or [literal(".")]
        tests = _FindTests(words[count:])
        if tests.is_harmless:
            return []
        tops = [
            path for token in starts for path in self.paths(Token(f"{token.text}/", f"{token.mask}/"), find)
        ]
        return [path for top in tops for path in ([None] if top is None else tests.matches_in(top))]

    def _fed(self, source: Command | None) -> list[str | None]:
        while source and source.words and program_name(source.words[0].text) in _FILTERS:
            source = source.fed_by
        program = program_name(source.words[0].text) if source and source.words else ""
        if source and program == "find":
            return self.found_by(source)
        if source and program in ("ls", "echo"):
            named = operands(source.arguments)[1] or [Token("*", "*")]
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
        self._depth = int(found[1]) if (found := re.search(r"-maxdepth (\d+)", " ".join(words))) else 1000
        self._skips_top = "-mindepth" in words or "-delete" in words
        is_negated = False
        for before, word, value in zip(["", *words], words, [*words[1:], ""], strict=False):
            is_negated |= word == "(" and before in ("!", "-not")
            if word in ("-o", "-or"):
                self._branches.append([])
            elif word in ("-name", "-iname", "-type", "-prune", "-empty") and before not in ("!", "-not"):
                self._branches[-1] += [] if is_negated or "$" in value else [(word, value)]
        self._branches = [each for each in self._branches if all(test != "-prune" for test, _ in each)] or [
            []
        ]
        self.is_harmless = all(
            any(
                test == "-empty" or (test.endswith("name") and places.is_cache(value)) for test, value in each
            )
            for each in self._branches
        )

    def matches_in(self, top: str) -> list[str | None]:
        if not os.path.isdir(top):
            return [top.rstrip(os.sep)]
        if self._branches == [[]] and not self._skips_top:
            return [top]
        found = list(islice(self._walk(top), _MAX_PATHS + 1))
        return [None] if None in found or len(found) > _MAX_PATHS else found

    def _walk(self, top: str) -> Iterator[str | None]:
        ahead, seen = [(top, 1)], 0
        for folder, depth in ahead:
            try:
                entries = list(islice(os.scandir(folder), _MAX_ENTRIES)) if depth <= self._depth else []
            except OSError:
                continue
            if (seen := seen + len(entries)) >= _MAX_ENTRIES:
                yield None
                return
            for entry in sorted(entries, key=lambda each: each.name):
                is_folder = entry.is_dir(follow_symlinks=False)
                if any(
                    all(_passes(entry.name, is_folder, *test) for test in each) for each in self._branches
                ):
                    yield entry.path
                elif is_folder and not places.is_cache(entry.name):
                    ahead.append((entry.path, depth + 1))


def _passes(name: str, is_folder: bool, test: str, value: str) -> bool:
    if test == "-type":
        return is_folder == (value == "d") or "," in value
    return test != "-empty" and fnmatchcase(
        *((name.lower(), value.lower()) if test == "-iname" else (name, value))
    )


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
            if value := known.get(name, os.path.join(temporary, _NEW)):
                text = text[: run.start()] + value + text[run.end() :]
                mask = mask[: run.start()] + QUOTED * len(value) + mask[run.end() :]
    return Token(text, mask)


def _real(path: str, follows_link: bool) -> str:
    folder, name = os.path.split(path)
    if follows_link or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)
