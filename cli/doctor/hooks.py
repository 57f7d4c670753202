"""Checks of our hook in each coding agent: whether it blocks a call, and whether the host would skip it."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import anyio.to_thread

from ...gate.hook.hosts import FORMATS
from ...policy import builtin
from ...policy.rules import Policy
from ...server.settings import Settings
from ..install import config_file, gemini_trust, hooks
from ..install.config_file import JSON, JSON_WITH_COMMENTS, TOML, ConfigError, ConfigFile, Data, Syntax
from ..install.hosts import HOSTS
from . import gates
from .findings import Finding, Installation, fault, ok, warning

_MANAGED = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}


async def check_hooks(installation: Installation) -> list[Finding]:
    def findings() -> list[Finding]:
        return [each for name in hooks.SETTINGS for each in _findings(name, installation.settings)]

    return await anyio.to_thread.run_sync(findings)


def _findings(name: str, settings: Settings | None) -> Iterator[Finding]:
    host, format = HOSTS[name], FORMATS[name]
    config = host.config(sys.platform)
    path = hooks.SETTINGS[name].file(config)
    who, again = f"{host.title}'s hook", f"Run: pausemesh install {name} --hook"
    try:
        file = config_file.load(path, host.syntax if path == config else JSON)
        found = {event: list(hooks.found(file, event)) for event in (format.before, *format.after)}
    except ConfigError as error:
        with suppress(OSError):
            if b"pausemesh" in path.read_bytes():
                yield fault(f"{error}, so {host.title} may run no hook.", "Put that right.")
        return
    if not any(found.values()):
        return
    problems = [fault(f"{who} is switched off: {why}.", "Take that out.") for why in _switches(name, file)]
    if name == "codex" and not _is_trusted(file, config):
        said = f"{who} is not trusted, or has changed since, so Codex skips it."
        problems.append(fault(said, "Start Codex, and trust it in /hooks."))
    if name == "gemini" and (distrust := gemini_trust.distrust(file)):
        problems.append(warning(distrust, gemini_trust.ADVICE))
    if not found[format.before]:
        problems.append(fault(f"{who} is missing from {format.before}, so no call is judged.", again))
    for _, group, hook in found[format.before][:1]:
        pinned, command = hooks.unpinned(hook["command"])
        problems += [fault(f"{who} {why}.", again) for why in _gaps(name, group, hook)]
        problems += gates.check_settings(who, pinned, settings, partial(_rules, who))
        if not gates.denies(_in_a_shell(name, command), _trial_event(name)):
            problems.append(fault(f"{who} is missing its program, or did not block a trial call.", again))
    if silent := [event for event in format.after if not found[event]]:
        problems.append(warning(f"{who} is missing from {silent[0]}, so no outcome is recorded.", again))
    yield from problems
    if not any(each.status == "fault" for each in problems):
        yield ok(f"{who} blocked a trial call.")


def _gaps(name: str, group: Data, hook: Data) -> Iterator[str]:
    """Each way in which a host runs the tool although the hook has not allowed it."""
    if group.get("matcher") not in (None, "", "*", ".*") or hook.get("if"):
        yield "sees only some of the tools"
    if hook.get("async") or hook.get("asyncRewake"):
        yield "runs in the background, so the call does not wait for it"
    if "exit 2" not in hook["command"]:
        yield "lets a call run if its program is missing or is killed"
    timeout, wait = hook.get("timeout"), hooks.wait_of(hook)
    longest = 2**31 * hooks.SETTINGS[name].units_a_second // 1000
    if not isinstance(timeout, int | float) or not hooks.least_timeout(name, wait) < timeout < longest:
        yield f"has a time-out that does not outlast its wait of {wait}, after which the call may run"


def _rules(who: str, policy: Policy) -> Iterator[Finding]:
    asking = [
        rule
        for rule in (*policy.rules, *builtin.in_force(policy))
        if rule.decision != "allow" and rule.matchers.read_only is None
    ]
    if policy.default == "allow" and not asking:
        yield warning(
            f"{who} has no rule of the policy to ask by.", "Add one, or switch the built-in rules on."
        )
    if not policy.protect:
        said = f"{who} lets an agent approve its own calls: the policy has `protect = false`."
        yield warning(said, "Take that line out.")


def _switches(name: str, file: ConfigFile) -> Iterator[str]:
    """The user's settings, and those of the project that `doctor` is run in."""
    folders = [Path.cwd(), *Path.cwd().parents]
    switches: list[tuple[list[Path], Syntax, tuple[str, ...], object]]
    if name == "claude-code":
        managed = [Path(_MANAGED.get(sys.platform, "/etc/claude-code"), "managed-settings.json")]
        own = [each / ".claude" / f"settings{kind}.json" for each in folders for kind in ("", ".local")]
        switches = [
            ([file.path, *own, *managed], JSON, ("disableAllHooks",), True),
            (managed, JSON, ("allowManagedHooksOnly",), True),
        ]
    elif name == "codex":
        own = [file.path.with_name("config.toml"), *(each / ".codex/config.toml" for each in folders)]
        switches = [(own, TOML, ("features", each), False) for each in ("hooks", "codex_hooks")]
    else:
        own = [file.path, *(each / ".gemini/settings.json" for each in folders)]
        switches = [(own, JSON_WITH_COMMENTS, ("hooksConfig", "enabled"), False)]
        ours = [hook.get("name") or hook["command"] for _, _, hook in hooks.found(file, "BeforeTool")]
        for path in dict.fromkeys(own):
            listed = _value(path, JSON_WITH_COMMENTS, "hooksConfig", "disabled")
            if isinstance(listed, list) and any(each in listed for each in ours):
                yield f"{path} names it in `hooksConfig.disabled`"
    for paths, syntax, names, off in switches:
        for path in dict.fromkeys(paths):
            if _value(path, syntax, *names) is off:
                yield f"{path} sets `{'.'.join(names)}` to {json.dumps(off)}"


def _value(path: Path, syntax: Syntax, *names: str) -> Any:
    with suppress(ConfigError):
        return config_file.load(path, syntax).object_at(*names[:-1]).get(names[-1])
    return None


def _is_trusted(file: ConfigFile, config: Path) -> bool:
    return any(
        _value(config, TOML, "hooks", "state", place, "trusted_hash") == digest
        and _value(config, TOML, "hooks", "state", place, "enabled") is not False
        for place, digest in codex_digests(file)
    )


def codex_digests(file: ConfigFile) -> Iterator[tuple[str, str]]:
    """Codex keeps a digest of each hook that the user has trusted, under the hook's place in its file."""
    for (outer, inner), group, hook in hooks.found(file, "PreToolUse"):
        whole = {"timeout": 600, "async": False} | hook
        identity = {"event_name": "pre_tool_use", "matcher": group.get("matcher"), "hooks": [whole]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = sha256(text.encode("utf-8", "replace")).hexdigest()
        for path in (file.path, file.path.resolve()):
            yield f"{path}:pre_tool_use:{outer}:{inner}", f"sha256:{digest}"


def _in_a_shell(name: str, command: str) -> list[str]:
    if hooks.uses_powershell(name, sys.platform):
        return ["powershell", "-NoProfile", "-Command", command]
    return ["sh" if os.name == "posix" else "bash", "-c", command]


def _trial_event(name: str) -> bytes:
    format = FORMATS[name]
    shell = next(tool for tool, known in format.tools.items() if known.action == "shell")
    event = {"hook_event_name": format.before, "tool_name": shell, "tool_input": {"command": "echo trial"}}
    return json.dumps(event | {"cwd": str(Path.cwd())}).encode()
