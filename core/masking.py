"""Masks credentials in whatever is only reported: webhooks, chat, the audit and logs.

A credential is recognised by its name, by its place in a URL or a command, or by its issuer's prefix. A
shell's variables and substitutions are never masked, since they hold no secret and may run something.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "[redacted]"

_ENDINGS = (
    *("token", "secret", "password", "passwd", "pwd", "passphrase", "credential", "credentials", "cookie"),
    *("jwt", "bearer", "otp", "authorization", "sessionid", "apikey", "accesskey", "privatekey", "secretkey"),
    *("accountkey", "secretkeybase"),
)
_IN_A_VARIABLE = re.compile(r"[A-Z0-9][_-](KEY|PASS|AUTH)\Z|[a-z0-9][_-](pass|auth)\Z|\A_auth\Z")
# In a URL's query these are credentials. Anywhere else they are as likely to be source code or a file's key.
_LIKELY_NAMES = frozenset({"auth", "authcode", "authorizationcode", "code", "key", "pass", "session", "sig"})
_LIKELY_ENDINGS = ("signature", "assertion", "verifier")
_DESCRIBING = ("type", "title", "format", "description", "name")

_BARE = r"""[^\s"'`$;&|<>()\\]"""
_QUOTED = r"""'[^'\n]{1,4096}'|\\?"(?:[^"\\\n`$]|\$(?![({\w])){1,4096}"""
_VALUE = rf"(?P<value>{_QUOTED}|{_BARE}(?:{_BARE}|\$(?![({{]))*)"
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
_SCHEME = r"(?>(?:(?i:bearer|basic|token) +)?)"
_ISSUED = (
    r"(?<![\w-])(?P<value>(?:pm[a-z]_|xox[a-z]-|xapp-|gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|whsec_"
    r"|npm_(?![a-z]+_)|pypi-Ag|hf_(?![a-z]+_)|AIza|ya29\.|dop_v1_|hvs\.|SG\.|AGE-SECRET-KEY-)[\w.-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_PASSWORD_FLAGS = {
    "-u|--user": ("curl",),
    "-p": ("sshpass", "login"),
    "-a": ("redis-cli",),
}


def names_a_credential(name: str, *, likely: bool = False) -> bool:
    """With `likely`, also a name such as `key` or `code`, which is a credential's only in some places."""
    bare = re.sub(r"[^a-z0-9]", "", name[-80:].lower())
    if likely and (bare in _LIKELY_NAMES or bare.endswith(_LIKELY_ENDINGS)):
        return True
    return name not in ("PWD", "OLDPWD") and (
        bare.endswith(_ENDINGS) or bool(_IN_A_VARIABLE.search(name[-80:]))
    )


def masked(value: T, *, eager: bool = False) -> T:
    """Text or JSON, with each credential that is recognised replaced. Anything else is unchanged.

    `eager` also masks what merely may be one, such as a URL's whole query. It is for a server's address or
    command, which only has to be recognisable.
    """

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
            return MASK
        return _in_text(item, eager) if isinstance(item, str) else item

    return within(value, False)


def _secret_words(words: list[Any], eager: bool) -> set[int]:
    """In a command's arguments: the places of those that follow a flag for a credential."""
    found: set[int] = set()
    for index, (flag, word) in enumerate(pairwise(words), 1):
        if isinstance(flag, str) and flag[:1] == "-" and isinstance(word, str) and word[:1] != "-":
            programs = next((each for flags, each in _PASSWORD_FLAGS.items() if flag in flags.split("|")), ())
            is_header = eager and flag in ("-H", "--header", "--headers")
            if is_header or _is_credential_flag(flag, eager) or any(name in words[:4] for name in programs):
                found.add(index)
    return found


def _is_credential_flag(flag: str, eager: bool) -> bool:
    return "=" not in flag and not flag.startswith("--no-") and names_a_credential(flag, likely=eager)


class _Pattern:
    """Masks its group `value`. `hints` spare the search: one of them is in any text that it matches."""

    def __init__(
        self, hints: str, pattern: str, takes: Callable[[re.Match[str], bool], object] | None = None
    ) -> None:
        self._hints, self._pattern, self._takes = hints.split(), pattern, takes

    def apply(self, text: str, lowered: str, eager: bool) -> str:
        if self._hints and not any(hint in lowered for hint in self._hints):
            return text
        pattern, pieces, done, at = re.compile(self._pattern), list[str](), 0, 0
        while found := pattern.search(text, at):
            start, end = found.span("value")
            if self._takes is not None and not self._takes(found, eager):
                at = start  # Another name's value may hold a credential of its own.
                continue
            opening = re.match(r"""\\?["']""", found["value"])
            start += opening.end() if opening else 0
            end -= found["value"].startswith("'")
            pieces += [text[done:start], MASK]
            done = at = end
        return "".join([*pieces, text[done:]])


def _is_named(found: re.Match[str], eager: bool) -> bool:
    in_a_query = found.string[found.start() - 1 : found.start()] in ("?", "&")
    return names_a_credential(found["name"], likely=eager or in_a_query)


def _after_program(programs: str, flag: str) -> _Pattern:
    return _Pattern(programs.replace("|", " "), rf"\b(?:{programs})\b[^\n;&|]{{0,500}}?\s{flag}{_VALUE}")


_PATTERNS = (
    _Pattern(
        "private", r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\+[nr])*(?P<value>(?:[\w+/=:,\s]|\\+[nr]|-(?!-)){40,})"
    ),
    _Pattern("@", r"://[^\s/?#:@]{0,256}:(?!\d+[/?#])(?P<value>[^\s\"'`$][^\s\"'`]{0,255})@(?=[\w\[])"),
    _Pattern(
        "@", r"://(?P<value>[^\s/?#:@$\"'`]{1,256})@", lambda found, eager: eager or len(found["value"]) >= 16
    ),
    _Pattern("hooks", r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<value>[\w/-]+)"),
    _Pattern("cookie", r"(?i)\bcookie: *(?P<value>[^\s\"'`$][^\n\"'`$]*)"),
    _Pattern("=", rf"{_NAME} ?=(?![=>]) ?{_SCHEME}{_VALUE}", _is_named),
    # A colon also ends a phrase, so the name must be quoted, or begin a line or a header.
    _Pattern(
        ":",
        rf"""(?m)(?:["']|-H ?|^[ \t]{{0,40}}){_NAME}\\?["']?:(?!//) *{_SCHEME}{_VALUE}""",
        _is_named,
    ),
    _Pattern(
        "-",
        rf"(?<!\S)(?P<name>--?[\w-]{{2,80}}) +(?!-){_VALUE}",
        lambda found, eager: _is_credential_flag(found["name"], eager),
    ),
    _Pattern(
        "bearer basic",
        rf"\b(?:Bearer|Authorization: Basic) +(?P<value>(?=[^\s]{{0,40}}[\d=._-]){_BARE}{{8,}})",
    ),
    _Pattern(
        "password identified",
        r"(?i)\b(?:(?:with|set|encrypted|login) password|identified by) (?P<value>'[^'\n]{1,256}')",
    ),
    *(_after_program("|".join(programs), f"(?:{flags})[ =]?") for flags, programs in _PASSWORD_FLAGS.items()),
    _after_program("mysql|mysqldump|mysqladmin|mariadb", "-p"),
    _Pattern("", _ISSUED),
)
_ADDRESS = re.compile(r"(://[^/?#\s]*)([^?#\s]*)(\S*)")


def _in_text(text: str, eager: bool) -> str:
    lowered = text.lower()
    for pattern in _PATTERNS:
        text = pattern.apply(text, lowered, eager)
    if eager:
        return _ADDRESS.sub(
            lambda url: url[1] + re.sub(r"[^/]{20,}", MASK, url[2]) + (url[3] and f"?{MASK}"), text
        )
    return text
