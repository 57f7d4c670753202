"""Checks of the hook and the guard in each host: that they start, block a call, and cannot be bypassed."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...gate.hook.hosts import FORMATS
from ...gate.hook.other_hooks import has_only_our_hook_beside_it
from ...gate.json_data import Data, dict_at
from ...policy import builtin
from ...policy.file import policy_file
from ...policy.rules import Policy, PolicyError
from ...server.home import DEFAULT_HOME, KEY_VARIABLE, PREFIX, SettingsError, read_config
from ...server.installed_hooks import codex_digest
from ...server.settings import Settings
from ..install import config_file, guards, hooks, hosts
from ..install.config_file import JSON, JSON_WITH_COMMENTS, TOML, ConfigError, ConfigFile, Syntax
from ..install.entries import arguments_of, url_of
from ..install.guards import guard_arguments, unwrapped
from ..install.hosts import HOSTS, HostApp
from .findings import Finding, Installation, fault, ok, warning, with_ok_unless_faulty

_TRIAL_SECONDS = 60

_MANAGED = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}

# A server that replies to every request with an empty result, so that a call which gets through shows.
_STAND_IN = (
    "import json, sys\n"
    "for line in sys.stdin: print(json.dumps({'jsonrpc': '2.0', 'id': json.loads(line)['id'], 'result': {}}))"
)


def _denies_trial_call(command: Sequence[str], sent: bytes) -> bool:
    """Whether `command` refuses the call in `sent`, in a scratch home whose policy denies everything."""
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    with tempfile.TemporaryDirectory(prefix="pausemesh-doctor-", ignore_cleanup_errors=True) as home:
        Path(home, "policy.toml").write_text('default = "deny"', encoding="utf-8")
        try:
            done = subprocess.run(
                command,
                input=sent,
                capture_output=True,
                env=env | {PREFIX + "HOME": home},
                timeout=_TRIAL_SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return False
    return b"the policy denies" in done.stdout


def _check_gate_settings(
    who: str, env: Data, settings: Settings | None, check_rules: Callable[[Policy], Iterator[Finding]]
) -> Iterator[Finding]:
    """Check the gate's settings and policy. `env` is what the host's config sets for it.

    With a team's server, `check_rules` is skipped, because the team's rules apply too.
    """
    home = Path(os.path.expanduser(env.get(PREFIX + "HOME") or DEFAULT_HOME))  # noqa: PTH111 - it never raises
    try:
        written = read_config(str(home / "config.toml"))
        given, url = (env.get(PREFIX + each.upper()) or written.get(each) for each in ("policy", "url"))
        policy = policy_file(home, given and os.path.expanduser(given)).read() or builtin.NO_FILE  # noqa: PTH111
    except (PolicyError, SettingsError) as error:
        yield fault(f"{who} blocks every call. {error}", "Fix that.")
        return
    if settings and (home != settings.home or bool(url) != bool(settings.url)):
        said = f"{who} has another home or server than this shell, so you may not see its pauses here."
        yield warning(said, f"Give {PREFIX}HOME and {PREFIX}URL the same values here and in its entry.")
    if copies := builtin.copied_rule_names(policy):
        said = f"{policy.source} repeats built-in rules, so no `allow` can lift them: {', '.join(copies)}."
        yield warning(said, "Delete those rules from it. The built-in rules apply without a copy.")
    if not url:
        yield from check_rules(policy)
    elif not (written.get("api_key") or env.get(PREFIX + "API_KEY") or env.get(KEY_VARIABLE)):
        said = f"{who} has no API key, unless the host passes one on."
        yield warning(said, f"Put `api_key` in {home / 'config.toml'}.")


def check_hooks(installation: Installation) -> list[Finding]:
    return [each for name in hooks.SETTINGS for each in _check_hook(name, installation.settings)]


def _check_hook(name: str, settings: Settings | None) -> Iterator[Finding]:
    host, format = HOSTS[name], FORMATS[name]
    config = host.config(sys.platform)
    path = hooks.SETTINGS[name].file(config)
    who, again = f"{host.title}'s hook", f"Run: pausemesh install {name} --hook"
    try:
        file = config_file.load(path, host.syntax if path == config else JSON)
        found = {event: list(hooks.our_hooks(file, event)) for event in format.events}
    except ConfigError as error:
        with suppress(OSError):
            if b"pausemesh" in path.read_bytes():
                yield fault(f"{error}, so {host.title} may run no hook.", "Fix that.")
        return
    if not any(found.values()):
        return
    problems = [
        fault(f"{who} is switched off: {why}.", "Remove that setting.")
        for why in _disabling_settings(name, file)
    ]
    if name == "codex" and not _codex_trusts(file, config):
        said = f"{who} is not trusted, or has changed since, so Codex skips it."
        problems.append(fault(said, "Start Codex, and trust it in /hooks."))
    if name == "gemini" and not _gemini_trusts(file, here := Path.cwd().resolve()):
        said = f"Gemini CLI does not trust {here}, so it loads no hook there, and no call is judged."
        problems.append(warning(said, hooks.GEMINI_TRUST_ADVICE))
    if not found[format.before]:
        problems.append(fault(f"{who} is missing from {format.before}, so no call is judged.", again))
    for _, group, hook in found[format.before][:1]:
        pinned, command = hooks.split_pinned(hook["command"])
        problems += [fault(f"{who} {why}.", again) for why in _hook_gaps(name, group, hook)]
        problems += _check_gate_settings(who, pinned, settings, partial(_check_hook_rules, who))
        if not _denies_trial_call(_in_a_shell(name, command), _trial_event(name)):
            problems.append(fault(f"{who} is missing its program, or did not block a trial call.", again))
    if silent := [event for event in format.after if not found[event]]:
        problems.append(warning(f"{who} is missing from {silent[0]}, so no outcome is recorded.", again))
    if absent := [event for event in (format.prompt, format.batch) if event and not found[event]]:
        effect = (
            "it asks again after an approval"
            if format.prompts_after_approval
            else "its own dialog is not fully used"
        )
        problems.append(warning(f"{who} is missing from {absent[0]}, so {effect}.", again))
    elif format.prompt and not format.prompts_after_approval:
        problems += _check_dialog(who, found[format.prompt][0][2], settings, again)
    yield from with_ok_unless_faulty(problems, f"{who} blocked a trial call.")


def _check_dialog(who: str, hook: Data, settings: Settings | None, again: str) -> Iterator[Finding]:
    if hook.get("timeout") != hooks.LONGEST_WAIT.total_seconds() or hook.get("async"):
        yield warning(
            f"{who} stops waiting beside the dialog too early, which withdraws its question.", again
        )
    if not has_only_our_hook_beside_it(str(Path.cwd())):
        said = f"{who} does not use the dialog, since another PermissionRequest hook could answer that."
        yield warning(said, "Remove that hook, or answer with: pausemesh watch")
    if settings and settings.relay_prompts and settings.url:
        yield warning("`relay_prompts` has no effect with a team's server.", "Remove it, or `url`.")


def _hook_gaps(name: str, group: Data, hook: Data) -> Iterator[str]:
    """Each way in which the host could run a tool that the hook has not allowed."""
    if group.get("matcher") not in (None, "", "*", ".*") or hook.get("if"):
        yield "sees only some of the tools"
    if hook.get("async") or hook.get("asyncRewake"):
        yield "runs in the background, so the call does not wait for it"
    if "exit 2" not in hook["command"]:
        yield "lets a call run if its program is missing or is killed"
    timeout, wait = hook.get("timeout"), hooks.wait_of(hook)
    longest = 2**31 * hooks.SETTINGS[name].timeout_units_per_second // 1000
    if (
        not isinstance(timeout, int | float)
        or not hooks.wait_in_timeout_units(name, wait) < timeout < longest
    ):
        yield f"has a time-out that is not longer than its wait of {wait}, after which the call may run"


def _check_hook_rules(who: str, policy: Policy) -> Iterator[Finding]:
    asking = [
        rule
        for rule in (*policy.rules, *builtin.enabled_rules(policy))
        if rule.decision != "allow" and rule.matchers.read_only is None
    ]
    if policy.default == "allow" and not asking:
        yield warning(
            f"{who} never asks, because the policy has no `ask` or `deny` rule.",
            "Add one, or switch the built-in rules on.",
        )
    if not policy.protect:
        said = f"{who} lets an agent approve its own calls: the policy has `protect = false`."
        yield warning(said, "Remove that line.")


def _disabling_settings(name: str, file: ConfigFile) -> Iterator[str]:
    """Find settings that switch hooks off, among the user's and those of the current project."""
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
        ours = [hook.get("name") or hook["command"] for _, _, hook in hooks.our_hooks(file, "BeforeTool")]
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


def _gemini_trusts(settings: ConfigFile, folder: Path) -> bool:
    forced = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true" or forced == "false":
        return False
    with suppress(ConfigError):
        if forced == "true" or settings.object_at("security", "folderTrust").get("enabled") is False:
            return True
        default = settings.path.with_name("trustedFolders.json")
        listed = Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or default)
        levels = config_file.load(listed, JSON_WITH_COMMENTS).data
        # The longest entry that contains the folder decides.
        for entry in sorted(levels, key=len, reverse=True):
            root = Path(entry).parent if levels[entry] == "TRUST_PARENT" else Path(entry)
            if folder.is_relative_to(root.resolve()):
                return levels[entry] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def _codex_trusts(file: ConfigFile, config: Path) -> bool:
    return any(
        _value(config, TOML, "hooks", "state", place, "trusted_hash") == digest
        and _value(config, TOML, "hooks", "state", place, "enabled") is not False
        for place, digest in codex_digests(file)
    )


def codex_digests(file: ConfigFile) -> Iterator[tuple[str, str]]:
    """Codex records a digest of each hook that the user trusts, keyed by the hook's position in its file."""
    for (outer, inner), group, hook in hooks.our_hooks(file, "PreToolUse"):
        for path in (file.path, file.path.resolve()):
            yield f"{path}:pre_tool_use:{outer}:{inner}", codex_digest(group, hook)


def _in_a_shell(name: str, command: str) -> list[str]:
    if hooks.uses_powershell(name, sys.platform):
        return ["powershell", "-NoProfile", "-Command", command]
    return ["sh" if os.name == "posix" else "bash", "-c", command]


def _trial_event(name: str) -> bytes:
    format = FORMATS[name]
    shell = next(tool for tool, known in format.tools.items() if known.action == "shell")
    event = {"hook_event_name": format.before, "tool_name": shell, "tool_input": {"command": "echo trial"}}
    return json.dumps(event | {"cwd": str(Path.cwd())}).encode()


def check_guards(installation: Installation) -> Iterator[Finding]:
    blocks = cache(_blocks_a_call)
    for host_name, host in HOSTS.items():
        try:
            found = list(guards.servers(host, config_file.load(host.config(sys.platform), host.syntax).data))
        except config_file.ConfigError:
            continue  # `check_entries` reports this.
        for place, entry in found:
            if (parsed := guard_arguments(entry)) is None:
                continue
            who = f"{host.title}'s server {place[-1]}"
            again = f"Run: pausemesh install {host_name} --guard {place[-1]}"
            arguments = arguments_of(entry)
            program = (str(entry["command"]), *arguments[: arguments.index("guard")])
            check_rules = partial(_check_guard_rules, who, dict(parsed[0]).get("--name", ""))
            problems = [
                *_check_guarded_server(who, host, entry, *parsed),
                *_check_gate_settings(who, dict_at(entry, "env"), installation.settings, check_rules),
                *_check_unguarded_twins(who, host_name, place, entry, found),
            ]
            if not blocks(program):
                said = f"{who} starts {program[0]}, which is missing, or did not block a trial call."
                problems.append(fault(said, again))
            elif location_risk := hosts.location_risk(program[0], host, sys.platform):
                problems.append(
                    warning(f"{who} starts {program[0]}, which {location_risk}.", hosts.REINSTALL_ADVICE)
                )
            said = f"{who} is behind a guard, which blocked a trial call to a test server."
            yield from with_ok_unless_faulty(problems, said)


def _blocks_a_call(program: tuple[str, ...]) -> bool:
    """Try the guard on a test server. Starting the user's own server could have side effects."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "trial"}}
    server = [sys.executable, "-I", "-u", "-c", _STAND_IN]
    return _denies_trial_call(
        [*program, "guard", "--name", "doctor", "--", *server], json.dumps(call).encode() + b"\n"
    )


def _check_guarded_server(
    who: str, host: HostApp, entry: Data, flags: list[tuple[str, str]], command: list[str]
) -> Iterator[Finding]:
    env = dict_at(entry, "env")
    if (
        command
        and "$" not in command[0]
        and "cwd" not in entry
        and not shutil.which(command[0], path=env.get("PATH"))
    ):
        yield warning(f"{who} is {command[0]}, which is not found from here.", "Give its absolute path.")
    for flag, value in flags:
        variable = value.rpartition("=")[2]
        if flag in ("--header-env", "--bearer-env") and not (env.get(variable) or os.environ.get(variable)):
            said = f"{who} takes a header from a variable that is not set in this shell."
            yield warning(said, f"Set what {flag} names, wherever you start {host.title}.")


def _check_guard_rules(who: str, name: str, policy: Policy) -> Iterator[Finding]:
    enabled_rules = builtin.enabled_rules(policy)
    if policy is not builtin.NO_FILE and any(rule.name == "guarded-tools" for rule in enabled_rules):
        yield ok(
            f"{who} asks before every tool that is not read-only, by a built-in rule. If such tools should "
            'pass unless a rule of yours names them, add disable = ["guarded-tools"] to the policy.'
        )
    rules = [
        rule.matchers
        for rule in (*policy.rules, *enabled_rules)
        if rule.decision != "allow" and not rule.detect
    ]
    globs = [glob for each in rules if not (each.command or each.path) for glob in each.tool or ("*",)]
    if policy.default == "allow" and not any(fnmatch(name, g.rsplit("/", 1)[0]) for g in globs):
        said = f"{who} lets every call through: no rule of the policy asks about its tools."
        yield warning(said, f'Add a rule with tool = "{name}/*", or with read_only = false.')


def _check_unguarded_twins(
    who: str, host_name: str, place: guards.Place, entry: Data, found: list[tuple[guards.Place, Data]]
) -> Iterator[Finding]:
    def server(of: Data) -> object:
        return url_of(of) or [of.get("command"), *arguments_of(of)]

    guarded = server(unwrapped(HOSTS[host_name], entry))
    for other, theirs in found:
        if guard_arguments(theirs) is None and (other[-1] == place[-1] or server(theirs) == guarded):
            said = f"{who} can also be reached with no guard, through the entry {'.'.join(other)}."
            yield fault(said, f"Run: pausemesh install {host_name} --guard {other[-1]}")
