"""The programs that delete, overwrite or move files."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice

from ...adapters.workspace.checkpoints import places
from ...adapters.workspace.sensitive import is_secret
from ..shell.line import ITEM, Command, Token, literal, program_name
from .effect import Effect
from .targets import Targets, has, operands

_MAX_COPIED = 2000
_OUTPUT_OPTIONS = {
    "curl": "-o --output",
    "wget": "-O --output-document",
    "sort": "-o --output",
    "gpg": "-o --output",
    "age": "-o --output",
    "sops": "--output",
    "pg_dump": "-f --file",
    "pg_dumpall": "-f --file",
    "mysqldump": "-r --result-file",
}


def effects_of(command: Command, targets: Targets) -> Iterator[Effect]:
    name = program_name(command.words[0].text) if command.words else ""
    program = _Program(command, targets, name)
    for token in () if command.is_remote else command.overwrites:
        yield from program.written(token)
    if not command.is_remote:
        appended = {each for each in command.writes if each.known} - {
            each.word for each in command.overwrites
        }
        yield from (each for word in appended for each in program.changed(literal(word.text)))
    if (read := _PROGRAMS.get(name)) and not (command.is_remote and read is not _Program.remove):
        yield from read(program)


class _Program:
    def __init__(self, command: Command, targets: Targets, name: str) -> None:
        self._command, self._targets, self._name = command, targets, name
        self._arguments = command.arguments

    def remove(self) -> Iterator[Effect]:
        options, names = operands(self._arguments)
        is_recursive = has(options, "-r", "-R", "--recursive") or self._name in ("rimraf", "del-cli")
        for token in names:
            words = (self._name, "-r" if is_recursive and self._name == "rm" else token.text)
            effect = Effect("delete", None, self._command, "delete", words, (token.word.text,))
            for path in self._remote(token) if self._command.is_remote else self._paths(token):
                is_hidden = is_secret(token.text) or (token.text == ITEM and self._is_fed_ignored_files())
                if (
                    path is None and is_hidden and not self._command.is_remote
                ) or path in self._targets.crowded:
                    yield effect._replace(path=path)
                    continue
                if path is None and (
                    not is_recursive or places.is_cache(os.path.basename(token.text.rstrip("/")))
                ):
                    continue
                if is_recursive or (path and (os.path.islink(path) or not os.path.isdir(path))):
                    yield effect._replace(path=path, is_sweeping=is_recursive and token.mask in ("*", "./*"))

    def _is_fed_ignored_files(self) -> bool:
        source = self._command.fed_by
        while source and "ls-files" not in (word.text for word in source.words):
            source = source.fed_by
        options = operands(source.arguments)[0] if source else {}
        lists_all = has(options, "-o", "--others") and not has(options, "--exclude-standard")
        return lists_all or has(options, "-i", "--ignored")

    def remove_on_windows(self) -> Iterator[Effect]:
        if flag := next(
            (each.text for each in self._arguments if re.match(r"-[Rr]|/[Ss]\Z", each.text)), None
        ):
            yield Effect("delete", None, self._command, "delete", (self._name, flag), ("its target",))

    def find(self) -> Iterator[Effect]:
        if any(each.text == "-delete" for each in self._arguments):
            effect = Effect(
                "delete", None, self._command, "delete-in-bulk", ("find", "-delete"), ("what it finds",)
            )
            yield from (effect._replace(path=path) for path in self._targets.found_by(self._command))

    def copy(self) -> Iterator[Effect]:
        """`mv`, `cp`, `install` and `ln`."""
        options, names = operands(self._arguments, "-t --target-directory -S --suffix -m -o -g")
        into = options.get("-t") or options.get("--target-directory")
        if len(names) < (1 if into else 2):
            return
        sources = [(path, token) for token in (names if into else names[:-1]) for path in self._paths(token)]
        is_link = self._name == "ln"
        keeps = not has(options, "-f", "--force") if is_link else has(options, "-n", "--no-clobber")
        keeps |= any(each.text == "--update=none" for each in self._arguments)
        yield from () if keeps or into else self._onto_unseen_credential(names[-1])
        for target in filter(None, self._paths(into or names[-1])):
            is_into = os.path.isdir(target) and not has(options, "-T", "--no-target-directory")
            is_into &= not (is_link and has(options, "-n", "-h"))
            for source, token in sources:
                # `cp -r a/. b` copies what is in the folder.
                name = "" if token.text.endswith("/.") else os.path.basename(source or token.text)
                to = os.path.normpath(os.path.join(os.path.realpath(target), name)) if is_into else target
                if self._name == "mv" and source:
                    yield Effect("change", source, self._command, names=(to,))
                yield from self._onto(source, to, keeps=keeps)

    def rsync(self) -> Iterator[Effect]:
        """`rsync` and `scp`."""
        with_value = "-e --rsh --exclude --include -f --filter --exclude-from"
        options, names = operands(self._arguments, "-P -i -o -F -J" if self._name == "scp" else with_value)
        if len(names) < 2 or has(options, "-n", "--dry-run"):
            return
        deletes = next((each for each in options if each.startswith("--del")), None)
        effect = Effect(
            "delete", None, self._command, "delete-in-bulk", ("rsync", deletes or ""), (names[-1].word.text,)
        )
        for target in [None] if re.match(r"[^/]+:", names[-1].text) else self._paths(names[-1]):
            if target is None:
                yield from [effect] if deletes else ()
                continue
            for token in names[:-1]:
                for source in [None] if re.match(r"[^/]+:", token.text) else self._paths(token):
                    is_into = os.path.isdir(target) and not token.text.endswith(("/", "/."))
                    name = os.path.basename(source or token.text.rpartition(":")[2]) if is_into else ""
                    to = os.path.normpath(os.path.join(os.path.realpath(target), name))
                    yield from [effect._replace(path=to)] if deletes else self._onto(source, to, keeps=False)

    def tee(self) -> Iterator[Effect]:
        options, names = operands(self._arguments, "-s --size -r --reference" * (self._name == "truncate"))
        write = self.changed if has(options, "-a", "--append") else self.written
        yield from (each for token in names for each in write(token))

    def dd(self) -> Iterator[Effect]:
        yield from (
            each
            for token in self._arguments
            if token.text[:3] == "of="
            for each in self.written(token.after(3))
        )

    def edit_in_place(self) -> Iterator[Effect]:
        """The script counts as a file too, which does no harm, since none has its name."""
        options, names = operands(self._arguments, "-e -f --expression --file -M")
        if has(options, "-i", "--in-place"):
            yield from (each for token in names for each in self.written(token, if_exists=True))

    def output_option(self) -> Iterator[Effect]:
        options, _ = operands(self._arguments, _OUTPUT_OPTIONS[self._name])
        named = filter(None, map(options.get, _OUTPUT_OPTIONS[self._name].split()))
        yield from (each for token in named if token.text != "-" for each in self.written(token))

    def tar(self) -> Iterator[Effect]:
        arguments = list(self._arguments)
        if arguments and re.fullmatch("[A-Za-z]+", arguments[0].text):  # The old style, as in `tar cfz`.
            letters = arguments[0].text
            arguments[0] = literal(f"-{letters.replace('f', '')}{'f' * ('f' in letters)}")
        options, _ = operands(arguments, "-f --file -C -T -X")
        archive = options.get("-f") or options.get("--file")
        if archive and archive.text != "-" and has(options, "-c", "--create"):
            yield from self.written(archive)

    def openssl(self) -> Iterator[Effect]:
        for option, token in zip(self._arguments, self._arguments[1:], strict=False):
            yield from self.written(token) if option.text in ("-out", "-keyout") else ()

    def vercel(self) -> Iterator[Effect]:
        names = operands(self._arguments, "--environment --git-branch --token -t")[1]
        if [each.text for each in names[:2]] == ["env", "pull"]:
            yield from self.written((*names[2:], literal(".env.local"))[0])

    def sqlite(self) -> Iterator[Effect]:
        for token in operands(self._arguments, "-cmd -separator")[1][:1]:
            yield from self.changed(token)
            yield from self.changed(Token(f"{token.text}-wal", f"{token.mask}-wal"))

    def written(self, token: Token, *, if_exists: bool = False) -> Iterator[Effect]:
        """Writing follows a link."""
        yield from self._onto_unseen_credential(token)
        for path in filter(None, self._paths(token)):
            if not os.path.isdir(path) and (os.path.lexists(path) or not if_exists):
                yield Effect(
                    "overwrite", os.path.realpath(path), self._command, words=(self._name, token.text)
                )
                yield from [Effect("change", path, self._command)] if os.path.islink(path) else ()

    def changed(self, token: Token) -> Iterator[Effect]:
        yield from (
            Effect("change", os.path.realpath(path), self._command) for path in self._paths(token) if path
        )

    def _onto_unseen_credential(self, token: Token) -> Iterator[Effect]:
        """In `> "$APP/.env"`, the folder is unknown, but no checkpoint saves a file of that name."""
        if is_secret(token.text) and None in self._paths(token):
            words = (self._name, token.text)
            yield Effect("overwrite", None, self._command, words=words, names=(token.word.text,))

    def _onto(self, source: str | None, target: str, *, keeps: bool) -> Iterator[Effect]:
        """A folder that is copied onto another replaces only the files that both have."""
        effect = Effect("overwrite", target, self._command, words=(self._name, os.path.basename(target)))
        if not os.path.lexists(target) or keeps:
            yield effect._replace(kind="change")
        elif os.path.islink(target) or not os.path.isdir(target):
            yield effect
            follows = self._name == "cp" and os.path.islink(target) and not os.path.isdir(target)
            yield from [effect._replace(path=os.path.realpath(target))] if follows else ()
        elif source is not None:
            inside = (os.path.join(folder, name) for folder, _, names in os.walk(source) for name in names)
            both = (target + path[len(source) :] for path in islice(inside, _MAX_COPIED))
            yield from (effect._replace(path=os.path.realpath(path)) for path in both if os.path.isfile(path))

    def _paths(self, token: Token) -> list[str | None]:
        return self._targets.paths(token, self._command)

    def _remote(self, token: Token) -> list[str | None]:
        return [] if re.match(r"/tmp/\w(?!.*\.\.)", token.text) and ITEM not in token.text else [None]


_PROGRAMS: dict[str, Callable[[_Program], Iterator[Effect]]] = {
    **dict.fromkeys(("rm", "unlink", "rimraf", "del-cli"), _Program.remove),
    **dict.fromkeys(("remove-item", "ri", "del", "rd", "rmdir"), _Program.remove_on_windows),
    **dict.fromkeys(("mv", "cp", "install", "ln"), _Program.copy),
    **dict.fromkeys(("tee", "truncate", "sponge"), _Program.tee),
    **dict.fromkeys(("sed", "gsed", "perl", "awk", "gawk"), _Program.edit_in_place),
    **dict.fromkeys(_OUTPUT_OPTIONS, _Program.output_option),
    "find": _Program.find,
    **dict.fromkeys(("rsync", "scp"), _Program.rsync),
    "dd": _Program.dd,
    "tar": _Program.tar,
    "vercel": _Program.vercel,
    "openssl": _Program.openssl,
    "sqlite3": _Program.sqlite,
}
