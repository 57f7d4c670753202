"""A host starts the hook for every tool call, so an allowed call must not pay for any library."""

import os
import subprocess
import sys

import pytest

from support.hook import event, started

LIST_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}


def packages(listing):
    lines = listing.decode().splitlines()[1:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.mark.parametrize(
    ("tool", "input"),
    [
        ("Bash", {"command": "git status && pytest -q | tail -5"}),
        ("Read", {"file_path": "README.md"}),
        ("Write", {"file_path": "notes.txt", "content": "x"}),
        ("Grep", {"pattern": "refund", "glob": "*.py"}),
        ("WebFetch", {"url": "https://example.com"}),
        ("mcp__docs__search", {"query": "pause"}),
    ],
)
@pytest.mark.parametrize("moment", ["PreToolUse", "PostToolUse"])
def test_an_allowed_call_loads_no_third_party_package(tmp_path, tool, input, moment):
    bare = subprocess.run([sys.executable, "-c", ""], env=os.environ | LIST_IMPORTS, capture_output=True)
    sent = event("claude-code", tmp_path, tool, **input) | {"hook_event_name": moment}
    with started("claude-code", sent, env=LIST_IMPORTS) as hook:
        loaded, printed = packages(hook.stderr.read()), hook.stdout.read()
        assert (hook.wait(), printed.strip()) == (0, b"")
    # `copy` and `pickle` look for Jython's `org`.
    assert loaded - packages(bare.stderr) - sys.stdlib_module_names - {"org"} == {"pausemesh"}
