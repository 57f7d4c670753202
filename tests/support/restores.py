"""Snapshots to restore. As a program, it kills one restore at each point where it changes its target."""

import hashlib
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import anyio

from pausemesh.adapters.workspace.manifest import parse
from pausemesh.adapters.workspace.policy import WorkspacePolicy
from pausemesh.adapters.workspace.restore.rebuild import restore
from pausemesh.adapters.workspace.workspaces import GitWorkspaces
from pausemesh.core import Caller
from pausemesh.core.workspaces import StoredSnapshot

LOCAL = Caller(via="cli")


class Kept:
    """One snapshot in a folder: both the pool that capture fills, and what a restore reads."""

    def __init__(self, folder):
        self.folder = folder

    @property
    def manifest(self):
        return (self.folder / "manifest").read_bytes()

    async def store(self, manifest, blobs):
        self.folder.mkdir()
        (self.folder / "manifest").write_bytes(manifest)
        for digest, content in blobs.items():
            if isinstance(content, bytes):
                (self.folder / digest).write_bytes(content)
            else:
                shutil.copyfile(content.file, self.folder / digest)
        return StoredSnapshot("test", hashlib.sha256(manifest).hexdigest())

    async def fetch(self, files):
        for digest, file in files.items():
            shutil.copyfile(self.folder / digest, file)

    async def restore(self, into, **options):
        return await restore(self, parse(self.manifest), into, **options)


async def captured(workspace, folder, **policy):
    kept = Kept(folder)
    await GitWorkspaces(kept, WorkspacePolicy(**policy)).capture(str(workspace), LOCAL)
    return kept


def _die_at(point, into):
    changes = itertools.count()

    def watch(event, arguments):
        if event == "subprocess.Popen":
            counts = arguments[3]["GIT_DIR"].startswith(into) and bool(
                {"update-ref", "symbolic-ref"} & set(arguments[1])
            )
        elif event == "open":
            counts = str(arguments[0]).startswith(into) and arguments[2] & os.O_CREAT
        else:
            changing = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "os.chmod")
            counts = event in changing and any(str(each).startswith(into) for each in arguments)
        if counts and next(changes) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


if __name__ == "__main__":
    snapshot, targets, *template = map(Path, sys.argv[1:])
    for point in itertools.count():
        into = targets / f"{point:03}"
        if template:
            shutil.copytree(template[0], into, symlinks=True)
        if (child := os.fork()) == 0:
            _die_at(point, str(into))
            anyio.run(Kept(snapshot).restore, into)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            print(point)
            sys.exit(status)
