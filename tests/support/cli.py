"""The `pausemesh` command for tests: quickly in this process, or as a real one."""

import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

from click.testing import CliRunner

from pausemesh.cli.group import pausemesh
from pausemesh.cli.ui import terminal

COMMAND = [sys.executable, "-m", "pausemesh.server"]


def cli(*args, exits=0, input=None, at_terminal=False, env=None):
    """Click's result. It runs in a thread, so that an async test may call it too."""
    root, ours = logging.getLogger(), logging.getLogger("pausemesh")
    levels = root.level, ours.level
    with (
        patch.object(root, "handlers", []),
        patch.object(terminal, "is_interactive", lambda: at_terminal),
        ThreadPoolExecutor(1) as thread,
    ):
        try:
            options = {"input": input, "env": {"COLUMNS": None, **(env or {})}, "catch_exceptions": False}
            result = thread.submit(CliRunner().invoke, pausemesh, args, **options).result()
        finally:
            logging.captureWarnings(False)
            root.setLevel(levels[0])
            ours.setLevel(levels[1])
    assert result.exit_code == exits, result.output
    return result


def cli_json(*args, **options):
    return json.loads(cli("--json", *args, **options).stdout)


def cli_refusal(*args, **options):
    """The code that the command was refused with."""
    return cli_json(*args, exits=1, **options)["error"]["code"]


def cli_process(*args, exits=0, env=None, **options):
    """A real process, run to its end. Its output is bytes."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    done = subprocess.run([*COMMAND, *args], env=os.environ | (env or {}), timeout=110, **streams | options)
    assert done.returncode == exits, done.stderr
    return done
