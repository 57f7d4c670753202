"""Node, and the locked npm packages: the official clients in tests/node, the real hosts in tests/hosts.

`python -m support.node`, run in tests/, installs both ahead of the tests.
"""

import functools
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from support.programs import missing

FOLDER = Path(__file__).parent.parent / "node"
HOSTS = FOLDER.parent / "hosts"
OLDEST = 22
_TOOLS = FOLDER.parent.parent / ".tools" / "node"


def node_script(name, *args):
    """The command that runs `tests/node/NAME`, with the locked packages installed."""
    return [node_with_packages(FOLDER), str(FOLDER / name), *map(str, args)]


def node_with_packages(folder):
    """The path of Node, once the packages of the folder's lock are installed."""
    node = _find_node()
    if node is None:
        missing(f"Node {OLDEST} or newer is not installed; .ci/system_programs.sh can install it")
    _install_packages(node, folder)
    return node


@functools.cache
def _find_node():
    for folder in (str(_TOOLS / "bin"), str(_TOOLS), *os.get_exec_path()):
        if node := shutil.which("node", path=folder):
            version = subprocess.run([node, "--version"], capture_output=True, encoding="ascii").stdout
            major = version.removeprefix("v").partition(".")[0]
            if major.isdigit() and int(major) >= OLDEST:
                return node
    return None


@functools.cache
def _install_packages(node, folder):
    wanted = (folder / "package-lock.json").read_bytes()
    installed = folder / "node_modules" / ".installed-lock"
    # Test workers start together. SQLite's lock works on every system, and dies with its holder.
    with closing(sqlite3.connect(folder / ".install.lock", timeout=110)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        if installed.exists() and installed.read_bytes() == wanted:
            return
        path = os.pathsep.join([str(Path(node).parent), *os.get_exec_path()])
        npm = shutil.which("npm", path=path) or missing("npm is not installed")
        done = subprocess.run(
            [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund"],
            cwd=folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        assert done.returncode == 0, done.stderr
        installed.write_bytes(wanted)


if __name__ == "__main__" and _find_node():
    node_with_packages(FOLDER)
    if os.name == "posix":
        node_with_packages(HOSTS)
