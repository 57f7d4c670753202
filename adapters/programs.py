"""Prepares to start a user's program: removes our API key, and finds the program on Windows."""

import errno
import ntpath
import os
import re
from collections.abc import Sequence
from pathlib import Path

# cmd.exe interprets these in a batch file's arguments, however they are quoted.
_READ_BY_CMD = re.compile(r'[&|<>^%!"\r\n]')


def environment_without_key() -> dict[str, str]:
    """Drop every variable that contains the API key. Approving a command does not approve its use of that."""
    keys = {value.strip() for name, value in os.environ.items() if name.upper() == "PAUSEMESH_API_KEY"} - {""}
    return {name: value for name, value in os.environ.items() if value.strip() not in keys}


def windows_command(argv: Sequence[str], cwd: str) -> list[str]:
    """Find the program by PATHEXT, since Windows finds only `.exe` files by itself.

    Raises OSError if cmd.exe would interpret an argument.
    """
    program, *arguments = argv
    endings = [each.lower() for each in os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").split(";") if each]
    names = [program] if program.lower().endswith(tuple(endings)) else [program + each for each in endings]
    # A bare name is never looked up in the working directory: the user approved the program they know.
    folders = [cwd] if ntpath.dirname(program) else [each for each in os.get_exec_path() if each]
    files = (Path(folder, name) for folder in folders for name in names)
    program = next((str(file) for file in files if file.is_file()), program)
    if program.lower().endswith((".bat", ".cmd")) and any(map(_READ_BY_CMD.search, arguments)):
        raise OSError(
            errno.EINVAL, 'a batch file takes no argument with any of & | < > ^ % ! " or a new line'
        )
    return [program, *arguments]
