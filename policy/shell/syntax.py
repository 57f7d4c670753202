"""Bash's syntax, as far as it takes to find every simple command and redirect.

`tree-sitter-bash` will not do: it reports no error while it misses commands (after an indented end of a
here-document, in `${x#$(…)}`, on a line that begins with a backslash), and a long pipeline takes it minutes.
"""

import re
from collections.abc import Callable

from .line import ANY_VALUES, ONE_VALUE, Token, alternatives, literal, unescaped, unknown

# A step is a word, a piece of one, or 64 characters that are read again.
_MOST_STEPS = 5000
_DEEPEST = 40
NO_PARSE = "it does not parse as bash"
TOO_MUCH = "it is too long to read"

KEYWORDS = "if then elif else fi while until do done for select case esac function coproc ! { } [[".split()  # noqa: SIM905
_ENDS = r"(?=[ \t\n;&|()<>]|\Z)"
_BLANK = re.compile(r"(?>(?:[ \t]+|\\\n)*)(?:#[^\n]*)?")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|&(?!>)|[;|)\n]")
_KEYWORD = re.compile(rf"(?:{'|'.join(map(re.escape, KEYWORDS))}|time(?: +-p)?(?= +[^- ])){_ENDS}|\(\(?")
_REDIRECT = re.compile(r"([0-9]*+|\{\w+\})([<>]&[ \t]*-|<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())|&>>?")
_BARE = re.compile(r"[^ \t\n;&|()<>\\'\"$`]+")
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-]|\{\w+\})", re.ASCII)
_IN_QUOTES = re.compile(r'(?s)(?>(?:[^"\\$`]+|\\.)+)')
_IN_DOCUMENT = re.compile(r"(?s)(?>(?:[^\\$`]+|\\.|\$\$|\$\{\w+\}|\$(?![({\[]))*)")
_IN_BRACKETS = re.compile(r"[^\\$`'\"()\[\]}<>]*")
ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)(\[.*\])?\+?=", re.ASCII)
_CLOSED_BY = {"if": "fi", "while": "done", "until": "done", "{": "}", "(": ")"}
_WITHIN = {"fi": ("then", "elif", "else"), "done": ("do",)}


class UnreadableLine(Exception):
    """Ends the reading, with a doubt. What was found until then stands."""


class Simple:
    def __init__(self) -> None:
        self.assignments: list[Token] = []
        self.words: list[Token] = []
        self.writes: list[Token] = []
        self.input: Token | None = None
        """A here-document or here-string that is its standard input."""


class Findings:
    """Shared by a line and all the text that it hands to other shells."""

    def __init__(self) -> None:
        self.doubts: dict[str, None] = {}
        self.arithmetic: list[str] = []
        """Text that bash evaluates, where a subscript such as `a[$(…)]` in any value would run."""
        self.holds_subscript = False
        self.depth = 0
        self._steps = 0

    def doubt(self, why: str) -> None:
        self.doubts[why] = None

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS or self.depth > _DEEPEST:
            raise UnreadableLine(TOO_MUCH)

    def deeper(self, read: Callable[[], object]) -> None:
        self.depth += 1
        try:
            self.spend()
            read()
        finally:
            self.depth -= 1


def parse(text: str, findings: Findings) -> list[Simple]:
    found: list[Simple] = []
    try:
        _Parser(text, findings, found).commands()
    except UnreadableLine as why:
        findings.doubt(str(why))
    return found


class _Parser:
    def __init__(self, text: str, findings: Findings, found: list[Simple]) -> None:
        findings.spend(len(text) // 64)
        self._text, self._at, self._findings, self._found = text, 0, findings, found
        self._documents: list[tuple[Simple | None, Token, bool]] = []
        self._substituting = False

    def commands(self, *closers: str) -> str:
        """Up to one of `closers`, which it returns, or with none to the end."""
        ended = unfinished = False
        while self._more():
            self._findings.spend()
            if operator := self._take(_OPERATOR):
                if operator in closers and not unfinished:
                    return operator
                if operator == "\n":
                    self._read_documents()
                elif not ended or operator in (")", ";;", ";&", ";;&"):
                    raise UnreadableLine(NO_PARSE)
                else:
                    unfinished = operator not in (";", "&")
                ended = False
                continue
            keyword = self._take(_KEYWORD)
            if keyword in closers and not unfinished:
                return keyword
            if keyword in _WITHIN.get(closers[0] if closers else "", ()):
                ended = False
            elif ended:
                raise UnreadableLine(NO_PARSE)
            else:
                ended, unfinished = self._command(keyword), False
        if closers or unfinished or self._documents:
            raise UnreadableLine(NO_PARSE)
        return ""

    def _command(self, keyword: str) -> bool:
        """False if that was only what leads up to one."""
        if not keyword:
            return self._simple()
        if keyword == "function":
            self._needed_word()
            self._take(r"[ \t]*\([ \t]*\)")
        elif keyword == "coproc":
            self._take(rf"[ \t]+\w+[ \t]+(?=\(|(?:\{{|if|while|until|for|case|\[\[){_ENDS})")
        elif keyword != "!" and not keyword.startswith("time"):
            first, around = len(self._found), Simple()
            self._findings.deeper(lambda: self._compound(keyword))
            self._found.append(around)
            inside = [each for each in self._found[first:] if each.words]
            while self._more() and self._redirect(around):
                pass
            for each in inside if around.writes else ():
                self._findings.spend(len(around.writes))
                each.writes += around.writes
            if inside:
                around.writes = []
            return True
        return False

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
            raise UnreadableLine(NO_PARSE)

    def _loop(self) -> None:
        if self._take(r"[ \t]*\(\("):
            self._need(self._arithmetic())
        else:
            name, loop = self._needed_word().text + "=", Simple()
            self._need(ASSIGNMENT.fullmatch(name))
            self._found.append(loop)
            if self._next(f"in{_ENDS}"):
                while self._more() and (value := self._word()):
                    loop.assignments.append(Token(name + value.text, name + value.mask))
        self._next(";")
        self.commands("done" if self._need(self._next(rf"(?:do|\{{){_ENDS}")) == "do" else "}")

    def _case(self) -> None:
        self._needed_word()
        self._need(self._next(f"in{_ENDS}"))
        while not self._next(f"esac{_ENDS}"):
            self._take(r"\(")
            self._needed_word()
            while self._need(self._next("[|)]")) == "|":
                self._needed_word()
            if self.commands(";;", ";&", ";;&", "esac") == "esac":
                return

    def _condition(self) -> None:
        words = [""]
        while not self._next(rf"\]\]{_ENDS}"):
            if word := self._word():
                words.append(word.text)
            else:
                # In a regular expression `#` begins no comment.
                self._need(self._take(r"[()<>|&](?![ \t]*#)"))
        for index, text in enumerate(words):
            if text in ("-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"):
                self._findings.arithmetic += words[index - 1 : index + 2 : 2]

    def _simple(self) -> bool:
        self._found.append(command := Simple())
        start = self._at
        while self._more():
            if self._redirect(command):
                continue
            if not (token := self._word()):
                break
            if not command.words and ASSIGNMENT.match(token.mask):
                command.assignments.append(token)
            else:
                command.words += self._expanded(token, is_program=not command.words)
        self._need(self._at > start)
        if len(command.words) == 1 and self._take(r"\([ \t]*\)"):
            command.words = []
            return False
        return True

    def _expanded(self, token: Token, *, is_program: bool = False) -> list[Token]:
        done: list[Token] = []
        ahead = [token]
        while ahead:
            if (several := alternatives(each := ahead.pop())) is None:
                done.append(each)
                continue
            if is_program:
                self._findings.doubt("braces name a program")
            self._findings.spend(len(several) * (1 + len(each.text) // 64))
            ahead += reversed(several)
        return done

    def _redirect(self, command: Simple) -> bool:
        if not (found := _REDIRECT.match(self._text, self._at)):
            return False
        self._at, operator = found.end(), found[2] or found[0]
        self._findings.spend()
        if is_input := operator[0] == "<" and not found[1].strip("0"):
            command.input = None
            self._findings.spend(len(self._documents))
            self._documents = [
                (None if to is command else to, end, tabs) for to, end, tabs in self._documents
            ]
        if "&" in operator and operator.endswith("-"):
            return True
        target = self._needed_word()
        if operator in ("<<", "<<-"):
            self._findings.spend(20)
            self._documents.append((command if is_input else None, target, operator == "<<-"))
        elif operator == "<<<":
            if is_input:
                command.input = target if {ONE_VALUE, ANY_VALUES} & set(target.mask) else literal(target.text)
        elif ">" in operator and not (operator == ">&" and re.fullmatch("[0-9]+-?|-", target.text)):
            no_file = r"/dev/(null|stdout|stderr|tty|fd/[0-9]+)"
            if not (re.fullmatch(no_file, target.text) or target.written.startswith(">(")):
                command.writes += self._expanded(target)
            if operator == ">&" and re.search("[$`]", target.text) and target.known:
                self._findings.doubt("bash expands the name after `>&` twice")
        return True

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for command, delimiter, strips_tabs in documents:
            self._need(re.fullmatch(r"[^\n$`]{0,100}", delimiter.text))
            tabs, closing = r"\t*" * strips_tabs, r"|.*\)" * self._substituting
            last_line = re.compile(rf"(?m)^{tabs}{re.escape(delimiter.text)}(?=${closing})")
            if not (end := last_line.search(self._text, self._at)):
                raise UnreadableLine("a here-document does not end")
            body, self._at = self._text[self._at : end.start()], end.end()
            self._need(self._take("\n") or self._text[self._at : self._at + 1] in ("", ")"))
            expands = not re.search(r"['\"]|\\(?!\n)", delimiter.written)
            if expands and "\\\n" in body:
                body = "".join(filter(None, re.split(r"(\\\\)|\\\n", body)))
                self._need(body.endswith("\n") and not last_line.search(body, 0, len(body) - 1))
            if strips_tabs:
                body = re.sub(r"(?m)^\t+", "", body)
            token = literal(body)
            if expands:
                self._inner(body)._document()
                token = literal(_without_backslashes(body, r"$`\\"))
                if re.search(r"`|\$[\w({\[@*#?$!-]", re.sub(r"(?s)\\.", "", body)):
                    token = unknown(token.text)
            self._note_subscript(token.text)
            if command:
                command.input = token

    def _document(self) -> None:
        while self._take(_IN_DOCUMENT) or self._at < len(self._text):
            self._findings.spend()
            if not self._expansion(quoted=True):
                self._at += 1

    def _word(self) -> Token | None:
        start, text = self._at, self._text
        pieces: list[Token] = []
        while True:
            self._findings.spend()
            if bare := self._take(_BARE):
                pieces.append(Token(bare, bare))
            first, second = text[self._at : self._at + 1], text[self._at + 1 : self._at + 2]
            if first in " \t\n;&|)":
                break
            if first == "\\":
                self._at = min(self._at + 2, len(text))
                pieces.append(literal((second or first).strip("\n")))
            elif first == "'":
                pieces.append(literal(self._need(self._take("'[^']*'"))[1:-1]))
            elif first + second == "$'":
                pieces.append(literal(self._escaped()))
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
                self._findings.deeper(self._array)
                pieces.append(unknown(text[opened : self._at]))
            else:
                break
        if self._at == start:
            return None
        token = Token(
            "".join(p.text for p in pieces), "".join(p.mask for p in pieces), text[start : self._at]
        )
        if "[" in token.text:
            self._note_subscript(
                "".join("x" if p.mask[:1] in (ONE_VALUE, ANY_VALUES) else p.text for p in pieces)
            )
        return token

    def _escaped(self) -> str:
        inside = self._need(self._take(r"(?s)\$'(?>(?:[^'\\]+|\\.)*)'"))[2:-1]
        self._findings.spend(inside.count("\\") // 4)
        return unescaped(inside)

    def _array(self) -> None:
        self._at += 1
        while not self._next(r"\)"):
            if subscript := re.match(r"(?s)\[(.*)\]\+?=", self._needed_word().text):
                self._findings.arithmetic.append(subscript[1])

    def _double_quoted(self) -> list[Token]:
        pieces: list[Token] = []
        while not self._text.startswith('"', self._at):
            self._findings.spend()
            if plain := self._take(_IN_QUOTES):
                pieces.append(literal(_without_backslashes(plain, r'$`"\\')))
            elif expansion := self._expansion(quoted=True, within='"'):
                pieces.append(unknown(expansion, ANY_VALUES if "@" in expansion else ONE_VALUE))
            else:
                pieces.append(literal(self._need(self._take(r"\$"))))
        self._at += 1
        return pieces

    def _expansion(self, *, quoted: bool, within: str = "") -> str:
        """The variable or substitution that begins here, as it is written, if one does."""
        start = self._at
        if not self._take(_PARAMETER):
            self._need(not self._text.startswith("$\\\n", start))
            opener = self._take(r"\$[({\[]|`" if quoted else r"\$[({\[]|`|[<>]\(")
            if opener:
                self._findings.deeper(lambda: self._opened(opener, within))
        return self._text[start : self._at]

    def _opened(self, opener: str, within: str) -> None:
        start = self._at
        if opener == "`":
            inside = self._need(self._take(r"(?s)(?>(?:[^`\\]+|\\.)*)`"))[:-1]
            self._inner(_without_backslashes(inside, rf"$`\\{within}")).commands()
        elif opener == "$[":
            self._findings.arithmetic.append(self._up_to("]", "["))
        elif opener == "${":
            inside = self._up_to("}")
            if inside.endswith("@P") or not re.match(r"[\w@*#?$!-]", inside):
                self._findings.doubt("an expansion runs text as a command")
            if evaluated := re.match(r"(?s)(?=!)(.*)|#?[\w@*]+((?:\[|:[^-=?+]).*)", inside):
                self._findings.arithmetic.append(evaluated[1] or re.sub(r"^\[[@*]\]", "", evaluated[2]))
            if re.match(r"\w+:?=.*(\$\(|`)", inside):
                self._found.append(assigning := Simple())
                assigning.assignments.append(Token(*[inside.replace(":=", "=", 1)] * 2))
        elif not (opener == "$(" and self._take(r"\(") and self._arithmetic()):
            outer = self._documents, self._substituting
            self._at, self._documents, self._substituting = start, [], True
            self.commands(")")
            self._need(not self._documents)
            self._documents, self._substituting = outer

    def _arithmetic(self) -> bool:
        """After `((`. False, with nothing read, if those are two parentheses."""
        start, before = self._at, len(self._found)
        inside = self._up_to(")", "(")
        if self._take(r"\)"):
            self._findings.arithmetic.append(inside)
            return True
        self._at = start
        del self._found[before:]
        return False

    def _up_to(self, closer: str, opener: str = "") -> str:
        start, depth = self._at, 1
        while depth:
            self._findings.spend()
            self._take(_IN_BRACKETS)
            if self._take('"'):
                begun = self._at
                self._double_quoted()
                self._note_subscript(self._text[begun : self._at].replace("\\", ""))
            elif quoted := self._take("'[^']*'"):
                # Whether these quotes count depends on the operator, the quotes around it and the shell.
                self._need(closer not in quoted and '"' not in quoted)
                self._inner(quoted)._document()
            elif self._text.startswith("$'", self._at):
                self._inner(self._escaped())._document()
            elif not self._expansion(quoted=closer != "}"):
                character = self._need(self._take(r"(?s)\\.|[^']"))
                depth += (character == opener) - (character == closer)
                self._findings.holds_subscript |= character in ("\\$", "\\`")
        return self._text[start : self._at - 1]

    def _note_subscript(self, text: str) -> None:
        if re.search(r"\[(?<=\w\[)[^\[\]]*?(\$\(|`)", text):
            self._findings.holds_subscript = True

    def _inner(self, text: str) -> "_Parser":
        return _Parser(text, self._findings, self._found)

    def _take(self, pattern: str | re.Pattern[str]) -> str:
        compiled = re.compile(pattern) if isinstance(pattern, str) else pattern
        if not (found := compiled.match(self._text, self._at)):
            return ""
        self._at = found.end()
        return found[0]

    def _more(self) -> bool:
        self._take(_BLANK)
        return self._at < len(self._text)

    def _next(self, pattern: str) -> str:
        """Takes it if it comes next, also on a later line."""
        self._findings.spend()
        while self._more() and self._take("\n"):
            self._findings.spend()
            self._read_documents()
        return self._take(pattern)

    def _needed_word(self) -> Token:
        self._more()
        if (token := self._word()) is None:
            raise UnreadableLine(NO_PARSE)
        return token

    def _need(self, found: object) -> str:
        if not found:
            raise UnreadableLine(NO_PARSE)
        return found if isinstance(found, str) else ""


def _without_backslashes(text: str, before: str) -> str:
    return "".join(filter(None, re.split(rf"\\(?:([{before}])|\n)", text))) if "\\" in text else text
