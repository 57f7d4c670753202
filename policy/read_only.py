"""Recognises the calls that are known to change nothing, and so need no checkpoint."""

import re

from .parts import SHELL_TOOLS, CallPart, ParsedCall
from .shell.line import program_name

_PROGRAMS = frozenset(
    """cat head tail less more wc ls stat file du df diff cmp comm jq grep egrep fgrep rg ag test [ echo
    printf cd pushd popd pwd realpath readlink basename dirname which type whoami id uname date printenv ps nl
    tr cut column paste rev tac od strings md5sum sha1sum sha256sum shasum true false sleep seq : export set
    exit read""".split()  # noqa: SIM905
)
_WRAPPERS = ("bash", "sh", "zsh", "env", "time", "timeout", "xargs", "command", "nice")
"""What they start is a part of its own."""
_WRITING_ARGUMENTS = {
    "find": r"-(delete|fprint|fls)",
    "sed": r"-[a-zA-Z]*[iIf]|--[if]|.*[\d/$;{]\s*[wWe]\b",
    "sort": r"-[a-zA-Z]*o|--o",
    "tree": r"-o",
    "uniq": r"[^-]",
}
_GIT = (
    r"(?:-C \S+ |--no-pager )*(?:status|diff|log|show|blame|grep|ls-files|ls-tree|rev-parse|rev-list|describe"
    r"|shortlog|cat-file|check-ignore|merge-base|stash (?:list|show)|worktree list"
    r"|branch(?: -[avr]+| --list| --show-current)*\Z|remote(?: -v)?\Z)(?!\S)"
)


def is_read_only(call: ParsedCall) -> bool:
    """Only a shell line and an edit can have a checkpoint, so any other call counts as read-only here."""
    if call.tool not in SHELL_TOOLS:
        return call.tool != "edit"
    return not call.doubts and all(map(_only_reads, call.parts))


def _only_reads(part: CallPart) -> bool:
    if part.file or not part.words:
        return not part.file
    name, arguments = program_name(part.words[0].text), [word.text for word in part.words[1:]]
    if "/" in part.words[0].text and not part.words[0].text.startswith(("/bin/", "/usr/")):
        return False
    if name == "git":
        return bool(re.match(_GIT, " ".join(arguments))) and not any(
            a.startswith("--output") for a in arguments
        )
    if name in _WRITING_ARGUMENTS:
        return not any(re.match(_WRITING_ARGUMENTS[name], each) for each in arguments)
    return name in _PROGRAMS or name in _WRAPPERS
