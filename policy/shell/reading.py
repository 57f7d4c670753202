"""Reads a shell line or an argument list into its commands, and records a doubt for what it cannot know."""

import re
from collections.abc import Callable, Sequence

from .environment import DECLARING, ShellEnvironment
from .line import (
    ANY_VALUES,
    ASSIGNMENT,
    ITEM,
    MAX_LINE_LENGTH,
    ONE_VALUE,
    Command,
    ShellLine,
    Token,
    Word,
    literal,
    program_name,
)
from .syntax import (
    DOES_NOT_PARSE,
    KEYWORDS,
    TOO_LONG_TO_READ,
    ParseState,
    SimpleCommand,
    UnreadableLine,
    parse,
)
from .wrappers import REMOTE, started_by

_MAX_COMMANDS = 400

_MAY_BE_WINDOWS = "it may be for PowerShell or cmd, which are not read"
_OTHER_SHELLS = {
    *("powershell", "pwsh", "cmd", "wsl", "fish", "csh", "tcsh", "nu", "parallel", "at", "batch"),
    *("iex", "icm", "saps", "sajb", "sal", "start", "call", "forfiles", "foreach", "try", "%"),
    *("invoke-expression", "invoke-command", "invoke-item", "start-process", "start-job", "set-alias"),
}
# Builtins that can run text or give a program another name, with a pattern for the arguments that do so.
_REDEFINING = {
    "alias": "=",
    "hash": r"^-\w*p",
    "enable": r"^-\w*f",
    "mapfile": r"^-\w*C",
    "readarray": r"^-\w*C",
    "compgen": r"^-\w*[CFW]",
    "complete": r"^-\w*[CFW]",
    "bind": r"^-\w*x",
    "jobs": r"^-\w*x",
    "fc": r"^(?!-l)",
}
_TAKES_VARIABLE_NAMES = (*DECLARING, "read", "unset", "printf", "test", "[", "wait")
_RUN_BY_THE_SHELL = ("BASH_ENV=", "BASH_FUNC_", "BASH_CMDS", "BASH_ALIASES", "PROMPT_COMMAND", "PS0=", "PS4=")
_SET_BY_THE_SHELL = ("_", "REPLY", "OPTARG", "MAPFILE", "BASH_REMATCH", "BASH_COMMAND", "IFS")
# Programs whose output only sets up the shell, as in `eval "$(pyenv init -)"`.
_SETS_UP_THE_SHELL = (
    r"\$\((?:[\w./~-]*/)?(?:(?:pyenv|rbenv|nodenv|goenv|jenv|starship|zoxide) (?:virtualenv-)?init"
    r"|(?:conda|mamba|micromamba) shell|(?:mise|rtx) (?:activate|env)|direnv (?:export|hook)|(?:fnm|opam) env"
    r"|brew shellenv|ssh-agent|minikube docker-env|poetry env activate|pixi shell-hook|dircolors)"
    r"[\w ./=,-]*(?:2> ?/dev/null)?\)"
)
# Such a variable is taken for the program that it is named after, unless the line sets it.
_NAMED_AFTER_A_PROGRAM = (
    r"(?i)\$\{?(?:VENV_)?(py|python3?|pip|pytest|node|npm|go|cargo|cc|cxx|make|java|ruby)(?:_BIN|_EXE)?\}?"
)
_IN_THE_SAME_SHELL = ("command", "builtin", "eval", "trap", "source", ".")
_ONLY_IN_BASH = r"\[\[\s|(?<!\$)\(\(|\$['\[]|&>>? *[^\s;&|]{1,200}[ \t]+[^\s;&|]"


def read_line(text: str) -> ShellLine:
    if len(text) > MAX_LINE_LENGTH:
        return ShellLine((), (TOO_LONG_TO_READ,))
    reader = _Reader(text)
    return reader.line(lambda: reader.script(text, Command(())))


def read_arguments(argv: Sequence[str]) -> ShellLine:
    if len(argv) > MAX_LINE_LENGTH or len(text := " ".join(argv)) > MAX_LINE_LENGTH:
        return ShellLine((), (TOO_LONG_TO_READ,))
    reader = _Reader(text)
    return reader.line(lambda: reader.command([literal(each) for each in argv[:5001]], Command(()), None))


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._state = ParseState()
        self._doubt = self._state.doubt
        self._commands: list[Command] = []
        self._commands_left = _MAX_COMMANDS
        self._environment = ShellEnvironment()

    def line(self, read: Callable[[], None]) -> ShellLine:
        try:
            read()
            self._check_arithmetic()
        except UnreadableLine as why:
            self._doubt(str(why))
        commands = self._commands
        if self._state.has_function:  # Its body may run in any of the line's directories.
            routes = tuple(dict.fromkeys(route for each in commands for route in each.routes))
            commands = [each._replace(routes=routes) for each in commands]
        return ShellLine(tuple(commands), tuple(self._state.doubts))

    def script(self, text: str, outer: Command) -> None:
        """`outer` has what its commands inherit: the redirects, the pipe, and whether they are remote."""
        if "\0" in text:
            self._doubt(DOES_NOT_PARSE)
        environment, simples = self._environment, parse(text, self._state)
        environment.read_ahead(simples, self._state.arithmetic)
        read: dict[SimpleCommand | None, Command] = {}
        for simple in simples:
            if simple.scope == "end":
                environment.leave()
            elif simple.scope:
                environment.enter(is_subshell=simple.scope == "subshell")
            for token in simple.assignments:
                self._check_assignment(token)
            if any(re.search(r"[\w.]\\[\w.]", token.written) for token in simple.writes):
                self._doubt(_MAY_BE_WINDOWS)
            context = outer._replace(
                writes=(*outer.writes, *(each.word for each in self._filled_in(simple.writes))),
                overwrites=(*outer.overwrites, *self._values_of(simple.overwrites)),
                input_files=self._values_of(simple.input_files) or outer.input_files,
                fed_by=read.get(simple.piped_from, outer.fed_by),
            )
            count, words = len(self._commands), self._filled_in(simple.words)
            self.command(words, context, simple.input, simple.followed_by == "&&", simple.is_detached)
            if len(self._commands) > count:
                read[simple] = self._commands[count]
            environment.assign(simple)

    def _filled_in(self, tokens: Sequence[Token]) -> list[Token]:
        filled = [each for token in tokens for each in self._environment.certain(token)]
        self._state.spend(max(len(filled) - len(tokens), 0))
        return filled

    def _values_of(self, tokens: Sequence[Token]) -> tuple[Token, ...]:
        values = (each for token in tokens for each in self._environment.values_of(token))
        self._state.spend(len(found := tuple(values)) // 20)
        return found

    def command(
        self,
        words: Sequence[Token],
        context: Command,
        stdin: Token | None,
        must_succeed: bool = False,
        is_detached: bool = False,
    ) -> None:
        """Record a command and any that it starts. `stdin` is its input, if the line contains that."""
        environment, writes = self._environment, context.writes
        self._commands_left -= max(len(writes), bool(words))
        if self._commands_left < 0:
            raise UnreadableLine(TOO_LONG_TO_READ)
        shown = [token.word for token in words]
        if words and (program := self._program_named_by(words[0])):
            words, shown[0] = [literal(program), *words[1:]], Word(program, known=False)
        command = context._replace(
            words=tuple(shown),
            arguments=self._values_of(words[1:]),
            possible_words=environment.possible_words(words[1:]),
            routes=environment.routes,
            input=stdin.text if stdin else "",
        )
        if words or writes:
            self._commands.append(command)
        if not words:
            return
        # Once the budget of steps is spent, parsed commands are still listed, but no wrapper is opened.
        if TOO_LONG_TO_READ in self._state.doubts:
            return
        self._state.spend((len(words) + len(writes)) // 2 + sum(len(each.text) for each in words) // 256)
        name = program_name(words[0].text)
        self._check_program(name, words)
        self._check_builtin(name, words[1:])
        if words[0].text in ("cd", "pushd", "popd") and not is_detached:
            environment.change_directory(words, must_succeed=must_succeed)
        if name == "find":
            context = context._replace(fed_by=command)
        context = context._replace(is_remote=context.is_remote or name in REMOTE)
        is_same_shell = name in _IN_THE_SAME_SHELL
        if wrapped := list(started_by(name, words[1:])):
            environment.enter(is_subshell=not is_same_shell, keeps_variables=is_same_shell)
        for kind, started in wrapped:
            self._state.spend()
            if kind == "command":
                inner = None if name == "xargs" else stdin
                self._state.nested(
                    lambda words=started, inner=inner: self.command(words, context, inner, True)
                )
            elif kind == "container":
                self._read_without_doubts(started, context, stdin)
            elif kind == "doubt":
                self._doubt(started[0].text)
            elif kind == "skipped":
                self._check_wrapper_word(started[0])
            elif kind == "script" or stdin:
                self._read_nested_script(name, [stdin] if kind == "input" and stdin else started, context)
            else:
                self._doubt("a shell reads its commands from a pipe or a file")
        if wrapped:
            environment.leave()

    def _read_without_doubts(self, words: Sequence[Token], context: Command, stdin: Token | None) -> None:
        doubts = self._state.doubts
        kept = {*doubts, TOO_LONG_TO_READ}
        self._state.nested(lambda: self.command(words, context, stdin, True))
        for each in doubts.keys() - kept:
            del doubts[each]

    def _program_named_by(self, token: Token) -> str | None:
        if token.known or not (found := re.fullmatch(_NAMED_AFTER_A_PROGRAM, token.text)):
            return None
        return None if self._environment.is_assigned(token.text.strip("${}")) else found[1].lower()

    def _read_nested_script(self, to: str, words: Sequence[Token], context: Command) -> None:
        text = " ".join(token.text for token in words)
        if to == "eval" and re.fullmatch(_SETS_UP_THE_SHELL, text):
            return
        if to == "eval":
            self._doubt("`eval` runs text as a command")
        elif not all(map(_is_known_but_for_items, words)):
            self._doubt("a variable or a substitution gives a shell its commands")
        elif to not in ("bash", "zsh", "trap") and re.search(_ONLY_IN_BASH, text):
            self._doubt("it gives bash's syntax to a shell that may read it otherwise")
        self._state.nested(lambda: self.script(text, context))

    def _check_wrapper_word(self, token: Token) -> None:
        if ASSIGNMENT.match(token.text) or token.text.startswith(_RUN_BY_THE_SHELL):
            self._check_assignment(token)
        if not self._is_one_word(token):
            self._doubt("a variable or a glob gives the arguments of a wrapper")

    def _check_program(self, name: str, words: Sequence[Token]) -> None:
        text, mask, written = first = words[0]
        last = first.after(text.rfind("/") + 1)
        if (
            not last.known
            or not self._is_one_word(first)
            or (name != "[" and re.search(r"\[|^[~=]", last.mask))
        ):
            self._doubt("a variable, a substitution or a glob names a program")
        elif text.startswith(("/dev/", "/proc/")):
            self._doubt("a shell reads its commands from a pipe or a file")
        elif mask in KEYWORDS or (text.startswith("-") and text != "-"):
            self._doubt(DOES_NOT_PARSE)
        if name in _OTHER_SHELLS:
            self._doubt(f"what `{name}` runs is not read")
        elif (
            re.search(r"^@|[%^]", mask)
            or (written[:1] not in "'\"" and re.search(r"[\w.]\\[\w.]", written))
            or any(re.match(r"""[A-Za-z]:\\|\.\.?\\\w|\$env:|"[A-Za-z]:\\.*\\\"""", w.written) for w in words)
            or any("\r" in token.mask for token in words)
            or (re.fullmatch(r"[a-z]+-object|where|sort|select", name) and any("{" in w.mask for w in words))
        ):
            self._doubt(_MAY_BE_WINDOWS)

    def _is_one_word(self, token: Token) -> bool:
        """Whether the token expands to exactly one word.

        `$JAVA_HOME/bin/java` does, unless the line itself may give that variable a value with a space in it.
        """
        if token.known:
            return True
        if not Token("", token.mask.replace(ONE_VALUE, "x").replace(ANY_VALUES, "x")).known:
            return False
        for found in re.finditer(f"{ANY_VALUES}+", token.mask):
            self._state.spend(1 + len(self._text) // 256)
            variable = re.fullmatch(
                r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}", token.text[slice(*found.span())]
            )
            if (
                not variable
                or (name := variable[1] or variable[2]) in _SET_BY_THE_SHELL
                or "IFS" in self._text
            ):
                return False
            uses = re.sub(r"\$\{?\w++(?!:?=)|\b\w++=[\w./~-]++(?![^\s;&|])", " ", self._text)
            if name in re.findall(r"\w+", re.sub(r"['\"\\]", "", uses)):
                return False
        return True

    def _check_builtin(self, name: str, arguments: Sequence[Token]) -> None:
        if name in _REDEFINING and any(
            not w.known or re.search(_REDEFINING[name], w.text) for w in arguments
        ):
            self._doubt(f"`{name}` can make another command of a word")
        if name == "let":
            self._state.arithmetic += [token.text for token in arguments]
        if name in ("printf", "test", "[") and not any(token.text.startswith("-v") for token in arguments):
            return
        for token in arguments if name in _TAKES_VARIABLE_NAMES else ():
            target = token.text.partition("=")[0]
            if name in DECLARING and re.fullmatch(r"-\w*[in]\w*", target):
                self._state.arithmetic += [self._text]
            if name in DECLARING and re.search(r"=\x01", token.mask) and re.search(r"=\(", token.text):
                self._doubt(f"`{name}` runs text as a command")
            if "[" in target or (name != "printf" and re.search("[$`]", target)):
                self._state.arithmetic.append(target)
            self._check_assignment(token)

    def _check_assignment(self, token: Token) -> None:
        if token.text.startswith(_RUN_BY_THE_SHELL):
            self._doubt("it sets a variable that the shell runs")
        if found := ASSIGNMENT.match(token.text):
            self._state.arithmetic += filter(None, [found[2]])

    def _check_arithmetic(self) -> None:
        """In arithmetic, bash also evaluates a variable's value, and runs substitutions in subscripts."""
        if self._state.holds_subscript and re.search("[A-Za-z_$`]", " ".join(self._state.arithmetic)):
            self._doubt("it does arithmetic on text that may hold a command")


def _is_known_but_for_items(token: Token) -> bool:
    marks = (mark for character, mark in zip(token.text, token.mask, strict=True) if character != ITEM)
    return Token("", "".join(marks)).known
