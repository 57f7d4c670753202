"""The hook as a host starts it: a real process, with one event on its standard input."""

import json
import os
import subprocess
from contextlib import contextmanager
from uuid import uuid4

from pausemesh.gate.hook.hosts import FORMATS
from support.cli import COMMAND
from support.scripted_model import DEADLINE

SHELL = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command"}


def event(host, cwd, tool, /, **input):
    call_id = {} if host == "gemini" else {"tool_use_id": uuid4().hex}
    named = {"hook_event_name": FORMATS[host].before, "tool_name": tool, "tool_input": input}
    return {"session_id": "s", "cwd": str(cwd), **named, **call_id}


@contextmanager
def started(host, sent, wait="60s", env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "hook", host, "--wait", wait], env=os.environ | (env or {}), **pipes
    ) as hook:
        try:
            hook.stdin.write(sent if isinstance(sent, bytes) else json.dumps(sent).encode())
            hook.stdin.close()
            yield hook
        finally:
            hook.kill()


def verdict(hook):
    """The decision, which is None if the hook is silent; what the model is told; and the edited input."""
    printed, told = hook.stdout.read().strip(), hook.stderr.read().decode()
    if hook.wait(DEADLINE):
        assert hook.returncode == 2, told
        return "deny", told, None
    said = json.loads(printed or "{}")
    said |= said.get("hookSpecificOutput", {})
    reason = said.get("additionalContext") or said.get("permissionDecisionReason") or said.get("reason")
    edited = said.get("updatedInput") or said.get("tool_input")
    return said.get("permissionDecision") or said.get("decision"), reason or "", edited


def judged(host, sent, wait="0s", env=None):
    with started(host, sent, wait, env) as hook:
        return verdict(hook)
