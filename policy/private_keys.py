"""Finds the private keys that a call would print, and so hand to the model."""

import os
import re
from collections.abc import Iterator

from .parts import CallPart, ParsedCall
from .places import paths_named
from .rules import RiskyText
from .shell.line import Command, Token, program_name

_NAMES_A_KEY = r"id_|\.ssh|key|\.pem|\.ppk|\.p8"
_SSH_KEY = r"id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|ssh_host_\w+_key"
_NO_KEY_IN_SSH_FOLDER = r".*\.pub|.*(?:config|known_hosts|authorized_keys|allowed_signers).*|rc|environment"
_TAKES_A_PATTERN = ("grep", "egrep", "rg", "sed", "awk")
_PRINTS_NO_INPUT = ("ssh-add", "ssh-keygen", "wc", "md5sum", "shasum", "sha256sum")
_HEAD_BYTES = 16_384


def printed_keys(call: ParsedCall, part: CallPart) -> Iterator[RiskyText]:
    if call.tool == "read" and part.file:
        yield from (
            RiskyText(path, _NAMES_A_KEY) for path in part.file.written + part.file.real if _is_key(path)
        )
        return
    command = part.command
    if any(
        each.command.fed_by == command and each.words and program_name(each.words[0].text) in _PRINTS_NO_INPUT
        for each in call.parts
    ):
        return
    for file in _printed_files(command):
        if any(map(_is_key, paths_named(call, command, file))):
            yield RiskyText(file.text, _NAMES_A_KEY)


def _printed_files(command: Command) -> list[Token]:
    program = program_name(command.words[0].text)
    operands = [each for each in command.arguments if not each.text.startswith("-")]
    if program not in _TAKES_A_PATTERN:
        return [*operands, *command.input_files]
    silent = r"-[a-zA-Z]*i|--in-place" if program == "sed" else r"-[a-zA-Z]*[lcq]|--(?:files|count|quiet)"
    if any(re.match(silent, each.text) for each in command.arguments):
        return []
    # The first operand is the pattern. With more options, a bare word may be one too.
    return [
        *(each for each in operands[1:] if "/" in each.text or each is operands[-1]),
        *command.input_files,
    ]


def _is_key(path: str) -> bool:
    """The name decides whether a file may be a key. If it can be read, its content has the last word."""
    folder, name = os.path.split(path.lower())
    if name == ".ssh":
        return True
    if os.path.basename(folder) == ".ssh":
        is_likely = not re.fullmatch(_NO_KEY_IN_SSH_FOLDER, name)
        return is_likely and (bool(re.fullmatch(_SSH_KEY, name)) or _holds_a_key(path) is not False)
    if re.fullmatch(_SSH_KEY, name):
        return True
    if not name.endswith((".pem", ".key", ".ppk", ".p8")):
        return False
    if (holds := _holds_a_key(path)) is not None:
        return holds
    return "pub" not in name and (not name.endswith(".pem") or "key" in name or "priv" in name)


def _holds_a_key(path: str) -> bool | None:
    """None if the file cannot be read."""
    if not os.path.isfile(path):  # Opening a named pipe would block.
        return None
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    # Rails keeps its master key as bare hexadecimal digits.
    return bool(re.search(rb"PRIVATE KEY|PuTTY-User-Key-File|\A[0-9a-f]{32,}\s*\Z", head))
