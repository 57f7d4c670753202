"""Reading a directory as it is now, by the rules under which a snapshot of it was taken."""

import os
from dataclasses import replace
from pathlib import Path

from ....core.errors import Refusal
from ....core.identity.authority import Caller
from ..git.checkout import Checkout, borrow
from ..manifest import Manifest
from ..policy import WorkspacePolicy, admit
from . import scanning, snapshot
from .scanning import Keep, Scan


def survey(
    before: Manifest, directory: Path, policy: WorkspacePolicy, caller: Caller | None, keep: Keep
) -> Manifest:
    if not directory.is_dir():
        raise Refusal("NOT_FOUND", "it is gone. Restore the snapshot, and name the copy as the workspace.")
    was = before.repository
    if was is None and not os.path.lexists(directory / ".git"):
        checkout, commit = Checkout(directory), None
    else:
        checkout = snapshot.find(directory, policy, caller)
        if was and checkout.git_dir is None:
            raise Refusal("INVALID_REQUEST", "it is not a git repository, as the snapshot's was.")
        if was and was.prefix and not checkout.prefix and (directory / was.prefix).is_dir():
            # A restore is given the top of the repository, so that is what its caller will name.
            return survey(before, admit(policy, str(directory / was.prefix), caller), policy, caller, keep)
        commit = was.commit if was and checkout.head == was.head else checkout.head
    if was:
        # Another machine's settings must not hide a file, or make one look new.
        config = {**checkout.config, **({"core.autocrlf": was.autocrlf} if was.autocrlf != "false" else {})}
        config |= {} if was.filemode else {"core.filemode": "false"}
        checkout = replace(checkout, config=config, excludes=before.excludes)
    with borrow(checkout) as git:
        scan = scanning.run(Scan(checkout, keep, policy.max_file_bytes), git, commit)
        snapshot.vet_index(git, scan)
    return snapshot.describe(directory, scan, commit)


def is_copy(before: Manifest, now: Manifest) -> bool:
    return (before.workspace, before.inode) != (now.workspace, now.inode)
