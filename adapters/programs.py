"""Starting another's program: without our key, and on Windows, which by itself finds only `.exe` files."""

import errno
import ntpath
import os
import re
from collections.abc import Sequence
from pathlib import Path

# A batch file's arguments go through cmd.exe, and no quoting keeps these from it.
_READ_BY_CMD = re.compile(r'[&|<>^%!"\r\n]')


def environment_without_key() -> dict[str, str]:
    """Ours without the API key, under any name: what was approved is the command, and not its use of that."""
    keys = {value.strip() for name, value in os.environ.items() if name.upper() == "PAUSEMESH_API_KEY"} - {""}
    return {name: value for name, value in os.environ.items() if value.strip() not in keys}


def windows_command(argv: Sequence[str], cwd: str) -> list[str]:
    """With the program found by PATHEXT. Raises OSError if an argument would not stay text."""
    program, *arguments = argv
    endings = [each.lower() for each in os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").split(";") if each]
    names = [program] if program.lower().endswith(tuple(endings)) else [program + each for each in endings]
    # Never the working directory for a bare name: what was approved is the program that the user knows.
    folders = [cwd] if ntpath.dirname(program) else [each for each in os.get_exec_path() if each]
    files = (Path(folder, name) for folder in folders for name in names)
    program = next((str(file) for file in files if file.is_file()), program)
    if program.lower().endswith((".bat", ".cmd")) and any(map(_READ_BY_CMD.search, arguments)):
        raise OSError(
            errno.EINVAL, 'a batch file takes no argument with any of & | < > ^ % ! " or a new line'
        )
    return [program, *arguments]
