"""The hosts' hook formats: a table for each, and what reads an event by it.

The hook imports this for every tool call, so it imports nothing slow.
"""

from . import claude_code, codex, gemini
from .formats import Format

FORMATS: dict[str, Format] = {
    "claude-code": claude_code.FORMAT,
    "codex": codex.FORMAT,
    "gemini": gemini.FORMAT,
}
