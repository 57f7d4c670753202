"""Masks credentials in whatever is only reported: webhooks, chat, the audit and logs.

A credential is recognised by its name, by its place in a URL or a command, or by its issuer's prefix. A
shell's variables and substitutions are never masked, since they hold no secret and may run something.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")

MASK = "[redacted]"

_ENDINGS = (
    *("token", "secret", "password", "passwd", "pwd", "passphrase", "credential", "credentials", "cookie"),
    *("jwt", "bearer", "otp", "authorization", "sessionid", "apikey", "accesskey", "privatekey", "secretkey"),
    *("accountkey", "secretkeybase"),
)
_LAST_WORD = re.compile(r"[A-Z0-9]_(KEY|PASS|AUTH)\Z|(?i:\Ax-.*-key\Z|[a-z0-9][_-](pass|auth)\Z|\A_auth\Z)")
_ANY_WORD_OF_A_VARIABLE = re.compile(r"(\A|_)(PASSWORD|PASSWD|SECRET|TOKEN|API_?KEY)_")
_ONLY_ABOUT_ONE = re.compile(r"_(FILE|PATH|DIR|NAME|ID|ARN|URL|URI|TYPE|TTL|LENGTH|LIMIT|COUNT)\Z")
_MAY_BE_ONE = re.compile("key|token|secret|passw|credential|auth|header", re.IGNORECASE)
# In a URL's query these are credentials. Anywhere else they are as likely to be source code or a file's key.
_LIKELY_NAMES = frozenset({"auth", "authcode", "authorizationcode", "code", "key", "pass", "session", "sig"})
_LIKELY_ENDINGS = ("signature", "assertion", "verifier")
_DESCRIBING = ("type", "title", "format", "description", "name")

_SHORTEST_REPEATED = 6
_MOST_REPEATED = 20

_BARE = r"""(?:[^\s"'`$;&|<>()\\]|\\[^\s"'nr])"""
_VALUE = re.compile(
    r"""'(?P<single>[^'\n]+)'|\\?"(?P<double>(?:[^"\\\n`$]|\$(?![({\w]))+)"""
    rf"|(?P<bare>{_BARE}(?:{_BARE}|\$(?![({{]))*)"
)
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
_SCHEME = r"(?:(?i:bearer|basic|token|api-?key|bot|ssws|oauth|key) +)?"
_ISSUED = (
    r"(?:pm[a-z]_|xox[a-z]-|xapp-|gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|whsec_|pypi-Ag|AIza"
    r"|(?:npm|hf)_(?![a-z]+_)|ya29\.|dop_v1_|hvs\.|SG\.|AGE-SECRET-KEY-)[\w.-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
)
_PASSWORD_FLAGS = {"curl": "-[a-zA-Z]{0,6}u|--user", "sshpass": "-p", "login": "-p", "redis-cli": "-a"}
_WITHIN_A_COMMAND = r"""(?>[^\n;&|"'\\]|\\[\s\S]|"[^"\n]{0,300}"|'[^'\n]{0,300}'){0,300}?"""
_ADDRESS = re.compile(r"(://[^/?#\s]*)([^?#\s]*)(\S*)")


def names_a_credential(name: str, *, likely: bool = False) -> bool:
    """With `likely`, also a name such as `key` or `code`, which is a credential's only in some places."""
    name = name[-80:]
    bare = re.sub(r"[^a-z0-9]", "", name.lower())
    if likely and (bare in _LIKELY_NAMES or bare.endswith(_LIKELY_ENDINGS)):
        return True
    if _ANY_WORD_OF_A_VARIABLE.search(name) and not _ONLY_ABOUT_ONE.search(name):
        return True
    return name not in ("PWD", "OLDPWD") and (bare.endswith(_ENDINGS) or bool(_LAST_WORD.search(name)))


def masked(value: T, *, eager: bool = False) -> T:
    """Text or JSON, with each credential that is recognised replaced. Anything else is unchanged.

    `eager` also masks what merely may be one, such as a URL's whole query. It is for a server's address or
    command, which only has to be recognisable.
    """
    found: dict[str, None] = {}

    def within(item: Any, is_secret: bool) -> Any:
        if isinstance(item, dict):
            members = cast("dict[str, Any]", item)
            label = members.get("name", members.get("key"))
            is_pair = isinstance(label, str) and names_a_credential(label)
            return {
                name: within(
                    member,
                    (is_secret and name not in _DESCRIBING)
                    or (is_pair and name == "value")
                    or names_a_credential(name),
                )
                for name, member in members.items()
            }
        if isinstance(item, list):
            items = cast("list[Any]", item)
            secrets = _secret_words(items, eager)
            return [within(each, is_secret or index in secrets) for index, each in enumerate(items)]
        if is_secret and isinstance(item, str | int) and not isinstance(item, bool) and item != "":
            found[str(item)] = None
            return MASK
        return _in_text(item, eager) if isinstance(item, str) else item

    result = within(value, False)
    # A question's text may quote an argument that only its name gives away.
    repeated = [each for each in found if len(each) >= _SHORTEST_REPEATED][:_MOST_REPEATED]
    return _without(result, repeated) if repeated else result


def _without(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(each, secrets) for name, each in cast("dict[str, Any]", value).items()}
    if isinstance(value, list):
        return [_without(each, secrets) for each in cast("list[Any]", value)]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, MASK)
    return value


def _secret_words(words: list[Any], eager: bool) -> set[int]:
    """In a command's arguments: the places of those that follow a flag for a credential."""
    flags = [flag for program, flag in _PASSWORD_FLAGS.items() if program in words[:4]]
    return {
        index
        for index, (flag, word) in enumerate(pairwise(words), 1)
        if isinstance(flag, str) and flag[:1] == "-" and isinstance(word, str) and word[:1] != "-"
        if _is_credential_flag(flag)
        or any(re.fullmatch(each, flag) for each in flags)
        or (eager and "=" not in flag and (flag == "-H" or _MAY_BE_ONE.search(flag)))
    }


def _is_credential_flag(flag: str) -> bool:
    return "=" not in flag and not flag.startswith("--no-") and names_a_credential(flag)


class _Pattern(NamedTuple):
    """Finds a credential by what stands before it. Reading the value only then keeps the time linear."""

    hints: str
    """Words, of which one is in any text that it matches. They spare most searches."""
    before: str
    value: str | re.Pattern[str] = _VALUE
    """Its last group that matched is masked, or else all of it."""
    takes: Callable[[re.Match[str]], object] | None = None

    def apply(self, text: str, lowered: str) -> str:
        if self.hints and not any(hint in lowered for hint in self.hints.split()):
            return text
        before, pieces, done, at = re.compile(self.before), list[str](), 0, 0
        while lead := before.search(text, at):
            at = max(lead.end(), lead.start() + 1)
            if (self.takes is None or self.takes(lead)) and (
                value := re.compile(self.value).match(text, lead.end())
            ):
                start, end = value.span(value.lastgroup or 0)
                pieces += [text[done:start], MASK]
                done = at = end
        return "".join([*pieces, text[done:]])


def _is_named(lead: re.Match[str]) -> bool:
    in_a_query = lead.string[lead.start() - 1 : lead.start()] in ("?", "&")
    return names_a_credential(lead["name"], likely=in_a_query)


def _follows_a_flag(lead: re.Match[str]) -> bool:
    return _is_credential_flag(lead["name"])


def _may_be_named(lead: re.Match[str]) -> bool:
    return bool(_MAY_BE_ONE.search(lead["name"]))


_IN_A_URL = r"(?:(?!://)[^\s\"'`])"
_PATTERNS = (
    _Pattern(
        "private", r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\+[nr])*", r"(?:[\w+/=:,\s]|\\+[nr]|-(?!-)){40,}"
    ),
    _Pattern("@", r"://[^\s/?#:@]{0,256}:(?!\d+[/?#]|\$)", rf"{_IN_A_URL}+(?=@[\w\[$])"),
    _Pattern("@", "://", r"[^\s/?#:@$\"'`]{16,}(?=@)"),
    _Pattern("hooks", r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/", r"[\w/-]+"),
    _Pattern("cookie", r"(?i)\bcookie: *", r"[^\s\"'`$][^\n\"'`$]*"),
    _Pattern("=", rf"{_NAME} ?=(?![=>]) ?{_SCHEME}", takes=_is_named),
    # A colon also ends a phrase, so the name must be quoted, or begin a line or a header.
    _Pattern(
        ":", rf"""(?m)(?:["'=]|-H ?|^[ \t]{{0,40}}){_NAME}\\?["']?:(?!//) *{_SCHEME}""", takes=_is_named
    ),
    _Pattern("-", r"(?<!\S)(?P<name>--?[\w-]{2,80}) +(?!-)", takes=_follows_a_flag),
    _Pattern("bearer basic", r"\b(?:Bearer|Authorization: Basic) +", rf"(?=\S{{0,40}}[\d=._-]){_BARE}{{8,}}"),
    _Pattern("password identified", r"(?i)\b(?:(?:with|set|encrypted|login) password|identified by) (?=')"),
    *(
        _Pattern(program, rf"\b{program}\b{_WITHIN_A_COMMAND}(?<=\s)(?:{flag})(?!-)[ =]?")
        for program, flag in _PASSWORD_FLAGS.items()
    ),
    _Pattern("mysql mariadb", rf"\b(?:mysql\w*|mariadb)\b{_WITHIN_A_COMMAND}(?<=\s)-p"),
    _Pattern("", rf"(?<![\w.-])(?={_ISSUED})", _ISSUED),
)
_USER = _Pattern("@", "://", r"\S+(?=@)")
_REST_OF_A_WORD = _Pattern("= :", rf"(?<!/){_NAME}[\"']?\s*[=:](?!//)", r"(?s).+", _may_be_named)


def _in_text(text: str, eager: bool) -> str:
    lowered = text.lower()
    if eager:
        text = _ADDRESS.sub(_without_path_or_query, _USER.apply(text, lowered))
        text = _REST_OF_A_WORD.apply(text, lowered)
    for pattern in _PATTERNS:
        text = pattern.apply(text, lowered)
    return text


def _without_path_or_query(url: re.Match[str]) -> str:
    return url[1] + re.sub(r"[^/]{20,}", MASK, url[2]) + (url[3] and f"?{MASK}")
