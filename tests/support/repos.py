"""Repositories for tests, made without the user's own git configuration."""

import os
import stat
import subprocess
from pathlib import Path

from support.programs import need

ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_AUTHOR_DATE": "2026-01-01T00:00:00Z",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
    "GIT_COMMITTER_DATE": "2026-01-01T00:00:00Z",
    "LC_ALL": "C",
}


def git(where, *arguments, check=True, stdin=None):
    """What it printed, without the last newline."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        [need("git"), "-c", "gc.auto=0", "-c", "maintenance.auto=false", *map(str, arguments)],
        cwd=where,
        env=inherited | ISOLATED,
        input=stdin,
        capture_output=True,
        check=False,
    )
    assert not (check and done.returncode), (done.stdout + done.stderr).decode(errors="replace")
    return os.fsdecode(done.stdout).removesuffix("\n")


def write(where, files):
    """Text or bytes by path. None deletes."""
    for name, content in files.items():
        path = Path(where, name)
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(where, files=None, message="work"):
    """Write the files, commit everything, and return the commit."""
    write(where, files or {})
    git(where, "add", "-A")
    git(where, "commit", "-q", "--allow-empty", "-m", message)
    return git(where, "rev-parse", "HEAD")


def repository(where, files=None):
    """A new repository on `main`, with one commit if files are given."""
    where.mkdir(parents=True, exist_ok=True)
    git(where, "init", "-q", "--template=", "-b", "main")
    if files is not None:
        commit(where, files, "first")
    return where


def publish(where, remote):
    """Push the branch to a new bare repository, as `origin`."""
    git(where, "init", "-q", "--bare", "--template=", "-b", "main", remote)
    git(where, "remote", "add", "origin", remote)
    git(where, "push", "-q", "-u", "origin", "HEAD")
    return remote


def clone(remote, where):
    git(where.parent, "clone", "-q", "--template=", remote, where)
    return where


def contents(where, *, with_git=True):
    """Every file's bytes and whether it is executable, and every link's target, by path."""
    found = {}
    for folder, folders, files in os.walk(where):
        if not with_git:
            folders[:] = [name for name in folders if name != ".git"]
            files = [name for name in files if name != ".git"]
        for path in (Path(folder, name) for name in folders + files):
            mode, name = path.lstat().st_mode, path.relative_to(where).as_posix()
            if stat.S_ISLNK(mode):
                found[name] = ("link", str(path.readlink()))
            elif stat.S_ISREG(mode):
                found[name] = ("executable" if mode & 0o100 else "file", path.read_bytes())
    return found


def state(where):
    """What a restored copy must have in common with its original."""
    return {
        "status": sorted(git(where, "status", "--porcelain=v2", "-z", "-uall", "--no-renames").split("\0")),
        "index": git(where, "ls-files", "--stage", "-z").split("\0"),
        "branch": git(where, "symbolic-ref", "-q", "HEAD", check=False),
        "commit": git(where, "rev-parse", "-q", "--verify", "HEAD", check=False),
        "files": contents(where, with_git=False),
    }
