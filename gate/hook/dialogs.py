"""Claude Code's own permission dialog: when the hook may ask in it, and the files that follow each one.

A dialog involves up to four runs of the hook. `PreToolUse` records the question and answers "ask".
`PermissionRequest` waits beside the dialog for an answer from elsewhere (`beside_dialog.py`). `PostToolUse`
shows that the call ran, and `PostToolBatch` without it that it did not (`dialog_record.py`). They share
nothing but a private JSON file in the PauseMesh home, which is removed once the outcome is on record.
"""

import json
import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

from ..json_data import Data, dict_at, list_at, save_atomically
from .events import HookEvent
from .hosts import FORMATS

QUESTION_TOOL, PLAN_TOOL = "AskUserQuestion", "ExitPlanMode"

_TAKEN = ".taken"
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode")
_MOST_READ_OF_A_TRANSCRIPT = 2_000_000


class Dialog(NamedTuple):
    id: str
    """The question's."""
    key: str
    """From `key_of`. `PermissionRequest` has no call id to go by."""
    call_id: str | None
    """None for a prompt of the host's own that is relayed."""
    log_id: str | None
    transcript_size: int
    at: float
    told: str = ""
    """An edit and comments from elsewhere, which reach the model only after the tool."""
    edited_key: str | None = None
    ran: Data | None = None
    """Once the tool has run: its `action`, `answers` and `ending`. They are kept until they are on record."""


def key_of(event: HookEvent) -> str:
    """The host changes the input of a question or a plan when it is answered."""
    from hashlib import sha256

    name = event.body["tool_name"]
    stable = {QUESTION_TOOL: event.input.get("questions"), PLAN_TOOL: None}.get(name, event.input)
    return sha256(json.dumps([event.conversation, name, stable], sort_keys=True).encode("ascii")).hexdigest()


class Dialogs:
    def __init__(self, home: str) -> None:
        self._folder = os.path.join(home, "hook", "dialogs")

    def open(self, id: str, event: HookEvent, log_id: str | None) -> Dialog:
        size = 0
        with suppress(OSError, TypeError, ValueError):
            size = os.stat(event.body.get("transcript_path", "")).st_size
        os.makedirs(os.path.dirname(self._folder), mode=0o700, exist_ok=True)
        self.save(dialog := Dialog(id, key_of(event), event.call_id, log_id, size, time.time()))
        return dialog

    def all(self) -> list[Dialog]:
        """Oldest first."""
        found: list[Dialog] = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in (each for each in os.listdir(self._folder) if each.endswith(".json")):
                with suppress(OSError, ValueError, TypeError), open(f"{self._folder}/{name}", "rb") as file:
                    found.append(Dialog(**json.load(file)))
        return sorted(found, key=lambda each: each.at)

    def matching(self, event: HookEvent) -> list[Dialog]:
        if not (dialogs := [each for each in self.all() if each.ran is None]):
            return []
        key = key_of(event)
        if by_id := [each for each in dialogs if event.call_id and each.call_id == event.call_id]:
            return by_id
        return [
            each
            for each in dialogs
            if key in (each.key, each.edited_key) and not (each.call_id and event.call_id)
        ]

    def take(self, dialog: Dialog) -> bool:
        """Only one hook waits for a question, so that one approval never allows two calls that look alike."""
        with suppress(FileExistsError):
            os.mkdir(self.path(dialog) + _TAKEN)
            return True
        return False

    def path(self, dialog: Dialog) -> str:
        return os.path.join(self._folder, f"{dialog.id}.json")

    def save(self, dialog: Dialog) -> None:
        save_atomically(self.path(dialog), dialog._asdict())

    def remove(self, dialog: Dialog) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.path(dialog))
        with suppress(FileNotFoundError):
            os.rmdir(self.path(dialog) + _TAKEN)


def is_attended(event: HookEvent) -> bool:
    """Whether a person sits at Claude Code's terminal, and its dialog shows while a hook waits beside it."""
    variables = map(os.environ.get, ("CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_ENTRYPOINT"))
    # Another host that loads these hooks inherits the variables, if it was started from Claude Code.
    is_claude = event.format is FORMATS["claude-code"] and "prompt_id" in event.body
    return is_claude and tuple(variables) == ("1", "cli") and not event.body.get("agent_id")


def has_only_our_hook_beside_it(directory: str) -> bool:
    """Another `PermissionRequest` hook may answer yes to every dialog, with no person involved."""
    from ...server.installed_hooks import OURS

    user = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    project = os.path.join(os.environ.get("CLAUDE_PROJECT_DIR") or directory, ".claude")
    files = [os.path.join(each, "settings.json") for each in (user, project)]
    files += [os.path.join(project, "settings.local.json")]
    files += [os.path.join(each, "managed-settings.json") for each in _MANAGED if os.path.isabs(each)]
    plugins = dict_at(_read(os.path.join(user, "plugins", "installed_plugins.json")), "plugins")
    installed = (dict_at(each).get("installPath") for name in plugins for each in list_at(plugins, name))
    files += [os.path.join(each, "hooks", "hooks.json") for each in installed if isinstance(each, str)]
    groups = [
        group for each in files for group in list_at(dict_at(_read(each), "hooks"), "PermissionRequest")
    ]
    commands = [str(dict_at(hook).get("command")) for group in groups for hook in list_at(group, "hooks")]
    return bool(commands) and all(map(OURS.search, commands))


def _read(path: str) -> Any:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return json.load(file)
    return None


def seems_started(dialog: Dialog, event: HookEvent) -> bool:
    """Whether the transcript shows a Yes. That is undocumented, so it never lets a call run."""
    with suppress(OSError, TypeError, ValueError), open(event.body.get("transcript_path", ""), "rb") as file:
        file.seek(dialog.transcript_size)
        for line in file.read(_MOST_READ_OF_A_TRANSCRIPT).splitlines():
            if b'"call-started"' in line and (row := dict_at(json.loads(line))).get("type") == "call-started":
                is_alike = (row.get("name"), row.get("input")) == (event.body["tool_name"], event.input)
                if row.get("toolUseId") == dialog.call_id or (dialog.call_id is None and is_alike):
                    return True
    return False
