"""The policies that the hook and the guard apply: this machine's, and with a `url` the team's too."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from zlib import crc32

from ..policy.builtin import NO_FILE
from ..policy.file import policy_file
from ..policy.judging import Verdict, judge
from ..policy.parsing import policy_from_document
from ..policy.rules import Policy, PolicyError
from ..server.home import PREFIX, absolute, home_path, read_config

_KEPT_SECONDS = 60
_FETCH_SECONDS = 3


class Policies:
    """Raises `SettingsError`, and each method `PolicyError`. Either must block the call."""

    def __init__(self) -> None:
        self.home = home_path()
        written = read_config(os.path.join(self.home, "config.toml"))
        given, self.url = (
            str(os.environ.get(PREFIX + name.upper()) or written.get(name, "")) for name in ("policy", "url")
        )
        self.file = policy_file(self.home, given and absolute(given, PREFIX + "POLICY"))
        self._teams: tuple[Any, Policy] | None = None

    def judge(
        self, action: Mapping[str, Any], *, read_only: bool | None = None, host_name: str | None = None
    ) -> Verdict:
        """Once a minute it waits for the team's server, so call it on a thread that runs no event loop."""
        name, arguments, protected = action["name"], action["arguments"], (self.home, self.file.path)
        return judge(
            self.current(), name, arguments, read_only=read_only, protected=protected, host_name=host_name
        )

    def current(self) -> list[Policy]:
        local = self.file.read() or NO_FILE
        if not self.url:
            return [local]
        local = _with_groups_spelled_out(local)
        if (document := self._teams_document()) is None:
            return [local]
        if self._teams is None or self._teams[0] != document:
            self._teams = document, policy_from_document(document, f"the policy of {self.url}")
        return [local, self._teams[1]]

    def _teams_document(self) -> dict[str, Any] | None:
        copy = os.path.join(self.home, f"policy-{crc32(self.url.encode('utf-8', 'replace')):08x}.json")
        kept: dict[str, Any] = {}
        with suppress(OSError, ValueError), open(copy, encoding="utf-8") as file:
            kept = json.load(file)
        if kept.get("url") != self.url or not 0 <= time.time() - kept["tried_at"] < _KEPT_SECONDS:
            from ..core import Refusal

            try:
                kept = {"url": self.url, "policy": _fetch()}
            except Refusal as refusal:
                if kept.get("url") != self.url or refusal.code not in ("STORE_UNAVAILABLE", "BUSY"):
                    raise PolicyError(f"The team's policy could not be fetched. {refusal}") from None
            _keep(copy, kept | {"tried_at": time.time()})
        return kept["policy"]


def _with_groups_spelled_out(policy: Policy) -> Policy:
    """The server does not know this machine's groups."""

    def spelled(part: Mapping[str, Any]) -> dict[str, Any]:
        from ..core.identity.demands import Roster, person

        roster = Roster({person(name): members for name, members in policy.groups.items()})
        later = {"escalate": spelled(part["escalate"])} if "escalate" in part else {}
        return {**part, "to": sorted(roster.members(part["to"])), **later}

    if not policy.groups:
        return policy
    rules = (
        rule._replace(demands=spelled(rule.demands)) if "to" in rule.demands else rule
        for rule in policy.rules
    )
    return policy._replace(rules=tuple(rules))


def _fetch() -> dict[str, Any] | None:
    import anyio

    from ..core import Refusal
    from ..server.settings import load_settings
    from ..server.wiring import client_of

    async def fetch() -> dict[str, Any] | None:
        async with client_of(load_settings(), retry=False) as client:
            with anyio.move_on_after(_FETCH_SECONDS):
                return await client.policy()
        raise Refusal("STORE_UNAVAILABLE", "The server did not answer in time.")

    return anyio.run(fetch)


def _keep(path: str, copy: Mapping[str, Any]) -> None:
    """Hooks run side by side, so each writes a file of its own, and renames it. Without it, the next asks."""
    from tempfile import NamedTemporaryFile

    with suppress(OSError):
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with NamedTemporaryFile("w", encoding="utf-8", dir=os.path.dirname(path), delete=False) as file:
            json.dump(copy, file)
        os.replace(file.name, path)
