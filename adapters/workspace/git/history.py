"""Finds the unpushed commits, leaving out any that would carry a credential into the pool."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .. import sensitive
from ..manifest import Omission
from ..names import list_some
from ..policy import WorkspacePolicy
from ..reading import too_large
from . import objects
from .checkout import UNDER_WAY, Checkout
from .process import Git


@dataclass(frozen=True, slots=True)
class UnpushedCommits:
    commit: str | None = None
    """What the snapshot is built on: HEAD, or its last ancestor that may be kept."""
    bases: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    """Lines for `git pack-objects`."""
    gaps: tuple[Omission, ...] = ()


def unpushed(git: Git, checkout: Checkout, policy: WorkspacePolicy, *, may_keep: bool) -> UnpushedCommits:
    """`may_keep` is False if the commits may contain files that the caller is not allowed to read."""
    pushed = _pushed(checkout)
    parents = _parents(git, checkout.head, pushed)
    whole = _history(git, checkout.head, parents)
    if not parents:
        return whole
    if may_keep:
        secrets = _secrets(git, whole, parents, policy)
        if not secrets:
            return whole
        barred, why = set(secrets), f"since one holds a credential ({list_some(secrets.values(), 5)})"
    else:
        barred, why = set(parents), "since the repository reaches outside the workspace roots"
    for commit, its_parents in parents.items():
        if barred.intersection(its_parents):
            barred.add(commit)
    last = checkout.head
    while last is not None and last in barred:
        last = next(iter(parents[last]), None)
    kept = _parents(git, last, pushed)
    reason = (
        f"{len(parents) - len(kept):,} of the commits that no remote has are left out, {why}. "
        "Their other changes to the workspace are kept, as staged changes."
    )
    return replace(_history(git, last, kept), gaps=(Omission(".", reason),))


def left_behind(git: Git, checkout: Checkout) -> list[Omission]:
    """List what a snapshot omits and no clone can bring back, such as stashes and other branches."""
    folder = checkout.git_dir
    begun = {what for name, what in UNDER_WAY.items() if folder and (folder / name).exists()}
    reasons = [f"{what} is under way. Its files are kept, but not its progress." for what in sorted(begun)]
    if "refs/stash" in checkout.refs:
        reasons.append("Stashes are not captured.")
    local = git.directory / "info/attributes"
    if local.exists() and re.search(rb"(?m)^[^#\n].*\sfilter=", local.read_bytes()):
        reasons.append("The filters of .git/info/attributes are not captured, so git may show more changes.")
    covered = _pushed(checkout) | set(filter(None, [checkout.head]))
    others = {
        name.removeprefix("refs/heads/"): oid
        for name, oid in checkout.refs.items()
        if name.startswith("refs/heads/") and oid not in covered
    }
    if others:
        asked = objects.revisions(others.values(), covered)
        alone = set(git.run("rev-list", "--stdin", input=asked).decode().split())
        if names := [name for name, oid in others.items() if oid in alone]:
            reasons.append(f"Other branches have commits that no remote has: {list_some(names, 5)}.")
    return [Omission(".", reason) for reason in reasons]


def _pushed(checkout: Checkout) -> set[str]:
    return {oid for name, oid in checkout.refs.items() if name.startswith("refs/remotes/")}


def _parents(git: Git, head: str | None, pushed: set[str]) -> dict[str, list[str]]:
    """The parents of each commit that is not pushed, oldest first."""
    if head is None or head in pushed:
        return {}
    asked = objects.revisions([head], pushed)
    printed = git.run("rev-list", "--parents", "--topo-order", "--reverse", "--stdin", input=asked)
    return {commit: parents for commit, *parents in map(str.split, printed.decode().splitlines())}


def _history(git: Git, head: str | None, parents: dict[str, list[str]]) -> UnpushedCommits:
    if head is None or not parents:
        return UnpushedCommits(head, (head,) if head else ())
    bases = sorted({parent for each in parents.values() for parent in each} - parents.keys())
    asked = objects.revisions([head], bases)
    printed = git.run("rev-list", "--objects", "--missing=allow-any", "--stdin", input=asked)
    return UnpushedCommits(head, tuple(bases), tuple(printed.decode("ascii", "ignore").split("\n")[:-1]))


def _secrets(
    git: Git, history: UnpushedCommits, commits: Iterable[str], policy: WorkspacePolicy
) -> dict[str, str]:
    """Map each commit that adds a credential to its path, even if a later commit deletes it."""
    new = {line.partition(" ")[0] for line in history.objects}
    # Packing shrinks loose objects, so only a history far over the limit is refused at this point.
    if sum(objects.sizes(git, new, on_disk=True).values()) > 10 * max(policy.max_snapshot_bytes, 1 << 20):
        raise too_large(policy.max_snapshot_bytes)
    options = ("--stdin", "-r", "-m", "-z", "--root", "--no-renames", "--no-abbrev")
    printed = iter(objects.records(git.run("diff-tree", *options, input=objects.lines(commits))))
    places: dict[str, list[tuple[str, str]]] = {}
    commit = ""
    for record in printed:
        if not record.startswith(":"):
            commit = record
            continue
        path, (_, mode, _, oid, _) = next(printed), record.split()
        if oid in new and mode.startswith("100"):
            places.setdefault(oid, []).append((commit, path))
    found = {commit: path for each in places.values() for commit, path in each if sensitive.is_secret(path)}
    sizes = {oid: size for oid, size in objects.sizes(git, places).items() if size <= policy.max_file_bytes}
    for oid, content in objects.contents(git, sizes):
        found |= {commit: path for commit, path in places[oid] if sensitive.is_secret(path, content)}
    return found
