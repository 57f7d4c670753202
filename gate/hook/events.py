"""A host's event as an action, and an approver's edit of that action as the host's input."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from .hosts import Data, Format, Tool

_PATCHED = r"(?m)^\s*\*\*\* (?:Add File|Update File|Delete File|Move to):(.+)$"
_REMARKS = ("description", "explanation", "goal")
"""The model's own words on a call, which it writes anew on a retry."""
_TEXT, _SWITCH = {"type": "string"}, {"type": "boolean"}
_REPLACEMENT = {
    "type": "object",
    "properties": {"old_string": _TEXT, "new_string": _TEXT, "replace_all": _SWITCH},
    "required": ["old_string", "new_string"],
    "additionalProperties": False,
}
_EDITABLE: dict[str, Data] = {
    **dict.fromkeys(("command", "patch", "url"), _TEXT | {"minLength": 1}),
    **dict.fromkeys(("content", "old_string", "new_string", "new_source"), _TEXT),
    "replace_all": _SWITCH,
    "edits": {"type": "array", "items": _REPLACEMENT, "minItems": 1},
}


class UnreadableEvent(Exception):
    """Why, as the end of a sentence. It never quotes the event."""


class HookEvent(NamedTuple):
    format: Format
    body: Data
    name: str
    """The host's name for the tool, or `SERVER/TOOL`."""
    input: Data
    cwd: str
    server: str | None = None

    @property
    def is_before(self) -> bool:
        return self.body["hook_event_name"].lower() == self.format.before.lower()

    @property
    def call_id(self) -> Any:
        return self.body.get("tool_use_id")

    @property
    def conversation(self) -> Any:
        return self.body.get("session_id") or self.body.get("conversation_id")

    @property
    def tool(self) -> Tool | None:
        tool = self.format.tools.get(self.name)
        return None if self.name == "Monitor" and self.input.get("command") is None else tool

    @property
    def description(self) -> str | None:
        """The model's words on a command. In another tool, a field of this name is an argument like any."""
        said = next(filter(None, map(self.input.get, _REMARKS)), None)
        return said if self.tool and isinstance(said, str) else None

    def action(self, resolve: Callable[[str], str] = os.path.realpath) -> Data:
        """Raises `UnreadableEvent`."""
        if (tool := self.tool) is None:
            return {"name": self.name, "arguments": self.input}

        def whole(path: Any) -> str:
            if not isinstance(path, str) or not path or "\0" in path:
                raise UnreadableEvent(f"its {self.name} call names no file")
            return resolve(os.path.join(self.cwd, os.path.expanduser(path)))

        rest = {
            tool.renamed.get(name, name): value
            for name, value in self.input.items()
            if value is not None and name not in (tool.place, *_REMARKS)
        }
        place: Any = self.input.get(tool.place or "") or rest.get("path") or (tool.searches and ".")
        found: Data
        if tool.action == "shell":
            command, directory = _command_of(rest)
            if not isinstance(command, str):
                raise UnreadableEvent(f"its {self.name} call has no command")
            found = {"command": command, "cwd": whole(self.input.get(tool.place or "") or directory or ".")}
        elif tool.action == "edit":
            found = {
                "paths": list(dict.fromkeys(map(whole, (not tool.place and _edited_files(rest)) or [place])))
            }
        elif tool.action == "read":
            several = cast("list[Any]", place) if isinstance(place, list) else None
            found = {"path": whole(place) if several is None else list(map(whole, several))}
        else:
            # Gemini CLI takes its addresses from the prompt. To a rule's `when`, a list is in doubt.
            given: Any = rest.get("url", re.findall(r"\S+://\S+", str(rest.get("prompt"))))
            urls = cast("list[Any]", given) if isinstance(given, list) else [given]
            found = {"url": urls[0] if len(urls) == 1 else urls}
        return {"name": tool.action, "arguments": found | rest | found}

    def arguments_schema(self) -> Data:
        """The edits that can be handed back to the host: of the text, and not of where it applies."""
        asked: Data = self.action()["arguments"]
        if self.tool is None:
            return {"type": "object", "required": list(asked) if self.format.merges_edits else []}
        properties = {
            name: (self._is_editable(name, value) and _EDITABLE.get(name)) or {"const": value}
            for name, value in asked.items()
        }
        return {
            "type": "object",
            "properties": properties,
            "required": list(asked),
            "additionalProperties": False,
        }

    def _is_editable(self, name: str, shown: Any) -> bool:
        """Only a field that the action shows as the host gave it."""
        renamed: Mapping[str, str] = self.tool.renamed if self.tool else {}
        return any(renamed.get(each, each) == name and value == shown for each, value in self.input.items())

    def edited(self, arguments: Data) -> "HookEvent":
        if (tool := self.tool) is None:
            return self._replace(input=arguments)
        ours = {name: tool.renamed.get(name, name) for name in self.input}
        asked = self.action()["arguments"]
        changes = {
            name: arguments[it]
            for name, it in ours.items()
            if it in _EDITABLE and it in arguments and self._is_editable(it, asked.get(it))
        }
        return self._replace(input=self.input | changes)


def _command_of(fields: Data) -> tuple[Any, Any]:
    """The shell line, and any directory that is named with it. VS Code's tasks give both in parts."""
    match fields:
        case {"task": {"command": str(command), **task}}:
            words: Any = task.get("args") or ()
            return " ".join([command, *map(str, words)]), fields.get("workspaceFolder")
        case _:
            return fields.get("command"), fields.get("cwd")


def _edited_files(fields: Data) -> list[Any]:
    match fields:
        case {"patch": patch}:
            return [each.strip() for each in re.findall(_PATCHED, str(patch))]
        case {"replacements": [*replacements]}:
            return [
                cast("Data", each).get("filePath") if isinstance(each, dict) else None
                for each in replacements
            ]
        case _:
            return []


def read_event(format: Format, sent: bytes) -> HookEvent | None:
    """None if it is about no tool call. Raises `UnreadableEvent`."""
    try:
        # Windows PowerShell may put a byte-order mark first, which this takes off.
        body: Any = json.loads(sent)
    except (ValueError, RecursionError):
        raise UnreadableEvent("it is not JSON" if sent.strip() else "standard input is empty") from None
    if not isinstance(body, dict):
        raise UnreadableEvent("it is not a JSON object")
    body = cast("Data", body)
    kind, name, given = body.get("hook_event_name"), body.get("tool_name"), body.get("tool_input")
    if not isinstance(kind, str) or not kind:
        raise UnreadableEvent("it has no `hook_event_name`")
    if kind.lower() not in [each.lower() for each in (format.before, *format.after)]:
        if name is None and "tool" not in kind.lower():
            return None
        raise UnreadableEvent(f"it is not {format.title}'s {format.before} or {format.after[0]}")
    if not isinstance(name, str) or not name:
        raise UnreadableEvent("it has no `tool_name`")
    if not isinstance(given, dict):
        if name in format.tools or "tool_input" not in body:
            raise UnreadableEvent("its `tool_input` is not an object")
        given = {} if given is None else {"input": given}
    # Cursor leaves `cwd` empty, and starts a user's hook outside the project.
    roots: Any = body.get("workspace_roots")
    cwd: Any = body.get("cwd") or (
        cast("Any", roots[0]) if roots and isinstance(roots, list) else os.getcwd()
    )
    if not isinstance(cwd, str) or "\0" in cwd:
        raise UnreadableEvent("its `cwd` is not a directory")
    server, name = _named(body, name)
    return HookEvent(format, body, name, cast("Data", given), os.path.realpath(cwd), server)


def _named(body: Data, name: str) -> tuple[str | None, str]:
    match body:
        case {"mcp_context": {"server_name": str(server), "tool_name": str(tool)}}:
            pass
        case _ if not name.startswith("mcp__"):
            return None, name
        case {"mcp_server": {"name": str(server)}} if respelled(name).startswith(
            f"mcp__{respelled(server)}__"
        ):
            tool = name[len(f"mcp__{server}__") :]
        case _:
            server, _, tool = name.removeprefix("mcp__").partition("__")
    return server, f"{server}/{tool}"


def respelled(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)
