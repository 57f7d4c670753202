"""Reads a shell line, or an argument list, into its commands, and says what it cannot know."""

import re
from collections.abc import Callable, Sequence

from .line import ANY_VALUES, LONGEST, ONE_VALUE, Command, ShellLine, Token, Word, literal, program
from .syntax import ASSIGNMENT, KEYWORDS, NO_PARSE, TOO_MUCH, Findings, UnreadableLine, parse
from .wrappers import started_by

_MOST_COMMANDS = 400

_WINDOWS = "it may be for PowerShell or cmd, which are not read"
_OTHER_SHELLS = {
    *("powershell", "pwsh", "cmd", "wsl", "fish", "csh", "tcsh", "nu", "parallel", "at", "batch"),
    *("iex", "icm", "saps", "sajb", "sal", "start", "call", "forfiles", "foreach", "try", "%"),
    *("invoke-expression", "invoke-command", "invoke-item", "start-process", "start-job", "set-alias"),
}
# Each with what an argument has if the builtin will run text, or give a program another name.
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
_DECLARING = ("declare", "typeset", "local", "export", "readonly")
_NAMING = (*_DECLARING, "read", "unset", "printf", "test", "[", "wait")
_RUN_BY_THE_SHELL = ("BASH_ENV=", "BASH_FUNC_", "BASH_CMDS", "BASH_ALIASES", "PROMPT_COMMAND", "PS0=", "PS4=")
_SET_BY_THE_SHELL = ("_", "REPLY", "OPTARG", "MAPFILE", "BASH_REMATCH", "BASH_COMMAND", "IFS")
_GIVES_A_NUMBER = (
    r"\$\((?:date \+%[sN0-9%]+|nproc|id -u|seq[ 0-9]+|"
    r"(?:[^()`#]{0,200}\| *)?(?:wc|grep -c)\b[^()`|;&\n]{0,200})\)"
)
_ONLY_IN_BASH = r"\[\[\s|(?<!\$)\(\(|\$['\[]|&>>? *[^\s;&|]{1,200}[ \t]+[^\s;&|]"


def read_line(text: str) -> ShellLine:
    if len(text) > LONGEST:
        return ShellLine((), (TOO_MUCH,))
    reader = _Reader(text)
    return reader.line(lambda: reader.script(text, ()))


def read_arguments(argv: Sequence[str]) -> ShellLine:
    if len(argv) > LONGEST or len(text := " ".join(argv)) > LONGEST:
        return ShellLine((), (TOO_MUCH,))
    reader = _Reader(text)
    return reader.line(lambda: reader.command([literal(each) for each in argv[:5001]], (), None))


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._findings = Findings()
        self._doubt = self._findings.doubt
        self._commands: list[Command] = []
        self._room = _MOST_COMMANDS
        self._values: list[tuple[str, str]] = []

    def line(self, read: Callable[[], None]) -> ShellLine:
        try:
            read()
            self._check_arithmetic()
        except UnreadableLine as why:
            self._doubt(str(why))
        return ShellLine(tuple(self._commands), tuple(self._findings.doubts))

    def script(self, text: str, writes: tuple[Word, ...]) -> None:
        if "\0" in text:
            self._doubt(NO_PARSE)
        for simple in parse(text, self._findings):
            for token in simple.assignments:
                self._assigned(token)
            if any(re.search(r"[\w.]\\[\w.]", token.written) for token in simple.writes):
                self._doubt(_WINDOWS)
            self.command(simple.words, (*writes, *(token.word for token in simple.writes)), simple.input)

    def command(self, words: Sequence[Token], writes: tuple[Word, ...], given: Token | None) -> None:
        """`given` is its standard input, where the line holds that."""
        self._room -= max(len(writes), bool(words))
        if self._room < 0:
            raise UnreadableLine(TOO_MUCH)
        if words or writes:
            self._commands.append(Command(tuple(token.word for token in words), writes))
        if not words:
            return
        # Once the steps are spent, what was parsed is still listed, but nothing more is opened.
        if TOO_MUCH in self._findings.doubts:
            return
        self._findings.spend((len(words) + len(writes)) // 2 + sum(len(each.text) for each in words) // 256)
        name = program(words[0].text)
        self._check_program(name, words)
        self._check_builtin(name, words[1:])
        for kind, started in started_by(name, words[1:]):
            self._findings.spend()
            if kind == "command":
                inner = None if name == "xargs" else given
                self._findings.deeper(lambda words=started, inner=inner: self.command(words, writes, inner))
            elif kind == "doubt":
                self._doubt(started[0].text)
            elif kind == "skipped":
                self._skipped(started[0])
            elif kind == "script" or given:
                self._handed_over(name, [given] if kind == "input" and given else started, writes)
            else:
                self._doubt("a shell reads its commands from a pipe or a file")

    def _handed_over(self, to: str, words: Sequence[Token], writes: tuple[Word, ...]) -> None:
        text = " ".join(token.text for token in words)
        if to == "eval":
            self._doubt("`eval` runs text as a command")
        elif not all(token.known for token in words):
            self._doubt("a variable or a substitution gives a shell its commands")
        elif to not in ("bash", "zsh", "trap") and re.search(_ONLY_IN_BASH, text):
            self._doubt("it gives bash's syntax to a shell that may read it otherwise")
        self._findings.deeper(lambda: self.script(text, writes))

    def _skipped(self, token: Token) -> None:
        if ASSIGNMENT.match(token.text) or token.text.startswith(_RUN_BY_THE_SHELL):
            self._assigned(token)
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
            self._doubt(NO_PARSE)
        if name in _OTHER_SHELLS:
            self._doubt(f"what `{name}` runs is not read")
        elif (
            re.search(r"^@|[%^]", mask)
            or (written[:1] not in "'\"" and re.search(r"[\w.]\\[\w.]", written))
            or any(re.match(r"""[A-Za-z]:\\|\.\.?\\\w|\$env:|"[A-Za-z]:\\.*\\\"""", w.written) for w in words)
            or any("\r" in token.mask for token in words)
            or (re.fullmatch(r"[a-z]+-object|where|sort|select", name) and any("{" in w.mask for w in words))
        ):
            self._doubt(_WINDOWS)

    def _is_one_word(self, token: Token) -> bool:
        """`$JAVA_HOME/bin/java` is, unless the line may give that variable a value with a space."""
        if token.known:
            return True
        if not Token("", token.mask.replace(ONE_VALUE, "x").replace(ANY_VALUES, "x")).known:
            return False
        for found in re.finditer(f"{ANY_VALUES}+", token.mask):
            self._findings.spend(1 + len(self._text) // 256)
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
            self._findings.arithmetic += [token.text for token in arguments]
        if name in ("printf", "test", "[") and not any(token.text.startswith("-v") for token in arguments):
            return
        for token in arguments if name in _NAMING else ():
            target = token.text.partition("=")[0]
            if name in _DECLARING and re.fullmatch(r"-\w*[in]\w*", target):
                self._findings.arithmetic += [self._text]
            if name in _DECLARING and re.search(r"=\x01", token.mask) and re.search(r"=\(", token.text):
                self._doubt(f"`{name}` runs text as a command")
            if "[" in target or (name != "printf" and re.search("[$`]", target)):
                self._findings.arithmetic.append(target)
            self._assigned(token)

    def _assigned(self, token: Token) -> None:
        if token.text.startswith(_RUN_BY_THE_SHELL):
            self._doubt("it sets a variable that the shell runs")
        if found := ASSIGNMENT.match(token.text):
            self._findings.arithmetic += filter(None, [found[2]])
            if not token.known:
                self._values.append((found[1], token.text[found.end() :]))

    def _check_arithmetic(self) -> None:
        """Bash evaluates a value's own text too, and runs a substitution in any subscript of it."""
        if not (evaluated := " ".join(dict.fromkeys(self._findings.arithmetic))):
            return
        self._findings.spend((len(evaluated) + sum(len(value) for _, value in self._values)) // 16)
        substituted: set[str] = set()

        def may_be_any_text(text: str) -> bool:
            text = re.sub(_GIVES_A_NUMBER, "0", text)
            return bool(
                re.search(r"\$\((?!\()|`", text) or substituted.intersection(re.findall(r"\w+", text))
            )

        substituted.update(name for name, value in self._values if may_be_any_text(value))
        if may_be_any_text(evaluated) or (
            self._findings.holds_subscript and re.search("[A-Za-z_$]", evaluated)
        ):
            self._doubt("it does arithmetic on text that may hold a command")
