"""The demo's step in which an agent deletes a folder, and `pausemesh undo` brings it back.

The demo plays the host: it sends the real hook the events around a command, and deletes the folder itself in
between. A checkpoint saves what a command names even outside a repository, so this needs no shell and no git.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import anyio

from .stage import Stage, StepFailed

_DRAFTS = {"plan.md": b"Ship billing on Thursday.\n", "prices.csv": b"plan,price\r\nteam,40\r\n"}


async def undo_a_deletion(stage: Stage) -> None:
    project = _Project(stage.home / "coding")
    await project.create()
    stage.narrate("A project has a folder, drafts, that was never committed. The demo plays the host.")
    stage.narrate("The agent runs: rm -r drafts")
    stage.check(not _refusal(await project.hook("PreToolUse", "rm -r drafts")), "the hook asks nobody")
    shutil.rmtree(project.folder / "drafts")
    told = (await project.hook("PostToolUse", "rm -r drafts")).get("systemMessage", "")
    stage.check("pausemesh undo" in told, "the folder is gone, and the person is told:")
    stage.narrate(f"    {told}")
    stage.narrate("The person runs: pausemesh undo")
    await project.pausemesh("undo", "--yes")
    stage.check(project.drafts() == _DRAFTS, "both files are back, byte for byte")
    stage.narrate("The agent runs: rm .env")
    stage.check(
        "waits for a person" in _refusal(await project.hook("PreToolUse", "rm .env")),
        "that call waits for a person, since no checkpoint copies a credential",
    )


def _refusal(reply: dict[str, Any]) -> str:
    return reply.get("hookSpecificOutput", {}).get("permissionDecisionReason", "")


class _Project:
    """A throwaway project, beside a PauseMesh home of its own."""

    def __init__(self, within: Path) -> None:
        self.folder = within / "billing"
        self._env = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("PAUSEMESH_", "GIT_"))
        } | {"PAUSEMESH_HOME": str(within / "home"), "PAUSEMESH_OPEN_BROWSER": "false"}

    async def create(self) -> None:
        (self.folder / "drafts").mkdir(parents=True)
        for name, content in _DRAFTS.items():
            (self.folder / "drafts" / name).write_bytes(content)
        (self.folder / ".env").write_bytes(b"TOKEN=demo\n")
        # If the temporary folder is inside one of the user's repositories, undo must not reach that one.
        if git := shutil.which("git"):
            await anyio.run_process([git, "init", "-q"], cwd=self.folder, env=self._env, check=False)

    def drafts(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.folder.glob("drafts/*")}

    async def hook(self, event: str, command: str) -> dict[str, Any]:
        """Send the hook one of Claude Code's events, and return its reply."""
        sent = {
            "hook_event_name": event,
            "session_id": "demo",
            "cwd": str(self.folder),
            "tool_name": "Bash",
            "tool_use_id": command,
            "tool_input": {"command": command},
        }
        printed = await self.pausemesh("hook", "claude-code", "--wait", "0s", input=json.dumps(sent).encode())
        return json.loads(printed.strip() or b"{}")

    async def pausemesh(self, *arguments: str, input: bytes | None = None) -> bytes:
        command = [sys.executable, "-m", "pausemesh.server", *arguments]
        done = await anyio.run_process(command, input=input, cwd=self.folder, env=self._env, check=False)
        if done.returncode:
            said = (done.stdout + done.stderr).decode("utf-8", "replace").strip()
            raise StepFailed(f"`pausemesh {arguments[0]}` exited with {done.returncode}. {said}")
        return done.stdout
