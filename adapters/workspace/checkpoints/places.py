"""Places whose contents are no loss: temporary folders, caches and build output."""

import os
import re

from ..sensitive import is_secret

_TEMPORARY = ("/tmp", "/private/tmp", "/var/tmp", "/private/var/folders", "/dev/shm")
_CACHES = (
    r"node_modules|__pycache__|\.venv|\.tox|\.nox|\.(pytest|mypy|ruff)_cache|\.hypothesis|htmlcov|\.DS_Store"
    r"|\.(next|nuxt|turbo|vite|parcel-cache|svelte-kit|angular|astro|expo|docusaurus|gradle|dart_tool)"
    r"|.*\.(egg-info|py[co]|tsbuildinfo)|\.eslintcache|\.coverage|DerivedData"
)
_BUILD_OUTPUT = (
    r"_?build(-.*)?|\.build|dist(-.*)?|out|\.output|target|bin|obj|coverage|venv|vendor|Pods|deps|_site"
    r"|gen|generated|\.?cache|\.?te?mp|logs?|cmake-build-.*|\.terraform|storybook-static"
    r"|test-results|playwright-report|.*\.(o|a|so|dylib|dll|exe|class|jar|wasm|whl|map|log|tmp|prof|test)"
)
_BUILD_OUTPUT_IF_IGNORED = ("public", "lib", "env", "site")
"""These just as often hold source or data, as `public/uploads` does."""


def is_cache(name: str) -> bool:
    """Whether a file or folder of this name can be made again, wherever it is."""
    return bool(re.fullmatch(_CACHES, name))


def is_build_output(ignored: str, inside: str = "") -> bool:
    """Whether a path that git ignores, or one `inside` it, is build output. Data or a credential is not."""
    if is_secret(path := f"{ignored}/{inside}".rstrip("/")):
        return False
    return ignored.rpartition("/")[2] in _BUILD_OUTPUT_IF_IGNORED or any(
        is_cache(name) or re.fullmatch(_BUILD_OUTPUT, name) for name in path.split("/")
    )


def is_inside(path: str, folder: str) -> bool:
    """A folder counts as inside itself."""
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def temporary_roots() -> set[str]:
    named = filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP")))
    return {os.path.realpath(each) for each in (*_TEMPORARY, *named) if os.path.isabs(each)}


def is_temporary(path: str, project: str | None) -> bool:
    """The project and the home directory are never temporary, wherever they are. Nor is /tmp itself."""
    roots = temporary_roots()
    if path in roots or not (around := [root for root in roots if is_inside(path, root)]):
        return False
    home = os.path.realpath(os.path.expanduser("~"))
    # On Windows the temporary folder is within the home directory.
    if is_inside(home, path) or (is_inside(path, home) and is_inside(home, max(around, key=len))):
        return False
    return project is None or not (is_inside(path, project) or is_inside(project, path))
