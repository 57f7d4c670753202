"""A recursive-descent parser for as much of bash as it takes to find every simple command and redirect.

It builds no tree. `_Parser` moves through the text with regular expressions, and appends each simple command
to one flat list, however deeply it is nested in loops, groups or substitutions. Each word becomes a `Token`,
whose mask says which characters were quoted or expanded. Empty commands in the list mark where a subshell,
or a part that may be skipped, begins and ends. All work counts against a budget in `ParseState`.
When that runs out, or the text is not valid bash, parsing stops with a doubt, and the commands found so far
are kept.

We do not use `tree-sitter-bash`. It misses commands without reporting an error (after an indented end of a
here-document, in `${x#$(…)}`, on a line that begins with a backslash), and a long pipeline takes it minutes.
"""

import re
from collections.abc import Callable
from typing import Literal

from .line import (
    ANY_VALUES,
    ASSIGNMENT,
    ITEM,
    ONE_VALUE,
    Token,
    decode_ansi_c,
    expand_braces,
    literal,
    unknown,
)

# One step is a word, a piece of a word, or 64 characters that are parsed a second time.
_MAX_STEPS = 5000
_MAX_DEPTH = 40
DOES_NOT_PARSE = "it does not parse as bash"
TOO_LONG_TO_READ = "it is too long to read"

KEYWORDS = "if then elif else fi while until do done for select case esac function coproc ! { } [[".split()  # noqa: SIM905
_ENDS = r"(?=[ \t\n;&|()<>]|\Z)"
_BLANK = re.compile(r"(?>(?:[ \t]+|\\\n)*)(?:#[^\n]*)?")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|&(?!>)|[;|)\n]")
_KEYWORD = re.compile(rf"(?:{'|'.join(map(re.escape, KEYWORDS))}|time(?: +-p)?(?= +[^- ])){_ENDS}|\(\(?")
_REDIRECT = re.compile(r"([0-9]*+|\{\w+\})([<>]&[ \t]*-|<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())|&>>?")
_BARE = re.compile(r"[^ \t\n;&|()<>\\'\"$`]+")
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-]|\{\w+\})", re.ASCII)
_IN_QUOTES = re.compile(r'(?s)(?>(?:[^"\\$`]+|\\.)+)')
_IN_HEREDOC = re.compile(r"(?s)(?>(?:[^\\$`]+|\\.|\$\$|\$\{\w+\}|\$(?![({\[]))*)")
_IN_BRACKETS = re.compile(r"[^\\$`'\"()\[\]}<>]*")
_CLOSED_BY = {"if": "fi", "while": "done", "until": "done", "{": "}", "(": ")"}
_WITHIN = {"fi": ("then", "elif", "else"), "done": ("do",)}


class UnreadableLine(Exception):
    """Stops the parsing and becomes a doubt. The commands that were found until then are kept."""


class SimpleCommand:
    def __init__(self, scope: Literal["subshell", "branch", "end"] | None = None) -> None:
        self.scope = scope
        """If it is set, this is no command but the edge of a group of them."""
        self.assignments: list[Token] = []
        self.words: list[Token] = []
        self.writes: list[Token] = []
        self.input: Token | None = None
        """A here-document or here-string that is its standard input."""
        self.input_files: list[Token] = []
        self.overwrites: list[Token] = []
        self.piped_from: SimpleCommand | None = None
        self.followed_by = ""
        self.is_loop = False
        """Whether its assignments are the values of a `for` loop."""
        self.is_detached = False
        """Whether it is in a pipeline or in the background, where its changes to the shell may be lost."""


class ParseState:
    """The doubts and the budget of one line, shared with all the text that it passes to other shells."""

    def __init__(self) -> None:
        self.doubts: dict[str, None] = {}
        self.arithmetic: list[str] = []
        """Text that bash evaluates, where a subscript such as `a[$(…)]` in any value would run."""
        self.holds_subscript = False
        self.has_function = False
        self.depth = 0
        self._steps = 0

    def doubt(self, why: str) -> None:
        self.doubts[why] = None

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS or self.depth > _MAX_DEPTH:
            raise UnreadableLine(TOO_LONG_TO_READ)

    def nested(self, read: Callable[[], object]) -> None:
        self.depth += 1
        try:
            self.spend()
            read()
        finally:
            self.depth -= 1


def parse(text: str, state: ParseState) -> list[SimpleCommand]:
    found: list[SimpleCommand] = []
    try:
        _Parser(text, state, found).commands()
    except UnreadableLine as why:
        state.doubt(str(why))
    return found


class _Chain:
    """Notes how the commands of one list are joined. What follows `&&` or `||` is a branch."""

    def __init__(self, found: list[SimpleCommand]) -> None:
        self._found = found
        self._commands: list[SimpleCommand | None] = []
        self._operator = self._condition = ""
        self._branches = 0

    def add_command(self, command: SimpleCommand | None) -> None:
        """None stands for a compound command."""
        if command and self._operator in ("|", "|&") and self._commands:
            command.piped_from, command.is_detached = self._commands[-1], True
        self._commands.append(command)

    def add_operator(self, operator: str) -> None:
        self._operator, is_pipe = operator, operator in ("|", "|&")
        for command in filter(None, self._commands if operator == "&" else self._commands[-1:]):
            command.followed_by = command.followed_by or operator
            command.is_detached |= is_pipe or operator == "&"
        if is_pipe:
            return
        # In `a && b && c`, c runs only after b. That is not so once `||` is involved.
        if operator != "&&" or self._condition == "||":
            self._found += [SimpleCommand("end")] * self._branches
            self._branches = 0
        self._condition = operator
        if operator in ("&&", "||"):
            self._found.append(SimpleCommand("branch"))
            self._branches += 1
        else:
            self._commands = []


class _Parser:
    def __init__(self, text: str, state: ParseState, found: list[SimpleCommand]) -> None:
        state.spend(len(text) // 64)
        self._text, self._at, self._state, self._found = text, 0, state, found
        self._heredocs: list[tuple[SimpleCommand | None, Token, bool]] = []
        self._substituting = False

    def commands(self, *closers: str) -> str:
        """Parse commands up to one of `closers`, and return that one. With no closers, parse to the end."""
        ended = unfinished = False
        chain = _Chain(self._found)
        while self._skip_blanks():
            self._state.spend()
            if operator := self._take(_OPERATOR):
                if ended or not unfinished:
                    chain.add_operator(operator)
                if operator in closers and not unfinished:
                    return operator
                if operator == "\n":
                    self._read_heredocs()
                elif not ended or operator in (")", ";;", ";&", ";;&"):
                    raise UnreadableLine(DOES_NOT_PARSE)
                else:
                    unfinished = operator not in (";", "&")
                ended = False
                continue
            keyword = self._take(_KEYWORD)
            if keyword in closers and not unfinished:
                chain.add_operator(";")
                return keyword
            if keyword in _WITHIN.get(closers[0] if closers else "", ()):
                self._found += [SimpleCommand("end"), SimpleCommand("branch")]
                ended = False
            elif ended:
                raise UnreadableLine(DOES_NOT_PARSE)
            else:
                start = len(self._found)
                ended, unfinished = self._command(keyword), False
                chain.add_command(None if keyword else self._found[start])
        if closers or unfinished or self._heredocs:
            raise UnreadableLine(DOES_NOT_PARSE)
        chain.add_operator(";")
        return ""

    def _command(self, keyword: str) -> bool:
        """Parse one command. Return False if there was only a prefix, such as `!`, `time` or `function f`."""
        if not keyword:
            return self._simple()
        if keyword == "function":
            self._state.has_function = True
            self._require_word()
            self._take(r"[ \t]*\([ \t]*\)")
        elif keyword == "coproc":
            self._take(rf"[ \t]+\w+[ \t]+(?=\(|(?:\{{|if|while|until|for|case|\[\[){_ENDS})")
        elif keyword != "!" and not keyword.startswith("time"):
            first, around = len(self._found), SimpleCommand()
            self._scoped("subshell" if keyword == "(" else "branch", lambda: self._compound(keyword))
            self._found.append(around)
            inside = [each for each in self._found[first:] if each.words]
            while self._skip_blanks() and self._redirect(around):
                pass
            for each in inside if around.writes else ():
                self._state.spend(len(around.writes))
                each.writes += around.writes
                each.overwrites += around.overwrites
            if inside:
                around.writes, around.overwrites = [], []
            return True
        return False

    def _scoped(self, scope: Literal["subshell", "branch"], read: Callable[[], object]) -> None:
        self._found.append(SimpleCommand(scope))
        self._state.nested(read)
        self._found.append(SimpleCommand("end"))

    def _compound(self, keyword: str) -> None:
        if keyword == "((":
            if self._arithmetic():
                return
            self._at, keyword = self._at - 1, "("
        if keyword in _CLOSED_BY:
            self.commands(_CLOSED_BY[keyword])
        elif keyword in ("for", "select"):
            self._loop()
        elif keyword == "case":
            self._case()
        elif keyword == "[[":
            self._condition()
        else:
            raise UnreadableLine(DOES_NOT_PARSE)

    def _loop(self) -> None:
        if self._take(r"[ \t]*\(\("):
            self._require(self._arithmetic())
        else:
            name, loop = self._require_word().text + "=", SimpleCommand()
            self._require(ASSIGNMENT.fullmatch(name))
            self._found.append(loop)
            loop.is_loop = True
            values = [] if self._take_after_newlines(f"in{_ENDS}") else [unknown("$@")]
            while self._skip_blanks() and values[:1] != [unknown("$@")] and (value := self._word()):
                values += self._brace_expansions(value)
            loop.assignments += [Token(name + each.text, name + each.mask) for each in values]
        self._take_after_newlines(";")
        self.commands(
            "done" if self._require(self._take_after_newlines(rf"(?:do|\{{){_ENDS}")) == "do" else "}"
        )

    def _case(self) -> None:
        self._require_word()
        self._require(self._take_after_newlines(f"in{_ENDS}"))
        while not self._take_after_newlines(f"esac{_ENDS}"):
            self._take(r"\(")
            self._require_word()
            while self._require(self._take_after_newlines("[|)]")) == "|":
                self._require_word()
            self._found += [SimpleCommand("end"), SimpleCommand("branch")]
            if self.commands(";;", ";&", ";;&", "esac") == "esac":
                return

    def _condition(self) -> None:
        words = [""]
        while not self._take_after_newlines(rf"\]\]{_ENDS}"):
            if word := self._word():
                words.append(word.text)
            else:
                # In a regular expression `#` begins no comment.
                self._require(self._take(r"[()<>|&](?![ \t]*#)"))
        for index, text in enumerate(words):
            if text in ("-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"):
                self._state.arithmetic += words[index - 1 : index + 2 : 2]

    def _simple(self) -> bool:
        self._found.append(command := SimpleCommand())
        start = self._at
        while self._skip_blanks():
            if self._redirect(command):
                continue
            if not (token := self._word()):
                break
            if not command.words and ASSIGNMENT.match(token.mask):
                command.assignments.append(token)
            else:
                command.words += self._brace_expansions(token, is_program=not command.words)
        self._require(self._at > start)
        if len(command.words) == 1 and self._take(r"\([ \t]*\)"):
            command.words, self._state.has_function = [], True
            return False
        return True

    def _brace_expansions(self, token: Token, *, is_program: bool = False) -> list[Token]:
        done: list[Token] = []
        remaining = [token]
        while remaining:
            if (several := expand_braces(each := remaining.pop())) is None:
                done.append(each)
                continue
            if is_program:
                self._state.doubt("braces name a program")
            self._state.spend(len(several) * (1 + len(each.text) // 64))
            remaining += reversed(several)
        return done

    def _redirect(self, command: SimpleCommand) -> bool:
        if not (found := _REDIRECT.match(self._text, self._at)):
            return False
        self._at, operator = found.end(), found[2] or found[0]
        self._state.spend()
        if is_input := operator[0] == "<" and not found[1].strip("0"):
            command.input = None
            self._state.spend(len(self._heredocs))
            self._heredocs = [(None if to is command else to, end, tabs) for to, end, tabs in self._heredocs]
        if "&" in operator and operator.endswith("-"):
            return True
        target = self._require_word()
        if operator in ("<<", "<<-"):
            self._state.spend(20)
            self._heredocs.append((command if is_input else None, target, operator == "<<-"))
        elif operator == "<<<":
            if is_input:
                command.input = target if {ONE_VALUE, ANY_VALUES} & set(target.mask) else literal(target.text)
        elif operator == "<" and is_input:
            command.input_files = [target]
        elif ">" in operator and not (operator == ">&" and re.fullmatch("[0-9]+-?|-", target.text)):
            no_file = r"/dev/(null|stdout|stderr|tty|fd/[0-9]+)"
            if not (re.fullmatch(no_file, target.text) or target.written.startswith(">(")):
                command.writes += (files := self._brace_expansions(target))
                command.overwrites += files if not operator.endswith(">>") else ()
            if operator == ">&" and re.search("[$`]", target.text) and target.known:
                self._state.doubt("bash expands the name after `>&` twice")
        return True

    def _read_heredocs(self) -> None:
        heredocs, self._heredocs = self._heredocs, []
        for command, delimiter, strips_tabs in heredocs:
            self._require(re.fullmatch(r"[^\n$`]{0,100}", delimiter.text))
            tabs, closing = r"\t*" * strips_tabs, r"|.*\)" * self._substituting
            last_line = re.compile(rf"(?m)^{tabs}{re.escape(delimiter.text)}(?=${closing})")
            if not (end := last_line.search(self._text, self._at)):
                raise UnreadableLine("a here-document does not end")
            body, self._at = self._text[self._at : end.start()], end.end()
            self._require(self._take("\n") or self._text[self._at : self._at + 1] in ("", ")"))
            expands = not re.search(r"['\"]|\\(?!\n)", delimiter.written)
            if expands and "\\\n" in body:
                body = "".join(filter(None, re.split(r"(\\\\)|\\\n", body)))
                self._require(body.endswith("\n") and not last_line.search(body, 0, len(body) - 1))
            if strips_tabs:
                body = re.sub(r"(?m)^\t+", "", body)
            token = literal(body)
            if expands:
                self._subparser(body)._heredoc_body()
                token = literal(_without_backslashes(body, r"$`\\"))
                if re.search(r"`|\$[\w({\[@*#?$!-]", re.sub(r"(?s)\\.", "", body)):
                    token = unknown(token.text)
            self._note_subscript(token.text)
            if command:
                command.input = token

    def _heredoc_body(self) -> None:
        while self._take(_IN_HEREDOC) or self._at < len(self._text):
            self._state.spend()
            if not self._expansion(quoted=True):
                self._at += 1

    def _word(self) -> Token | None:
        start, text = self._at, self._text
        pieces: list[Token] = []
        while True:
            self._state.spend()
            if bare := self._take(_BARE):
                pieces.append(Token(bare, bare))
            first, second = text[self._at : self._at + 1], text[self._at + 1 : self._at + 2]
            if first in " \t\n;&|)":
                break
            if first == "\\":
                self._at = min(self._at + 2, len(text))
                pieces.append(literal((second or first).strip("\n")))
            elif first == "'":
                pieces.append(literal(self._require(self._take("'[^']*'"))[1:-1]))
            elif first + second == "$'":
                pieces.append(literal(self._ansi_c_string()))
            elif first == '"' or first + second == '$"':
                self._at += 1 + (first == "$")
                pieces += self._double_quoted()
            elif expansion := self._expansion(quoted=False):
                pieces.append(unknown(expansion, ONE_VALUE if first in "<>" else ANY_VALUES))
            elif first == "$":
                self._at += 1
                pieces.append(literal("$"))
            elif first == "(" and ASSIGNMENT.fullmatch("".join(piece.mask for piece in pieces)):
                opened = self._at
                self._state.nested(self._array)
                pieces.append(unknown(text[opened : self._at]))
            else:
                break
        if self._at == start:
            return None
        token = Token(
            "".join(p.text for p in pieces), "".join(p.mask for p in pieces), text[start : self._at]
        )
        if ITEM in token.text:
            marks = (ONE_VALUE if c == ITEM else mark for c, mark in zip(token.text, token.mask, strict=True))
            token = token._replace(mask="".join(marks))
        if "[" in token.text:
            self._note_subscript(
                "".join("x" if p.mask[:1] in (ONE_VALUE, ANY_VALUES) else p.text for p in pieces)
            )
        return token

    def _ansi_c_string(self) -> str:
        inside = self._require(self._take(r"(?s)\$'(?>(?:[^'\\]+|\\.)*)'"))[2:-1]
        self._state.spend(inside.count("\\") // 4)
        return decode_ansi_c(inside)

    def _array(self) -> None:
        self._at += 1
        while not self._take_after_newlines(r"\)"):
            if subscript := re.match(r"(?s)\[(.*)\]\+?=", self._require_word().text):
                self._state.arithmetic.append(subscript[1])

    def _double_quoted(self) -> list[Token]:
        pieces: list[Token] = []
        while not self._text.startswith('"', self._at):
            self._state.spend()
            if plain := self._take(_IN_QUOTES):
                pieces.append(literal(_without_backslashes(plain, r'$`"\\')))
            elif expansion := self._expansion(quoted=True, within='"'):
                pieces.append(unknown(expansion, ANY_VALUES if "@" in expansion else ONE_VALUE))
            else:
                pieces.append(literal(self._require(self._take(r"\$"))))
        self._at += 1
        return pieces

    def _expansion(self, *, quoted: bool, within: str = "") -> str:
        """Parse the variable or substitution that begins here and return its text, or "" if there is none."""
        start = self._at
        if not self._take(_PARAMETER):
            self._require(not self._text.startswith("$\\\n", start))
            opener = self._take(r"\$[({\[]|`" if quoted else r"\$[({\[]|`|[<>]\(")
            if opener:
                self._scoped("subshell", lambda: self._expansion_body(opener, within))
        return self._text[start : self._at]

    def _expansion_body(self, opener: str, within: str) -> None:
        start = self._at
        if opener == "`":
            inside = self._require(self._take(r"(?s)(?>(?:[^`\\]+|\\.)*)`"))[:-1]
            self._subparser(_without_backslashes(inside, rf"$`\\{within}")).commands()
        elif opener == "$[":
            self._state.arithmetic.append(self._up_to("]", "["))
        elif opener == "${":
            inside = self._up_to("}")
            if inside.endswith("@P") or not re.match(r"[\w@*#?$!-]", inside):
                self._state.doubt("an expansion runs text as a command")
            if evaluated := re.match(r"(?s)(?=!)(.*)|#?[\w@*]+((?:\[|:[^-=?+]).*)", inside):
                self._state.arithmetic.append(evaluated[1] or re.sub(r"^\[[@*]\]", "", evaluated[2]))
            if re.match(r"\w+:?=", inside):
                self._found.append(assigning := SimpleCommand())
                assigning.assignments.append(Token(*[inside.replace(":=", "=", 1)] * 2))
        elif not (opener == "$(" and self._take(r"\(") and self._arithmetic()):
            outer = self._heredocs, self._substituting
            self._at, self._heredocs, self._substituting = start, [], True
            self.commands(")")
            self._require(not self._heredocs)
            self._heredocs, self._substituting = outer

    def _arithmetic(self) -> bool:
        """Parse arithmetic after `((`. If those were two subshells' parentheses, go back and return False."""
        start, before = self._at, len(self._found)
        inside = self._up_to(")", "(")
        if self._take(r"\)"):
            self._state.arithmetic.append(inside)
            return True
        self._at = start
        del self._found[before:]
        return False

    def _up_to(self, closer: str, opener: str = "") -> str:
        start, depth = self._at, 1
        while depth:
            self._state.spend()
            self._take(_IN_BRACKETS)
            if self._take('"'):
                begun = self._at
                self._double_quoted()
                self._note_subscript(self._text[begun : self._at].replace("\\", ""))
            elif quoted := self._take("'[^']*'"):
                # Whether these quotes count depends on the operator, the quotes around it and the shell.
                self._require(closer not in quoted and '"' not in quoted)
                self._subparser(quoted)._heredoc_body()
            elif self._text.startswith("$'", self._at):
                self._subparser(self._ansi_c_string())._heredoc_body()
            elif not self._expansion(quoted=closer != "}"):
                character = self._require(self._take(r"(?s)\\.|[^']"))
                depth += (character == opener) - (character == closer)
                self._state.holds_subscript |= character in ("\\$", "\\`")
        return self._text[start : self._at - 1]

    def _note_subscript(self, text: str) -> None:
        if re.search(r"\[(?<=\w\[)[^\[\]]*?(\$\(|`)", text):
            self._state.holds_subscript = True

    def _subparser(self, text: str) -> "_Parser":
        return _Parser(text, self._state, self._found)

    def _take(self, pattern: str | re.Pattern[str]) -> str:
        compiled = re.compile(pattern) if isinstance(pattern, str) else pattern
        if not (found := compiled.match(self._text, self._at)):
            return ""
        self._at = found.end()
        return found[0]

    def _skip_blanks(self) -> bool:
        """Skip spaces and a comment, and return whether any text is left."""
        self._take(_BLANK)
        return self._at < len(self._text)

    def _take_after_newlines(self, pattern: str) -> str:
        """Consume the pattern if it comes next, on this line or a later one."""
        self._state.spend()
        while self._skip_blanks() and self._take("\n"):
            self._state.spend()
            self._read_heredocs()
        return self._take(pattern)

    def _require_word(self) -> Token:
        self._skip_blanks()
        if (token := self._word()) is None:
            raise UnreadableLine(DOES_NOT_PARSE)
        return token

    def _require(self, found: object) -> str:
        if not found:
            raise UnreadableLine(DOES_NOT_PARSE)
        return found if isinstance(found, str) else ""


def _without_backslashes(text: str, before: str) -> str:
    return "".join(filter(None, re.split(rf"\\(?:([{before}])|\n)", text))) if "\\" in text else text
