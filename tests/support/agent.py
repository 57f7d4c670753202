"""An agent at work in a real project: each call goes through the hook's processes, and is really run."""

import json
import os
import subprocess
from pathlib import Path

from pausemesh.gate.hook.hosts import FORMATS
from support.cli import cli, cli_json
from support.hook import SHELL, event, started
from support.programs import need
from support.repos import ISOLATED, repository, write

WRITE = {"claude-code": "Write", "gemini": "write_file"}


def shop(where):
    """A project with every kind of uncommitted work."""
    tracked = {"src/cart.py": "total = 1\n", "src/tax.py": "rate = 19\n", "README.md": "# Shop\n"}
    repository(where, tracked | {".gitignore": ".env\ndata/\nout/\n"})
    write(
        where,
        {
            "src/cart.py": "total = 2\n",
            "journal.md": "Monday\n",
            "scans/a.png": b"\x89A",
            "scans/b.png": b"B",
        },
    )
    write(where, {".env": "TOKEN=hunter2hunter2\n", "data/shop.db": b"rows", "out/app.js": "built"})
    return where


class Agent:
    def __init__(self, project, host="claude-code"):
        self.project, self.host = Path(project), host
        self.told = []
        """The lines that the host would show to the person."""

    def shell(self, line):
        return event(self.host, self.project, SHELL[self.host], command=line)

    def before(self, sent, wait="0s"):
        """Whether the host would now run the tool."""
        reply = self._send(sent, wait)
        said = reply | reply.get("hookSpecificOutput", {})
        self.refusal = said.get("permissionDecisionReason") or said.get("reason")
        return (said.get("permissionDecision") or said.get("decision")) in (None, "allow")

    def after(self, sent):
        self._send(sent | {"hook_event_name": FORMATS[self.host].after[0]}, "0s")

    def run(self, line):
        """Return the call's id in the log, or None if the hook did not let it run."""
        if not self.before(sent := self.shell(line)):
            return None
        bash(self.project, line)
        self.after(sent)
        return self.log()[0]["id"]

    def write(self, name, content):
        sent = event(
            self.host, self.project, WRITE[self.host], file_path=str(self.project / name), content=content
        )
        if not self.before(sent):
            return None
        write(self.project, {name: content})
        self.after(sent)
        return self.log()[0]["id"]

    def log(self):
        return cli_json("log")["items"]

    def undo(self, *arguments, exits=0):
        """What it printed. The test must be in the project's directory."""
        return cli("undo", "--yes", *arguments, exits=exits).output

    def _send(self, sent, wait):
        with started(self.host, sent, wait) as hook:
            printed, warned = hook.stdout.read().strip(), hook.stderr.read()
            assert hook.wait() == 0, warned
            assert b"could not record" not in warned
        reply = json.loads(printed or "{}")
        self.told += filter(None, [reply.get("systemMessage")])
        return reply


def bash(where, line):
    """Run a line as the host would. It may fail."""
    subprocess.run([need("bash"), "-c", line], cwd=where, env=os.environ | ISOLATED, capture_output=True)
