"""Follows a line's working directory and the variables that it sets, as far as the text makes them certain.

A variable has a value here only if the line assigns it exactly once, and only in the commands that cannot run
without that assignment. Any other variable stays unknown, so loops and functions need no special care.

A `cd` may fail, or may be skipped. So the directory is a set of routes, each a list of the `cd` commands that
were tried and whether each worked. Whoever looks at the disk can rule out a failure that is impossible.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

from .line import ANY_VALUES, ASSIGNMENT, ONE_VALUE, QUOTED, Route, Token, unknown
from .syntax import SimpleCommand

DECLARING = ("declare", "typeset", "local", "export", "readonly")
_ASSIGNING = (*DECLARING, "read", "unset", "printf", "getopts", "mapfile", "readarray", "let", "wait")
_SET_BY_THE_SHELL = ("_", "REPLY", "OPTARG", "MAPFILE", "IFS", "PWD", "OLDPWD", "RANDOM", "COPROC")
_EXPANSION = re.compile(f"{ONE_VALUE}+|{ANY_VALUES}+")
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")
_MAX_ROUTES = 16
_MAX_VALUES = 200
_MAX_VALUE_LENGTH = 4096
_ANYWHERE: tuple[Route, ...] = (((unknown("…"), True),),)


class ShellEnvironment:
    def __init__(self) -> None:
        self.routes: tuple[Route, ...] = ((),)
        self._previous = _ANYWHERE
        self._if_failed: tuple[Route, ...] = ()
        self._values: dict[str, list[Token]] = {}
        self._from_loops: set[str] = set()
        self._assignments: Counter[str] = Counter()
        self._assigned_text: dict[str, list[str]] = {}
        self._outer: list[tuple[bool, tuple[Route, ...], dict[str, list[Token]]]] = []

    def read_ahead(self, commands: Sequence[SimpleCommand], arithmetic: Iterable[str]) -> None:
        """Count a script's assignments before any of its commands is followed."""
        self._assignments.update(
            2 * re.findall(r"\w+(?=\s*(?:[-+*/%|&^]?=(?!=)|\+\+|--))", " ".join(arithmetic))
        )
        for command in commands:
            tokens = list(command.assignments)
            if any(each.text in _ASSIGNING for each in command.words[:2]):
                tokens += command.words[1:]
            names = [(re.split(r"[=+\[]", each.text)[0], each.text.partition("=")[2]) for each in tokens]
            self._assignments.update(
                {name for name, _ in names} if command.is_loop else (n for n, _ in names)
            )
            for name, value in names:
                self._assigned_text.setdefault(name, []).append(value)

    def is_assigned(self, name: str) -> bool:
        return name in self._assignments or name in _SET_BY_THE_SHELL

    def enter(self, *, is_subshell: bool, keeps_variables: bool = True) -> None:
        """Begin commands that may be skipped, or whose changes are lost because they run in a subshell."""
        self._outer.append((is_subshell, _merged(self.routes, self._if_failed), self._values))
        self._values, self._if_failed = dict(self._values) if keeps_variables else {}, ()

    def leave(self) -> None:
        if self._outer:
            is_subshell, routes, self._values = self._outer.pop()
            self.routes = routes if is_subshell else _merged(routes, self.routes)

    def assign(self, command: SimpleCommand) -> None:
        tokens = command.assignments
        if command.words:
            is_plain = command.words[0].text in DECLARING and not any(
                w.text[:1] == "-" for w in command.words
            )
            tokens = command.words[1:] if is_plain else []
        for token in () if command.is_detached else tokens:
            if (found := ASSIGNMENT.match(token.text)) and found[0] == f"{found[1]}=":
                name, values = found[1], self.values_of(token.after(found.end()), splits=command.is_loop)
                self._values[name] = [*self._values.get(name, ()), *values] if command.is_loop else values
                self._from_loops.update([name] if command.is_loop else ())

    def change_directory(self, words: Sequence[Token], *, must_succeed: bool) -> None:
        """`must_succeed` says that `&&` follows."""
        operands = [each for each in words[1:] if not re.fullmatch("-[-A-Za-z]+", each.text)]
        before = self.routes
        if words[0].text == "popd" or [each.text for each in operands] == ["-"]:
            self.routes, self._previous = self._previous, _ANYWHERE
            return
        targets = self.values_of(operands[0]) if operands else [Token("~", "~")]
        entered, failed = (
            [(*route, (to, worked)) for route in before for to in targets] for worked in (True, False)
        )
        self._previous = before
        self.routes, self._if_failed = (
            (_merged(entered), _merged(failed)) if must_succeed else (_merged(entered, failed), ())
        )

    def certain(self, token: Token) -> list[Token]:
        """The words that a token becomes, if its variables have one known value. Otherwise the token."""
        if token.known or "$" not in token.text:
            return [token]
        names = {first or second for first, second in _VARIABLE.findall(token.text)}
        values = self.values_of(token)
        is_certain = self._from_loops.isdisjoint(names) and not any(_EXPANSION.search(v.mask) for v in values)
        return values if values and is_certain else [token]

    def values_of(self, token: Token, *, splits: bool = True) -> list[Token]:
        """Every word that a token may become. What is not known stays in it as an expansion."""
        pieces: list[list[Token]] = []
        at, count, is_split = 0, 1, False
        for run in _EXPANSION.finditer(token.mask) if self._values and "IFS" not in self._assignments else ():
            if _VARIABLE.sub("", token.text[slice(*run.span())]):
                continue
            for found in _VARIABLE.finditer(token.text, *run.span()):
                name, is_quoted = found[1] or found[2], run[0][0] == ONE_VALUE or not splits
                if name in self._values and self._assignments[name] == 1 and name not in _SET_BY_THE_SHELL:
                    values = [self._as_used(name, each, is_quoted) for each in self._values[name]]
                    pieces += [
                        [Token(token.text[at : found.start()], token.mask[at : found.start()])],
                        values,
                    ]
                    at, count, is_split = found.end(), count * len(values), is_split or not is_quoted
        if (
            not pieces
            or count > _MAX_VALUES
            or sum(len(v.text) for each in pieces for v in each) > _MAX_VALUE_LENGTH
        ):
            return [token]
        joined = (
            Token("".join(each.text for each in parts), "".join(each.mask for each in parts))
            for parts in product(*pieces, [token.after(at)])
        )
        return [word for each in joined for word in (_split(each) if is_split else [each])]

    def _as_used(self, name: str, value: Token, is_quoted: bool) -> Token:
        """Outside quotes, a value's spaces split it and its stars are a glob. A loop has expanded its own."""
        if name in self._from_loops and is_quoted:
            return value
        marks = (
            mark
            if mark in (ONE_VALUE, ANY_VALUES) or character == "~"
            else QUOTED
            if is_quoted
            else character
            for character, mark in zip(value.text, value.mask, strict=True)
        )
        return Token(value.text, "".join(marks))

    def possible_words(self, tokens: Iterable[Token]) -> tuple[str, ...]:
        """What the line itself suggests for unknown words, as in `test -n "$X" && F=--force; git push $F`."""
        texts: list[str] = []
        for token in (each for each in tokens if not each.known):
            texts += re.findall(r"(?:\$\(|`)(?:echo|printf) ([^)`]*)", token.text)
            texts += re.findall(r"\$\{\w+:?[-+=]([^}]*)", token.text)
            for name in re.findall(r"\$\{?(\w+)", token.text)[:20]:
                for value in self._assigned_text.get(name, ())[:20]:
                    # Of a substitution only the sign is kept, since its words belong to another command.
                    texts.append(re.sub(r"\$\((?!echo|printf).*", " $… ", value[:_MAX_VALUE_LENGTH]))
        return tuple(dict.fromkeys(re.findall(r"""[^\s()'"]+""", " ".join(texts))))


def _split(token: Token) -> list[Token]:
    spans = (found.span() for found in re.finditer(r"[^ \t\n]+", token.mask))
    return [Token(token.text[start:end], token.mask[start:end]) for start, end in spans]


def _merged(*groups: Iterable[Route]) -> tuple[Route, ...]:
    routes = tuple(dict.fromkeys(route for group in groups for route in group))
    return routes if len(routes) <= _MAX_ROUTES else _ANYWHERE
