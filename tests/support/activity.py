"""Losses and logged calls for tests, as a gate would record them."""

import time

from pausemesh.core.remembering import OFFERED
from pausemesh.library.call import GatedCall
from pausemesh.server.activity import ActivityLog, instant, new_id

REMOVE = {"name": "Bash", "arguments": {"command": "rm -r notes.txt .env drafts && git push --force"}}
LOSSES = [
    {"kind": "file", "name": "notes.txt", "bytes": 13_900, "saved": True},
    {"kind": "file", "name": ".env", "bytes": 120, "saved": False, "why": "it looks like a credential"},
    {"kind": "folder", "name": "drafts", "files": 1200, "bytes": 3_400_000, "saved": True},
    {"kind": "commit", "name": "Fix the totals", "commit": "1a2b3c4d" * 5, "author": "Ann Lee"},
]
WRITE = {"name": "Write", "arguments": {"file_path": "/src/billing/app.py", "content": "a = 1\nrate = 3\n"}}
PATCH = "--- a/app.py\n+++ b/app.py\n@@ -1,2 +1,2 @@\n a = 1\n-rate = 2\n+rate = 3\n"
OVERWRITTEN = [{"kind": "file", "name": "app.py", "bytes": 15, "saved": True, "patch": PATCH}]


async def pause_with(service, losses, action=REMOVE):
    gate = {"origin": {"gate": "hook"}, "losses": losses}
    return await service.perform(
        "pause", {"message": "Run it?", "action": action, "call": new_id(), "gate": gate}
    )


def held_call(command="rm .env"):
    """The arguments of the `pause` for a call whose approval can be remembered."""
    return GatedCall(
        message="May Claude Code run this command?",
        scope="/src/billing",
        action={"name": "shell", "arguments": {"command": command}},
        origin={"gate": "hook", **OFFERED},
        losses=[LOSSES[1]],
        adopts=False,
        fields={"demands": [{"rule": "delete"}]},
    ).request


def log_call(home, summary, *, seconds_ago=0, **fields):
    """Returns the call's id."""
    call = {
        "id": new_id(),
        "at": instant(time.time() - seconds_ago),
        "host": "Claude Code",
        "tool": "Bash",
        "summary": summary,
        "decision": "allow",
    } | fields
    ActivityLog(home, 86_400).add(call)
    return call["id"]


def changed(**changes):
    return [{"path": path, "change": change} for path, change in changes.items()]
