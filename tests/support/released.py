"""The released Python names, flags, settings and routes. As a script, it records them for a new release."""

import dataclasses
import importlib
import inspect
import json
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

import click

FILE = Path(__file__).parent.parent / "fixtures" / "interfaces" / "released.json"

PACKAGES = [
    *("core", "store", "store.postgres", "store.pool"),
    *(f"adapters.{name}" for name in ("a2a", "ag_ui", "mcp", "client", "workspace")),
    *(f"server.{name}" for name in ("http", "http.a2a", "telemetry", "cli")),
]
SINGLES = [
    "server.settings.load_settings",
    "server.wiring.open_service",
    "server.snapshots.Snapshots",
    "server.notices.backlog",
]


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"pausemesh.{module}"), name)


def describe(thing):
    if get_origin(thing) is Literal:
        return {"values": list(get_args(thing))}
    if inspect.isclass(thing):
        members = {name: each for name, each in inspect.getmembers(thing) if not name.startswith("_")}
        ours = {n: each for n, each in members.items() if "pausemesh" in str(getattr(each, "__module__", ""))}
        fields = [each.name for each in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        properties = [name for name, each in members.items() if isinstance(each, property)]
        constructor = {"__init__": thing.__init__} if inspect.isfunction(thing.__init__) else {}
        return {
            "attributes": sorted({*fields, *properties, *getattr(thing, "__annotations__", ())}),
            "methods": {
                n: describe(each) for n, each in (constructor | ours).items() if inspect.isroutine(each)
            },
        }
    if inspect.isroutine(thing):
        parameters = inspect.signature(thing).parameters.values()
        return {
            "async": inspect.iscoroutinefunction(thing),
            "parameters": [[each.name, each.kind.name, _default(each)] for each in parameters],
        }
    return {}


def _default(parameter):
    if parameter.default is parameter.empty:
        return "optional" if "VAR" in parameter.kind.name else "required"
    plain = isinstance(parameter.default, str | int | float | tuple | None)
    return repr(parameter.default) if plain else "optional"


def breaks(old, new):
    """Where a program that was written against `old` could fail against `new`."""
    for key in ("values", "attributes"):
        yield from (f"{each} is gone" for each in old.get(key, ()) if each not in new.get(key, ()))
    for name, method in old.get("methods", {}).items():
        present = new.get("methods", {}).get(name)
        yield from (f"{name}: {how}" for how in (breaks(method, present) if present else ["it is gone"]))
    if old.get("async") != new.get("async"):
        yield "it is called another way"
    before, now = old.get("parameters", []), new.get("parameters", [])
    for place, parameter in enumerate(before):
        if parameter not in (
            now if parameter[1] in ("KEYWORD_ONLY", "VAR_KEYWORD") else now[place : place + 1]
        ):
            yield f"{parameter[0]} has changed"
    yield from (
        f"{each[0]} is new, and required" for each in now if each not in before and each[2] == "required"
    )


def commands(group=None, prefix=""):
    """Each command's flags, and its arguments in order."""
    group = group or find("server.cli.group.pausemesh")
    context, found = click.Context(group), {}
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            found |= commands(command, f"{name} ")
            continue
        options = [each for each in command.params if isinstance(each, click.Option)]
        found[prefix + name] = {
            "flags": sorted(flag for each in options for flag in (*each.opts, *each.secondary_opts)),
            "arguments": [each.required for each in command.params if each not in options],
        }
    return found


if __name__ == "__main__":
    exported = (f"{p}.{name}" for p in PACKAGES for name in importlib.import_module(f"pausemesh.{p}").__all__)
    recorded = json.loads(FILE.read_bytes()) | {
        "names": {path: describe(find(path)) for path in [*exported, *SINGLES]},
        "commands": commands(),
        "settings": list(find("server.settings.Settings").model_fields),
    }
    lines = [
        f' "{part}": {json.dumps(content, indent=1 if part == "routes" else None)}'
        for part, content in recorded.items()
    ]
    sys.stdout.write("{\n" + ",\n".join(lines).replace('}, "', '},\n  "') + "\n}\n")
