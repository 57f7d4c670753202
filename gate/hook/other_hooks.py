"""Looks for another `PermissionRequest` hook, which could say yes to a dialog with no person involved."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob
from itertools import pairwise
from typing import Any

from ...server.installed_hooks import OURS
from ..json_data import dict_at, list_at
from .host_io import host_process

_EVENT = "PermissionRequest"
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode")
_WITH_FRONT_MATTER = ("skills/*/SKILL.md", "commands/**/*.md", "agents/**/*.md")
_FRONT_MATTER = re.compile(r"(?s)\W*---(.*?)\n---")


def has_only_our_hook_beside_it(directory: str) -> bool:
    user = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    root = os.environ.get("CLAUDE_PROJECT_DIR") or directory
    project, options = os.path.join(root, ".claude"), list(_host_options())
    files = [os.path.join(each, "settings.json") for each in (user, project)]
    files += [os.path.join(project, "settings.local.json")]
    for each in filter(os.path.isabs, _MANAGED):
        files += _find(each, "managed-settings.json", "managed-settings.d/*.json")
    given = [value for name, value in options if name == "--settings"]
    files += [os.path.join(root, each) for each in given if not each.lstrip().startswith("{")]
    settings = [*map(_parsed, given), *(_parsed(_text(each)) for each in files)]
    groups = [group for each in settings for group in list_at(dict_at(each, "hooks"), _EVENT)]
    commands = [str(dict_at(hook).get("command")) for group in groups for hook in list_at(group, "hooks")]
    plugins = [os.path.join(root, value) for name, value in options if name == "--plugin-dir"]
    plugins += _installed_plugins(user)
    texts = [value for name, value in options if name == "--agents"]
    texts += [text for each in plugins for text in _plugin_hooks(each)]
    texts += [text for each in (user, project, *plugins) for text in _front_matter(each)]
    return bool(commands) and all(map(OURS.search, commands)) and not any(_EVENT in each for each in texts)


def _host_options() -> Iterator[tuple[str, str]]:
    import psutil

    with suppress(OSError, psutil.Error, StopIteration):
        for word, following in pairwise([*host_process().cmdline(), ""]):
            name, equals, value = word.partition("=")
            yield name, value if equals else following


def _installed_plugins(user: str) -> list[str]:
    plugins = dict_at(_parsed(_text(os.path.join(user, "plugins", "installed_plugins.json"))), "plugins")
    paths = (dict_at(each).get("installPath") for name in plugins for each in list_at(plugins, name))
    return [each for each in paths if isinstance(each, str)]


def _plugin_hooks(plugin: str) -> list[str]:
    """Its manifest may hold hooks, or name more files that do."""
    manifest = dict_at(_parsed(_text(os.path.join(plugin, ".claude-plugin", "plugin.json"))))
    named = ["hooks/hooks.json", manifest.get("hooks"), *list_at(manifest, "hooks")]
    return [
        _text(os.path.join(plugin, each)) if isinstance(each, str) else json.dumps(each) for each in named
    ]


def _front_matter(folder: str) -> list[str]:
    found = (_FRONT_MATTER.match(_text(each)) for each in _find(folder, *_WITH_FRONT_MATTER))
    return [each[1] for each in found if each]


def _find(folder: str, *patterns: str) -> list[str]:
    return [path for each in patterns for path in glob(os.path.join(escape(folder), each), recursive=True)]


def _text(path: str) -> str:
    with suppress(OSError, ValueError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()
    return ""


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return None
