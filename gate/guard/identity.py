"""Which server a call is for: as the person sees it, and as a digest that tells staging from production."""

import hmac
import json
import os
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...core.masking import MASK, masked
from ...core.text import shorten, visible

_LONGEST_COMMAND = 500
_SALT_FILE = "guard-salt"
# These change with each conversation or terminal, and say nothing of what a server acts on.
_PER_CONVERSATION = re.compile(
    r"""CLAUDECODE | CLAUDE_PID | CLAUDE_CODE_(\w*SESSION\w*|MESSAGING_\w+|CHILD_\w+)
      | CLAUDE_CODE_(SSE_PORT|ENTRYPOINT|EXECPATH)
      | AI_AGENT | CODEX_(THREAD|SESSION)_ID | GEMINI_(SESSION_ID|CLI_IDE_\w+) | CURSOR_TRACE_ID | VSCODE_\w+
      | _ | SHLVL | (OLD)?PWD | COLUMNS | LINES | WINDOWID | STY | TMUX(_PANE)? | GPG_TTY
      | (TERM|ITERM|XDG|SECURITY|SHELL)_?SESSION_?ID | WT_SESSION | SSH_(CLIENT|CONNECTION|TTY)
      | (KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME_TERMINAL)_\w+
      | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class GuardedServer:
    name: str
    address: Sequence[str] = field(repr=False)
    """Its command, or its URL alone."""
    directory: str | None
    settings: Mapping[str, str] = field(repr=False)
    """The environment of a command, or the headers for a URL."""

    @property
    def scope(self) -> str:
        words = masked(list(self.address), eager=True)
        shown = shorten(" ".join(w if MASK in w else shlex.quote(w) for w in words), _LONGEST_COMMAND)
        place = f" (in {self.directory})" if self.directory else ""
        return visible(f"{self.name}: {shown}{place}", one_line=True)

    def digest(self, home: Path) -> str:
        """Of all that the scope leaves out. It is salted, so that nobody can guess a password from it."""
        lasting = {
            name: value for name, value in self.settings.items() if not _PER_CONVERSATION.fullmatch(name)
        }
        text = json.dumps([self.address, lasting], sort_keys=True)
        return hmac.new(_salt(home), text.encode("ascii"), "sha256").hexdigest()[:32]


def _salt(home: Path) -> bytes:
    """Guards start side by side, so the file gets its name only once it is whole, and only the first does.

    If it cannot be kept, an approval serves only this process.
    """
    from tempfile import NamedTemporaryFile

    path, fresh = home / _SALT_FILE, secrets.token_bytes(32)
    with suppress(OSError):
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=home) as file:
                file.write(fresh)
                file.flush()
                os.link(file.name, path)
    with suppress(OSError):
        return path.read_bytes() or fresh
    return fresh
