import ast
import graphlib
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["core", "store", "adapters", "policy", "server", "library", "gate", "cli"]
"""Each may import only from those before it."""
PURE = {
    "__future__",
    "abc",
    "anyio",
    "builtins",
    "collections",
    "contextlib",
    "copy",
    "dataclasses",
    "datetime",
    "decimal",
    "difflib",
    "enum",
    "functools",
    "hashlib",
    "hmac",
    "importlib",
    "ipaddress",
    "itertools",
    "json",
    "jsonschema_rs",
    "math",
    "pausemesh",
    "pydantic",
    "pydantic_core",
    "re",
    "secrets",
    "shlex",
    "time",
    "typing",
    "typing_extensions",
    "unicodedata",
}


def nodes(folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    return [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]


def imports_by_file(folder):
    for file, node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from ((file, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ("pausemesh", *file.relative_to(ROOT).parts)[: -node.level] if node.level else ()
            yield from (
                (file, ".".join(filter(None, [*base, node.module, each.name]))) for each in node.names
            )


def imports(folder):
    """`python -m pausemesh.server` is the command line under another name, and nothing imports it."""
    return [name for file, name in imports_by_file(folder) if file.name != "__main__.py"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_before_it(folder):
    used = {name.split(".")[1] for name in imports(folder) if name.startswith("pausemesh.")}
    assert used <= set(FOLDERS[: FOLDERS.index(folder) + 1])


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_subfolders_have_no_import_cycle(folder):
    needs = {}
    for file, name in imports_by_file(folder):
        ours, theirs = file.parent.relative_to(ROOT).parts, tuple(name.split(".")[1:])
        shared = len(list(takewhile(bool, map(str.__eq__, ours, theirs))))
        if name.startswith("pausemesh.") and shared < min(len(ours), len(theirs)):
            needs.setdefault(ours[: shared + 1], set()).add(theirs[: shared + 1])
    assert graphlib.TopologicalSorter(needs).prepare() is None


def test_no_two_public_classes_share_a_name():
    classes = {
        (file, node.name)
        for folder in FOLDERS
        for file, node in nodes(folder)
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    }
    names = Counter(name for _, name in classes)
    assert [name for name, count in names.items() if count > 1] == [
        "Binding"
    ]  # The manual shows one for each protocol.


def test_core_imports_nothing_that_does_io():
    assert {
        n
        for n in imports("core")
        if n.split(".")[0] not in PURE and not n.startswith(("urllib.parse.", "pathlib.PurePath"))
    } == set()


def test_core_opens_nothing_and_reads_no_wall_clock():
    called = {ast.unparse(node.func) for _, node in nodes("core") if isinstance(node, ast.Call)}
    assert not called & {
        "open",
        "print",
        "input",
        "datetime.now",
        "datetime.utcnow",
        "datetime.today",
        "time.time",
    }
    assert not [
        name for name in called if name.startswith(("anyio.open", "anyio.connect", "anyio.run", "anyio.Path"))
    ]


def test_core_has_no_import_circle():
    needs = {}
    for file, node in nodes("core"):
        if isinstance(node, ast.ImportFrom) and node.level and file.name != "__init__.py":
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            found = [base, *(base / alias.name for alias in node.names)]
            needs.setdefault(file, set()).update(each.with_suffix(".py") for each in found)
    assert list(graphlib.TopologicalSorter(needs).static_order())


@pytest.mark.parametrize("folder", FOLDERS)
def test_nothing_is_used_that_early_releases_of_python_3_11_get_wrong(folder):
    """Debian 12 has 3.11.2.

    There a group with a possessive quantifier keeps part of a failed repeat: write `(?>(?:…)*)` instead.
    And what is raised inside `except*` leaves in a new group.
    """
    assert [
        f"{file.name}:{node.lineno}"
        for file, node in nodes(folder)
        if isinstance(node, ast.TryStar)
        or (isinstance(node, ast.Constant) and re.search(r"\)(?:[*+?]|\{[0-9,]+\})\+", str(node.value)))
    ] == []
