"""Where a call runs: its project, and the paths that a command's argument stands for."""

import os
import re

from .parts import ParsedCall
from .shell.line import Command, Token


def working_directory(call: ParsedCall) -> str:
    cwd = call.arguments.get("cwd")
    return os.path.abspath(_usable(cwd) if isinstance(cwd, str) and cwd else os.sep)


def project_root(call: ParsedCall) -> str:
    """The repository that holds the working directory, or else that directory."""
    folder = cwd = working_directory(call)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return cwd
    return folder


def paths_named(call: ParsedCall, command: Command, argument: Token) -> list[str]:
    """The absolute path from each directory that the command may run in. Globs and variables stay in it."""
    cwd = working_directory(call)
    return [
        os.path.normpath(
            os.path.join(cwd, *(_expanded(to) for to, worked in route if worked), _expanded(argument))
        )
        for route in command.routes
    ]


def _expanded(token: Token) -> str:
    return os.path.expanduser(re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", _usable(token.text)))


def _usable(name: str) -> str:
    """Without the characters that the system refuses in a path."""
    return name[:4096].replace("\0", "").encode("utf-8", "replace").decode()
