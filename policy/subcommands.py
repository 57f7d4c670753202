"""Matches the commands of the built-in rules, which know where a program expects its subcommand.

A user's `ask` rule matches its words anywhere. That is too loose for rules about hundreds of programs, since
`git prune` would match `git remote prune origin`. So the words of a built-in command are read like this:

- Plain words are subcommands. They must be the first operands, in this order and in any letter case.
- `*` is one operand, and `...` is any number of them.
- `**` is any number of command groups, as in `gcloud ** delete`. It does not reach past a verb like `list`.
- Any other word, such as an option or a path, may be anywhere. `-X=DELETE` also matches `-X DELETE`.
- `<piped>` is the names that `xargs` fills in.

We do not know which options take a value, so a word after an option is tried both as its value and as an
operand. A command that asks for help or for a dry run matches nothing.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from .shell.line import Command, Word, program_name
from .words import WordSet, argument_words, matches_glob

WILDCARDS = ("*", "**", "...")
_PIPED = "<piped>"

_CHANGES_NOTHING = {
    *("--help", "-help", "--dry-run", "-dry-run", "--dryrun", "--dry_run", "--dry-run=client"),
    *("--dry-run=server", "--dry-run=true", "--what-if", "-whatif", "--preview-only", "--pretend"),
    *("--simulate", "--generate-cli-skeleton"),
}
_CANCELS_A_DRY_RUN = {"--no-dry-run", "--dry-run=false", "--dry-run=none"}
_TAKES_TEXT = {
    *("-m", "--message", "--title", "--body", "--description", "--notes", "--comment", "--grep"),
    *("--search", "--query", "--filter", "--name", "--label"),
}
_TAKES_NO_VALUE = ("--no-", "--yes", "--force", "--quiet", "--rm")
_OTHER_VERBS = {
    *("help", "list", "ls", "get", "describe", "show", "view", "info", "search", "read", "create", "add"),
    *("install", "i", "test", "exec", "ssh", "set", "put", "why"),
}
_INTERPRETERS = ("python", "php", "node", "ruby", "sail", "symfony", "ddev", "lando")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")


class Invocation:
    """One program with its arguments."""

    def __init__(self, words: Sequence[Word], possible_words: Sequence[str] = ()) -> None:
        self.program = program_name(words[0].text)
        self.arguments = words[1:]
        self._possible_words = possible_words

    def matches(self, globs: Sequence[str], *, certainly: bool = False) -> bool:
        """Whether the arguments fit a built-in command. `certainly` is for the commands of an `unless`."""
        words = self._certain_words if certainly else self._words
        return self._begins_with([glob for glob in globs[1:] if _is_subcommand(glob)]) and all(
            words.has("{}" if glob == _PIPED else glob) for glob in globs[1:] if not _is_subcommand(glob)
        )

    @cached_property
    def changes_nothing(self) -> bool:
        texts = [word.text.lower() for word in self._without_text]
        # Elsewhere `-h` is followed by a host, but to `shutdown` it means "halt".
        if texts[-1:] == ["-h"] and self.program not in ("shutdown", "halt", "poweroff", "reboot"):
            return True
        if texts == ["--version"] or (self.program == "aws" and texts[-1:] == ["help"]):
            return True
        return not _CHANGES_NOTHING.isdisjoint(texts) and _CANCELS_A_DRY_RUN.isdisjoint(texts)

    def _begins_with(self, globs: Sequence[str]) -> bool:
        """Follow every reading at once. `reached` holds how many of the globs each has matched so far."""
        reached: set[int] = {0}
        for texts, may_skip in self._operands:
            if not reached or len(globs) in reached:
                break
            reached |= {at + 1 for at in reached if globs[at] in ("**", "...")}
            following: set[int] = set(reached) if may_skip else set()
            for at in reached - {len(globs)}:
                if globs[at] == "..." or (globs[at] == "**" and texts[0] not in _OTHER_VERBS):
                    following.add(at)
                elif globs[at] != "**" and any(matches_glob(text, globs[at]) for text in texts):
                    following.add(at + 1)
            reached = following
        return len(globs) in reached

    @cached_property
    def _operands(self) -> list[tuple[list[str], bool]]:
        """For each word that is no option: the values it may have, and whether it may be no operand."""
        found: list[tuple[list[str], bool]] = []
        may_be_value = False
        for text, known in self._without_text:
            if text.startswith("-"):
                may_be_value = "=" not in text and not text.startswith(_TAKES_NO_VALUE)
                continue
            values = [each.lower() for each in (text, *(() if known else self._possible_words))]
            may_skip = may_be_value or not known or "=" in text or text.startswith(("+", "@"))
            found += [(values, may_skip)] * (1 if known else 3)  # A variable may hold several words.
            may_be_value = False
        return found

    @cached_property
    def _without_text(self) -> list[Word]:
        """The arguments without messages, titles and search patterns."""
        before = ["", *(word.text for word in self.arguments)]
        return [
            word
            for option, word in zip(before, self.arguments, strict=False)
            if option not in _TAKES_TEXT and word.text not in _TAKES_TEXT
        ]

    @cached_property
    def _words(self) -> WordSet:
        return argument_words([*self._without_text, *map(Word, self._possible_words)])

    @cached_property
    def _certain_words(self) -> WordSet:
        return WordSet(argument_words(self._without_text).all, r"-[A-Za-z]{1,3}", abbreviated=False)


def invocations(command: Command) -> Iterator[Invocation]:
    """The command itself, and the tool that it starts in `php artisan …` or `yarn prisma …`."""
    if not (words := command.words):
        return
    yield (outer := Invocation(words, command.possible_words))
    is_package_manager = outer.program in _PACKAGE_MANAGERS
    if not is_package_manager and outer.program.rstrip("0123456789.") not in _INTERPRETERS:
        return
    for at, word in enumerate(words[1:8], 1):
        before = words[at - 1].text
        if word.text in ("-c", "-m", "-e", "-r") and not is_package_manager:
            return
        if word.text.startswith("-") or word.text in ("run", "workspace", "php"):
            continue
        if outer.program != "npm" or before == "run":
            yield Invocation(words[at:], command.possible_words)
        if not before.startswith("-") and before != "workspace":
            return


def _is_subcommand(glob: str) -> bool:
    return glob in WILDCARDS or bool(re.fullmatch(r"[a-z0-9*][^/=]*", glob))
