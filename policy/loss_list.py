"""Lists what a call would destroy, for the person who is asked."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..adapters.workspace import disk
from ..adapters.workspace.checkpoints.survey import AtRisk, CommitInfo, shown
from ..adapters.workspace.git.checkout import Checkout
from ..adapters.workspace.names import readable
from ..adapters.workspace.sensitive import is_secret
from ..core.masking import masked
from .effects.effect import Effect
from .effects.git import split
from .effects.targets import has, operands
from .parts import strings_in
from .shell.line import literal

if TYPE_CHECKING:
    from ..core.model import LossEntry
    from .losses import LossCheck

_MOST_LISTED = 40
_MOST_COMMITS = 20
_MAX_DIFFED_BYTES = 200_000
_MAX_PATCH_LENGTH = 20_000
_REWRITING = ("commit", "rebase", "reset", "filter-repo", "filter-branch")
_CONTENT_NAMES = ("content", "contents", "text", "file_text")
_PATH_NAMES = ("paths", "path", "file_path", "filename")


def listed(check: "LossCheck") -> "list[LossEntry]":
    """What cannot be brought back comes first."""
    survey, entries = check.survey, list["LossEntry"]()
    risks: dict[str, AtRisk] = {}
    for effect in check.effects:
        if effect.path is None:
            entries.append(
                {"kind": "other", "name": f"whatever is in {effect.names[0]}, which cannot be seen from here"}
            )
        elif effect.kind == "push":
            entries += _pushed_over(check, effect)
        elif effect.kind in ("branch", "stash"):
            entries += _commits(check.commits(effect), saved=not survey.why_no_checkpoint())
        else:
            found = check.at_risk(effect)
            risks |= {
                each.path: each for each in found if each.why_unsaved or not survey.is_committed(each.path)
            }
    ordered = sorted(risks.values(), key=lambda each: (not each.why_unsaved, each.path))
    files = [_file(each, survey.project) for each in ordered[:_MOST_LISTED]]
    if rest := ordered[_MOST_LISTED:]:
        size, is_saved = sum(each.size for each in rest), not any(each.why_unsaved for each in rest)
        files.append({"kind": "other", "name": f"{len(rest):,} more files", "bytes": size, "saved": is_saved})
    if overwrite := _overwrite_in(check):
        for each in files:
            overwrite.update(each if each["name"] == overwrite["name"] else {})
        files = [overwrite, *(each for each in files if each["name"] != overwrite["name"])]
    distinct = {repr(each): each for each in (*files, *entries)}
    return list(distinct.values())[: _MOST_LISTED + 2 * _MOST_COMMITS]


def _file(risk: AtRisk, project: str | None) -> "LossEntry":
    name = shown(risk.path, project)
    entry: LossEntry = {
        "kind": "folder" if risk.is_folder else "file",
        "name": name,
        "saved": not risk.why_unsaved,
    }
    if risk.why_unsaved:
        entry["why"] = risk.why_unsaved
    if not risk.is_folder:
        entry["bytes"] = risk.size
    return entry


def _commits(commits: Sequence[CommitInfo] | None, *, saved: bool | None = None) -> "Iterator[LossEntry]":
    if commits is None:
        yield {"kind": "other", "name": "commits that git could not list"}
    for oid, author, subject in (commits or ())[:_MOST_COMMITS]:
        entry: LossEntry = {"kind": "commit", "name": readable(subject)[:200], "commit": oid}
        if author:
            entry["author"] = author[:200]
        if saved is not None:
            entry["saved"] = saved
        yield entry
    if commits and len(commits) > _MOST_COMMITS:
        yield {"kind": "other", "name": f"{len(commits) - _MOST_COMMITS:,} more commits"}


def _pushed_over(check: "LossCheck", effect: Effect) -> "Iterator[LossEntry]":
    """The commits that a push would remove from the remote, as it was when it was last fetched."""
    survey = check.survey
    root = survey.root_of(effect.path or "")
    if root is None or (checkout := survey.checkout(root)) is None:
        return
    options, words = operands([literal(each) for each in effect.names], "-o --push-option --repo")
    is_forced = has(options, "-f", "--force", "--force-with-lease", "--mirror")
    remote, specs = _remote_and_refspecs(
        checkout, [each.text for each in words], has(options, "--all", "--mirror")
    )
    for spec in specs:
        source, colon, target = spec.removeprefix("+").partition(":")
        target = (target if colon else checkout.branch if source == "HEAD" else source) or ""
        theirs = f"refs/remotes/{remote}/{target.removeprefix('refs/heads/')}"
        is_deleted = has(options, "-d", "--delete") or (colon and not source)
        if not (is_deleted or is_forced or spec.startswith("+")):
            continue
        if theirs not in checkout.refs:
            yield {
                "kind": "other",
                "name": readable(f"whatever {remote} has as {target}, which was never fetched"),
            }
            continue
        others = [
            oid
            for name, oid in checkout.refs.items()
            if name.startswith(f"refs/remotes/{remote}/") and name != theirs
        ]
        for entry in _commits(survey.commits(root, [theirs], others if is_deleted else [source])):
            yield {**entry, "own": _is_own(entry.get("author", ""), checkout)}
        earlier = (
            split(part.command.arguments)[1]
            for part in check.call.parts
            if part.words[:1] == effect.command.words[:1]
        )
        if not is_deleted and (rewriting := set(earlier).intersection(_REWRITING)):
            # `git commit --amend` rewrites only the newest commit.
            amended = survey.commits(root, ["HEAD"], ["HEAD^@"]) if rewriting == {"commit"} else None
            own = bool(amended) and _is_own(amended[0].author, checkout)
            yield {"kind": "other", "name": "any pushed commits that this line rewrites first", "own": own}


def _is_own(author: str, checkout: Checkout) -> bool:
    address = checkout.config.get("user.email")
    return bool(address) and author.lower().endswith(f"<{address.lower()}>")


def _remote_and_refspecs(checkout: Checkout, words: list[str], is_all: bool) -> tuple[str, list[str]]:
    config, own = checkout.config, f"branch.{checkout.branch}"
    named = (
        *words[:1],
        *map(config.get, (f"{own}.pushremote", "remote.pushdefault", f"{own}.remote")),
        "origin",
    )
    remote = next(filter(None, named))
    if is_all:
        start = f"refs/remotes/{remote}/"
        names = [
            name[len(start) :] for name in checkout.refs if name.startswith(start) and name != f"{start}HEAD"
        ]
        return remote, [name for name in names if f"refs/heads/{name}" in checkout.refs][:_MOST_COMMITS]
    upstream = config.get(f"{own}.merge") if config.get("push.default") == "upstream" else None
    return remote, words[1:] or [f"HEAD:{upstream}" if upstream else "HEAD"]


def _overwrite_in(check: "LossCheck") -> "LossEntry | None":
    """The first file that the call fills with a content that it states."""
    project = check.survey.project
    if check.call.tool == "edit":
        return overwrite_by_tool(check.call.arguments, project)
    for effect in check.effects:
        words = [word.text for word in effect.command.words]
        if effect.kind == "overwrite" and effect.path and words[:1] in (["cat"], ["tee"], ["echo"]):
            content = " ".join(words[1:]) + "\n" if words[0] == "echo" else effect.command.input
            if content and (entry := _overwritten(effect.path, content, project)):
                return entry
    return None


def overwrite_by_tool(arguments: Mapping[str, Any], project: str | None = None) -> "LossEntry | None":
    """For any tool that is given one absolute path and a content, if that file can be read here."""
    paths = [path for name in _PATH_NAMES for path in strings_in(arguments.get(name))]
    content = next((each for name in _CONTENT_NAMES if isinstance(each := arguments.get(name), str)), None)
    if content is None or len(paths) != 1 or "\0" in paths[0] or not os.path.isabs(paths[0]):
        return None
    return _overwritten(os.path.realpath(paths[0]), content, project)


def _overwritten(path: str, content: str, project: str | None) -> "LossEntry | None":
    from difflib import unified_diff

    with suppress(OSError, UnicodeError):
        if not 0 < os.stat(path).st_size <= _MAX_DIFFED_BYTES or len(content) > _MAX_DIFFED_BYTES:
            return None
        if (read := disk.read(path, _MAX_DIFFED_BYTES)) is None or read.content is None:
            return None
        old, new = (
            each.replace("\r\n", "\n").splitlines() for each in (read.content.decode("utf-8"), content)
        )
        lines = list(unified_diff(old, new, lineterm=""))[2:]
        if is_secret(path.replace(os.sep, "/"), read.content):
            lines = [line if line[0] == "@" else line[0] + _without_value(line[1:]) for line in lines]
        else:
            lines = [line if line[0] in "@+" else line[0] + masked(line[1:]) for line in lines]
        if len(patch := "\n".join(lines)) > _MAX_PATCH_LENGTH:
            patch = (
                patch[:_MAX_PATCH_LENGTH].rpartition("\n")[0] + "\n@@ The rest of this diff is left out. @@"
            )
        return (
            {"kind": "file", "name": shown(path, project), "bytes": read.size, "patch": patch}
            if patch
            else None
        )
    return None


def _without_value(line: str) -> str:
    """A question is stored and sent on, so of a credential file it shows only the names of variables."""
    named = re.match(r"(?:export )?[A-Z_][A-Z0-9_]{0,60}=(?=[^=]|$)", line)
    return (named[0] if named else "") + ("[hidden]" if line.strip() else "")
