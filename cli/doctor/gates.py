"""What the checks of the hook and of the guard share: their settings, and a trial that can harm nothing."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...policy import builtin
from ...policy.file import policy_file
from ...policy.rules import Policy, PolicyError
from ...server.home import DEFAULT_HOME, KEY_VARIABLE, PREFIX, SettingsError, read_config
from ...server.settings import Settings
from ..install.config_file import Data
from .findings import Finding, fault, warning

_TRIAL_SECONDS = 60


def denies(command: Sequence[str], sent: bytes) -> bool:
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


def check_settings(
    who: str, env: Data, settings: Settings | None, check_rules: Callable[[Policy], Iterator[Finding]]
) -> Iterator[Finding]:
    """`env` is what the host's config sets for the gate. With a team's server, the rules are also theirs."""
    home = Path(os.path.expanduser(env.get(PREFIX + "HOME") or DEFAULT_HOME))  # noqa: PTH111 - it never raises
    try:
        written = read_config(str(home / "config.toml"))
        given, url = (env.get(PREFIX + each.upper()) or written.get(each) for each in ("policy", "url"))
        policy = policy_file(home, given and os.path.expanduser(given)).read() or builtin.NO_FILE  # noqa: PTH111
    except (PolicyError, SettingsError) as error:
        yield fault(f"{who} has every call blocked. {error}", "Put that right.")
        return
    if settings and (home != settings.home or bool(url) != bool(settings.url)):
        said = f"{who} has another home or server than this shell, so you may not see its pauses here."
        yield warning(said, f"Give {PREFIX}HOME and {PREFIX}URL the same values here and in its entry.")
    if copies := builtin.copies_in(policy):
        said = f"{policy.source} repeats built-in rules, so no `allow` can lift them: {', '.join(copies)}."
        yield warning(said, "Delete those rules from it. The built-in rules apply without a copy.")
    if not url:
        yield from check_rules(policy)
    elif not (written.get("api_key") or env.get(PREFIX + "API_KEY") or env.get(KEY_VARIABLE)):
        said = f"{who} has no key unless the host passes one on."
        yield warning(said, f"Put `api_key` in {home / 'config.toml'}.")
