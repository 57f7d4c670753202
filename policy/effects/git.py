"""The git commands that throw away uncommitted work, branches or stashes."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...adapters.workspace import disk
from ...adapters.workspace.checkpoints.places import is_inside
from ...adapters.workspace.checkpoints.survey import root_of
from ..shell.line import Command, Token, literal
from .effect import Effect
from .targets import Targets, has, operands

_GLOBAL_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_EVERYTHING = (".", "./", "*", ":/", ":/.", ":")
_MAX_GITMODULES_BYTES = 200_000
_WITH_VALUE = "-b -B -c -C -s --source -e --exclude -o --push-option --repo -m"


def split(arguments: Sequence[Token]) -> tuple[list[Token], str, Sequence[Token]]:
    """The directories of `-C`, the subcommand, and that one's arguments."""
    directories: list[Token] = []
    at = 0
    while at < len(arguments) and (text := arguments[at].text).startswith("-"):
        directories += arguments[at + 1 : at + 2] if text in ("-C", "--work-tree") else ()
        at += 2 if text in _GLOBAL_WITH_VALUE else 1
    return directories, "".join(each.text for each in arguments[at : at + 1]), arguments[at + 1 :]


def directories_of(command: Command, targets: Targets) -> list[str | None]:
    found = targets.directories(command)
    for token in split(command.arguments)[0]:
        found = [path for each in found for path in targets.paths_from(token, each, follows_link=True)]
    return [None] if command.is_remote else [each for each in found if each is None or os.path.isdir(each)]


def effects_of(command: Command, targets: Targets) -> Iterator[Effect]:
    _, subcommand, arguments = split(command.arguments)
    options, names = operands(arguments, _WITH_VALUE)
    if has(options, "--dry-run", "--help") or (subcommand in ("clean", "push", "rm") and "-n" in options):
        return
    for directory in directories_of(command, targets):
        yield from _Subcommand(command, targets, directory, subcommand, options, names).effects(arguments)


def still_stashed(before: list[Effect], command: Command, targets: Targets) -> list[Effect]:
    """What a line has put into a stash and not taken back, once this command has run too.

    Each effect is what dropping that stash would amount to. The call's checkpoint is older than the stash.
    """
    _, subcommand, arguments = split(command.arguments)
    options, names = operands(arguments, "-m --message")
    verb = names[0].text if names and options.get("--") != literal("0") else "push"
    if subcommand != "stash" or verb not in ("push", "save"):
        return [] if subcommand == "stash" and verb in ("apply", "pop", "branch") else before
    paths = [each for each in names if each.text != "push"] if verb == "push" else []
    return before + [
        effect
        for directory in filter(None, directories_of(command, targets))
        for effect in _Subcommand(command, targets, directory, "stash", options, paths).stashed()
    ]


def drops_newest_stash(effects: Sequence[Effect]) -> bool:
    return any(each.kind == "stash" and not re.search("[1-9]", "".join(each.names)) for each in effects)


class _Subcommand:
    def __init__(
        self,
        command: Command,
        targets: Targets,
        directory: str | None,
        name: str,
        options: dict[str, Token | None],
        names: list[Token],
    ) -> None:
        self._targets, self._directory, self._name = targets, directory, name
        self._options, self._names = options, names
        self._effect = Effect(
            "discard", directory, command, "discard-work", ("git", name), ("its repository",)
        )

    def effects(self, arguments: Sequence[Token]) -> Iterator[Effect]:
        options, names, effect = self._options, self._names, self._effect
        texts, is_forced = [each.text for each in names], has(options, "-f", "--force")
        if has(options, "--recurse-submodules") and (
            has(options, "--hard") or (is_forced and self._name in ("checkout", "switch"))
        ):
            sweep = self._everything("--hard" if self._name == "reset" else "-f")
            yield from (sweep._replace(path=path) for path in self._submodules([]))
        match self._name:
            case "reset" if has(options, "--hard"):
                yield self._everything("--hard")
            case "read-tree" if has(options, "--reset") and "-u" in options:
                yield self._everything("--reset")
            case "checkout" | "switch" | "checkout-index" if is_forced or has(options, "--discard-changes"):
                paths = "--" in options and self._name == "checkout"
                yield from self._discarded(names) if paths else [self._everything("-f")]
            case "checkout" if not has(options, "-b", "-B", "-p"):
                yield from self._discarded(names)
            case "restore" if not has(options, "-S", "--staged") or has(options, "-W", "--worktree"):
                yield from self._discarded(names)
            case "rm" if is_forced and not has(options, "--cached"):
                yield from self._discarded(names)
            case "clean" if not has(options, "-i", "--interactive"):  # `clean.requireForce` may be off.
                kinds = ["ignored"] * has(options, "-x", "-X") + ["untracked"] * ("-X" not in options)
                effect = effect._replace(kind="clean", words=("git", "clean", "-f"))
                for each in self._at(effect, names or [literal(".")]):
                    yield each._replace(names=tuple(kinds)) if each.path else each
            case "stash" if texts[:1] in (["drop"], ["clear"]) and self._directory:
                is_all = texts[0] == "clear"
                dropped = () if is_all else (*texts[1:], "0")[:1]
                yield effect._replace(
                    kind="stash", words=("git", "stash", texts[0]), names=dropped, is_sweeping=is_all
                )
            case "branch" if self._directory and (
                "-D" in options or (is_forced and has(options, "-d", "--delete"))
            ):
                yield effect._replace(kind="branch", words=("git", "branch", "-D"), names=tuple(texts))
            case "worktree" if texts[:1] == ["remove"] and is_forced:
                yield from self._at(
                    effect._replace(kind="delete", words=("git", "worktree", "remove")), names[1:]
                )
            case "worktree" if texts[:1] == ["remove"]:  # Git refuses to lose changes, but not ignored files.
                effect = effect._replace(kind="clean", words=("git", "worktree", "remove"))
                found = self._at(effect, names[1:])
                yield from (each._replace(names=("ignored",)) for each in found if each.path)
            case "submodule" if texts:
                yield from self._in_submodules(texts[0], arguments, is_forced=is_forced)
            case "mv" if len(names) > 1 and is_forced:
                paths = filter(None, self._targets.paths_from(names[-1], self._directory))
                yield from (
                    effect._replace(kind="overwrite", path=each) for each in paths if os.path.isfile(each)
                )
            case "push" if self._directory:
                yield effect._replace(kind="push", names=tuple(each.text for each in arguments))
            case _:
                pass

    def stashed(self) -> Iterator[Effect]:
        kinds = ("untracked",) * has(self._options, "-u", "--include-untracked")
        kinds = ("untracked", "ignored") if has(self._options, "-a", "--all") else kinds
        effect = self._effect._replace(words=("git", "stash", "drop"))
        for each in self._at(effect, self._names or [literal(":/")]):
            if each.path:
                yield (each := each._replace(is_sweeping=False))
                yield from [each._replace(kind="clean", names=(*each.names, *kinds))] * bool(kinds)

    def _in_submodules(self, verb: str, arguments: Sequence[Token], *, is_forced: bool) -> Iterator[Effect]:
        discard = self._effect._replace(words=("git", "submodule", verb), names=())
        clean = discard._replace(kind="clean", names=("untracked", "ignored"))
        effects: list[Effect] = []
        if verb == "foreach":
            line = " ".join(each.text for each in arguments)
            if re.search(r"git (reset .*--hard|(checkout|restore) (-f|(\S+ )*\.(?![\w/])))", line):
                effects.append(discard._replace(is_sweeping=True))
            if cleans := re.search(r"git clean((?: -\w+)+)", line):
                kinds = clean.names if "x" in cleans[1].lower() else ("untracked",)
                effects += [clean._replace(names=kinds, is_sweeping=True)] * ("n" not in cleans[1])
        elif is_forced and verb in ("update", "deinit"):
            effects = [discard, clean] if verb == "deinit" else [discard]
        paths = self._submodules([] if verb == "foreach" else self._names[1:]) if effects else []
        yield from (each._replace(path=path) for path in paths for each in effects)

    def _submodules(self, names: list[Token]) -> list[str]:
        """Those that are checked out, with theirs in turn. With `names`, only those at or below them."""
        found = list(filter(None, [self._directory and root_of(self._directory)]))
        for root in found:
            with suppress(OSError, ValueError):
                read = disk.read(os.path.join(root, ".gitmodules"), _MAX_GITMODULES_BYTES)
                for name in re.findall(rb'(?m)^\s*path\s*=\s*"?([^"\r\n]+)', (read and read.content) or b""):
                    path = os.path.realpath(os.path.join(root, os.fsdecode(name.strip())))
                    is_new = path not in found and is_inside(path, root)
                    found += [path] if is_new and os.path.lexists(os.path.join(path, ".git")) else []
        named = [path for token in names for path in self._targets.paths_from(token, self._directory)]
        return [
            path for path in found[1:] if not named or any(not top or is_inside(path, top) for top in named)
        ]

    def _everything(self, option: str) -> Effect:
        """Its path is the directory, and `names` says that the whole repository is meant."""
        words = ("git", self._name, option)
        return self._effect._replace(
            words=words, is_sweeping=True, names=(":/",) if self._directory else ("its repository",)
        )

    def _discarded(self, names: list[Token]) -> Iterator[Effect]:
        """A word that is a branch and no path names nothing on the disk, so it has no effect."""
        for effect in self._at(self._effect, names):
            if effect.path or effect.is_sweeping:
                yield effect

    def _at(self, effect: Effect, names: list[Token]) -> Iterator[Effect]:
        for token in names:
            is_sweeping = token.text in _EVERYTHING or token.mask in _EVERYTHING
            words = effect.words if len(effect.words) > 2 else (*effect.words, token.text)
            if token.text.startswith(":") or is_sweeping:
                whole = (":/",) if token.text.startswith(":") and self._directory else effect.names
                yield effect._replace(words=words, names=whole, is_sweeping=is_sweeping)
                continue
            # Git matches a glob itself, also in subfolders and in quotes.
            fixed = os.path.dirname(token.text.partition("*")[0]) or "."
            token = literal(fixed) if "*" in token.text and "$" not in token.text else token
            for path in self._targets.paths_from(token, self._directory):
                yield effect._replace(path=path, words=words, names=(token.word.text,))
