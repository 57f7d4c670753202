"""What git will make of a restored copy's files. A snapshot brings no filter, since that is a program."""

from pathlib import Path

from ....core.model import Gap
from ..git import objects, status
from ..git.checkout import borrow, locate
from ..git.process import quoted
from ..manifest import IndexEntry, Manifest, readable
from .wanted import Wanted, named


def differences(manifest: Manifest, into: Path, wanted: Wanted, index: list[IndexEntry]) -> list[Gap]:
    staged = {each.path: each.oid for each in index if not (each.stage or each.intent_to_add)}
    unlike = [
        each
        for each in manifest.files
        if each.path in staged and not each.symlink and wanted.files[each.path].oid != staged[each.path]
    ]
    repository = manifest.repository
    if repository is None or not (unlike or manifest.crlf or repository.lfs):
        return []
    checkout, reasons = locate(into), dict[str, str]()
    with borrow(checkout) as git:
        attributes = status.attributes(git, [each.path for each in unlike])
        filters = {
            path: name
            for path, each in attributes.items()
            if (name := each.get("filter", "unset")) != "unset"
        }
        for path, name in filters.items():
            if not any(checkout.config.get(f"filter.{name}.{key}") for key in ("clean", "process")):
                reasons[path] = f"Git may show it as changed until this copy has the filter `{named(name)}`."
        # The original's git called these unchanged.
        if plain := [each for each in unlike if each.oid == staged[each.path] and each.path not in filters]:
            asked = objects.lines(quoted(each.path) for each in plain)
            names = git.run("hash-object", "--stdin-paths", input=asked).decode().split()
            reason = "Git shows it as changed: the original had a filter or conversion that this copy lacks."
            reasons |= {each.path: reason for each, oid in zip(plain, names, strict=True) if oid != each.oid}
    prefix = f"{repository.prefix}/" if repository.prefix else ""
    gaps = [
        Gap(path=readable(path.removeprefix(prefix)), reason=why) for path, why in sorted(reasons.items())
    ]
    if manifest.crlf and repository.autocrlf != "false" and checkout.autocrlf == "false":
        reason = "The original had core.autocrlf set. This copy has not, so files with CRLF look changed."
        gaps.append(Gap(path=".", reason=reason))
    if repository.lfs and checkout.config.get("lfs.storage"):
        reason = "Git LFS content was put in .git/lfs. Copy it to the folder that lfs.storage names."
        gaps.append(Gap(path=".", reason=reason))
    return gaps
