"""The manual's examples: finding one by its page and heading, and running it as a reader would."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from support.programs import need

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {"README.md": ROOT / "README.md"} | {
    path.relative_to(DOCS).as_posix(): path for path in sorted(DOCS.rglob("*.md"))
}
"""Each page by its path below docs/, such as "reference/cli.md"."""
ADDRESS = "http://127.0.0.1:8787"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_PART = re.compile(rf"{FENCE.pattern}|^#+ ([^\n]*)", FENCE.flags)


class Block(NamedTuple):
    page: str
    heading: str
    language: str
    code: str


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page):
    heading = ""
    for language, code, title in _PART.findall(read(page)):
        if title:
            heading = title
        else:
            yield Block(page, heading, language, code)


def example(page, heading, language="python", *, url=ADDRESS):
    """All the code in this language under this heading, for the server at `url`."""
    found = [block.code for block in blocks(page) if (block.heading, block.language) == (heading, language)]
    assert found, f"{page} has no {language} under {heading!r}"
    return "".join(found).replace(ADDRESS, url)


async def run_python(code, *, cwd=None, **env):
    """It must succeed, and print what the comments after its `print` calls say."""
    done = await anyio.run_process([sys.executable, "-c", code], cwd=cwd, env=os.environ | env, check=False)
    assert done.returncode == 0, done.stderr.decode("utf-8")
    assert done.stdout.decode("utf-8").splitlines() == re.findall(r"print\(.*  # (.*)", code)


def with_pausemesh_on_path():
    return os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])}


@contextmanager
def started(command, **options):
    """A process in a group of its own, so that whatever it leaves running ends with the test."""
    with subprocess.Popen(command, start_new_session=True, encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


def run_shell(code, *, cwd, env):
    """What it printed. Every command in it must succeed."""
    need("jq")
    need("curl")
    command = [need("bash"), "-e", "-o", "pipefail", "-c", code]
    # A file, since a server in the background would hold a pipe open.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with started(command, cwd=cwd, env=env, **streams) as shell:
            exit_code = shell.wait(110)
        output.seek(0)
        printed = output.read()
    assert exit_code == 0, printed
    return printed
