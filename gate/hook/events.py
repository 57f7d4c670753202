"""Translates a host's event into an action, and an approver's edit of that back into the host's input."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..json_data import Data, dict_at, list_at
from .hosts import HookFormat, HostTool

if TYPE_CHECKING:
    from ...policy.judging import Inspect, Verdict
    from ..policies import Policies

_PATCHED = r"(?m)^\s*\*\*\* (?:Add File|Update File|Delete File|Move to):(.+)$"
_REMARKS = ("description", "explanation", "goal")
"""Where the model describes its call. It rewrites these on a retry, so the action leaves them out."""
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
    """The message completes a sentence, and never quotes the event."""


class HookEvent(NamedTuple):
    format: HookFormat
    body: Data
    name: str
    """The host's name for the tool, or `SERVER/TOOL`."""
    input: Data
    cwd: str
    server: str | None = None

    @property
    def kind(self) -> str:
        return self.body["hook_event_name"]

    @property
    def is_before(self) -> bool:
        return self.kind.lower() == self.format.before.lower()

    @property
    def call_id(self) -> Any:
        return self.body.get("tool_use_id")

    @property
    def conversation(self) -> Any:
        return self.body.get("session_id") or self.body.get("conversation_id")

    @property
    def identity(self) -> list[Any]:
        """What the events before and after one call share. With no call id, it is the input as it ran."""
        return [self.format.title, self.conversation, self.call_id or [self.body["tool_name"], self.input]]

    @property
    def prompt_key(self) -> str:
        """What the host's own prompt for this call has in common with it. That has no call id."""
        from hashlib import sha256

        input = {name: value for name, value in self.input.items() if name not in _REMARKS or not self.tool}
        parts = [self.conversation, self.body.get("turn_id"), self.cwd, self.body["tool_name"], input]
        return sha256(json.dumps(parts, sort_keys=True).encode("ascii")).hexdigest()

    @property
    def host_name(self) -> str | None:
        """The host's name for the tool, if a rule may match that too."""
        return self.name if self.tool and self.tool.keeps_name else None

    @property
    def tool(self) -> HostTool | None:
        tool = self.format.tools.get(self.name)
        return None if self.name == "Monitor" and self.input.get("command") is None else tool

    @property
    def description(self) -> str | None:
        """The model's description of the call. For an unknown tool, such a field is just an argument."""
        said = next(filter(None, map(self.input.get, _REMARKS)), None)
        return said if self.tool and isinstance(said, str) else None

    def action(self, resolve: Callable[[str], str] = os.path.realpath) -> Data:
        """The call as `{name, arguments}`, in the names that all hosts share. Raises `UnreadableEvent`."""
        if (tool := self.tool) is None:
            return {"name": self.name, "arguments": self.input}

        def absolute(path: Any) -> str:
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
            found = {
                "command": command,
                "cwd": absolute(self.input.get(tool.place or "") or directory or "."),
            }
        elif tool.action == "edit":
            found = {
                "paths": list(
                    dict.fromkeys(map(absolute, (not tool.place and _edited_files(rest)) or [place]))
                )
            }
        elif tool.action == "read":
            several = cast("list[Any]", place) if isinstance(place, list) else None
            found = {"path": absolute(place) if several is None else list(map(absolute, several))}
        else:
            # Gemini CLI takes its URLs from the prompt. A rule's `when` treats a list of them as uncertain.
            given: Any = rest.get("url", re.findall(r"\S+://\S+", str(rest.get("prompt"))))
            urls = cast("list[Any]", given) if isinstance(given, list) else [given]
            found = {"url": urls[0] if len(urls) == 1 else urls}
        return {"name": tool.action, "arguments": found | rest | found}

    def arguments_schema(self) -> Data:
        """The schema for an approver's edit. They may change the text, but not the file or directory."""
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
        """An edit can be handed back to the host only if the action shows the field as the host gave it."""
        renamed: Mapping[str, str] = self.tool.renamed if self.tool else {}
        return any(renamed.get(each, each) == name and value == shown for each, value in self.input.items())

    def edited(self, arguments: Data) -> "HookEvent":
        """The event with the approved arguments written back into the host's input."""
        if (tool := self.tool) is None:
            return self._replace(input=arguments)
        action_names = {name: tool.renamed.get(name, name) for name in self.input}
        asked = self.action()["arguments"]
        changes = {
            name: arguments[shown]
            for name, shown in action_names.items()
            if shown in _EDITABLE and shown in arguments and self._is_editable(shown, asked.get(shown))
        }
        return self._replace(input=self.input | changes)


def _command_of(fields: Data) -> tuple[Any, Any]:
    """The shell line and its directory, if one is named. A VS Code task gives the line in pieces."""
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
        case _:
            return [dict_at(each).get("filePath") for each in list_at(fields, "replacements")]


def read_event(format: HookFormat, sent: bytes) -> HookEvent | None:
    """Parse the host's event. None if it is not about a tool call. Raises `UnreadableEvent`."""
    try:
        # Given bytes, `loads` removes the byte-order mark that Windows PowerShell may add.
        body: Any = json.loads(sent)
    except (ValueError, RecursionError):
        raise UnreadableEvent("it is not JSON" if sent.strip() else "standard input is empty") from None
    if not isinstance(body, dict):
        raise UnreadableEvent("it is not a JSON object")
    body = cast("Data", body)
    kind, name, given = body.get("hook_event_name"), body.get("tool_name"), body.get("tool_input")
    if not isinstance(kind, str) or not kind:
        raise UnreadableEvent("it has no `hook_event_name`")
    if kind == format.batch:
        return HookEvent(format, body, "", {}, "")
    if kind.lower() not in [each.lower() for each in format.events]:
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
    roots = list_at(body, "workspace_roots")
    cwd: Any = body.get("cwd") or (roots[0] if roots else os.getcwd())
    if not isinstance(cwd, str) or "\0" in cwd:
        raise UnreadableEvent("its `cwd` is not a directory")
    server, name = _server_and_name(body, name)
    return HookEvent(format, body, name, cast("Data", given), os.path.realpath(cwd), server)


def _server_and_name(body: Data, name: str) -> tuple[str | None, str]:
    match body:
        case {"mcp_context": {"server_name": str(server), "tool_name": str(tool)}}:
            pass
        case _ if not name.startswith("mcp__"):
            return None, name
        case {"mcp_server": {"name": str(server)}} if with_underscores(name).startswith(
            f"mcp__{with_underscores(server)}__"
        ):
            tool = name[len(f"mcp__{server}__") :]
        case _:
            server, _, tool = name.removeprefix("mcp__").partition("__")
    return server, f"{server}/{tool}"


def judge_event(
    policies: "Policies", event: HookEvent, inspect: "Inspect | None" = None
) -> "tuple[HookEvent, Verdict]":
    """Judge the event, and return it under the name that the rules know.

    Codex writes a server's `get-sum` as `get_sum`, so each name that it may have stood for is tried.
    """
    from ...policy.rules import DECISIONS

    spellings = [event]
    if event.server is not None and event.format.uses_underscores:
        tool = event.name[len(event.server) :]
        names = dict.fromkeys(event.server + tool.replace("_", each) for each in "_-.")
        spellings = [event._replace(name=name) for name in names]
    # Paths are passed as written, because a rule may name a link. The policy follows links itself.
    verdicts = [
        (
            each,
            policies.judge(each.action(str), host_name=event.host_name, directory=event.cwd, inspect=inspect),
        )
        for each in spellings
    ]
    return max(verdicts, key=lambda each: (bool(each[1].rules), DECISIONS.index(each[1].decision)))


def with_underscores(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)
