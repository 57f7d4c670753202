"""Whether Gemini CLI trusts the current folder. In any other it loads no hook, not even the user's own."""

import os
from contextlib import suppress
from pathlib import Path

from . import config_file
from .config_file import JSON_WITH_COMMENTS, ConfigError, ConfigFile

ADVICE = "Trust the folder when Gemini CLI asks, or with /permissions."
IN_GENERAL = (
    f"Gemini CLI loads no hook in a folder that it does not trust, so no call is judged there. {ADVICE}"
)


def distrust(settings: ConfigFile) -> str | None:
    """A sentence that names the current folder, if it is not trusted."""
    here = Path.cwd().resolve()
    if _is_trusted(settings, here):
        return None
    return f"Gemini CLI does not trust {here}, so it loads no hook there, and no call is judged."


def _is_trusted(settings: ConfigFile, folder: Path) -> bool:
    forced = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true" or forced == "false":
        return False
    with suppress(ConfigError):
        if forced == "true" or settings.object_at("security", "folderTrust").get("enabled") is False:
            return True
        listed = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or settings.path.with_name(
            "trustedFolders.json"
        )
        levels = config_file.load(Path(listed), JSON_WITH_COMMENTS).data
        # The longest entry that holds the folder decides.
        for entry in sorted(levels, key=len, reverse=True):
            root = Path(entry).parent if levels[entry] == "TRUST_PARENT" else Path(entry)
            if folder.is_relative_to(root.resolve()):
                return levels[entry] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
