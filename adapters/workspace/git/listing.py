"""What folders hold besides plain files, which git reports by itself."""

import os
import re
from typing import NamedTuple

from .. import reading
from .checkout import Checkout

# In `ls-files -svz`. One match takes a whole run of entries in the same folder.
_FOLDERS = re.compile(rb"\t([^\0]*)/[^\0/]*+(?>(?:\0[^\t]*+\t\1/[^\0/]*+)*)")


class Listing(NamedTuple):
    empty: bool
    others: list[os.DirEntry[str]]


def of(folder: str) -> Listing:
    with os.scandir(folder) as listing:
        entries = list(listing)
    return Listing(not entries, [each for each in entries if not each.is_file(follow_symlinks=False)])


def of_tracked(checkout: Checkout, listed: bytes) -> dict[str, Listing]:
    """The folders that the index names: those can be listed before git has said what is ignored."""
    tracked = set[str]()
    for folder in map(os.fsdecode, _FOLDERS.findall(listed)):
        while folder and folder not in tracked:
            tracked.add(folder)
            folder = folder.rpartition("/")[0]
    found: dict[str, Listing] = {}
    root, waiting = f"{checkout.root}/", [checkout.prefix]
    while waiting:
        folder = waiting.pop()
        try:
            found[folder] = of(root + folder)
            for entry in found[folder].others:
                path = f"{folder}/{entry.name}" if folder else entry.name
                if (
                    path in tracked
                    and entry.is_dir(follow_symlinks=False)
                    and not reading.is_link(entry.path)
                ):
                    waiting.append(path)
        except OSError:
            continue  # The scan tries again, and says why.
    return found
