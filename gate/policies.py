"""The policies that the hook and the guard apply: this machine's, and the team's too if `url` is set."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from zlib import crc32

from ..policy.builtin import NO_FILE
from ..policy.file import policy_file
from ..policy.judging import Inspect, Verdict, inspect_disk, judge
from ..policy.parsing import policy_from_document
from ..policy.rules import Policy, PolicyError
from ..server.home import PREFIX, absolute, home_path, setting_reader
from .activity import Activity, read_limits
from .json_data import save_atomically

_CACHE_SECONDS = 60
_FETCH_SECONDS = 3


class Policies:
    """Creating it may raise `SettingsError`, and its methods `PolicyError`. Either must block the call."""

    def __init__(self) -> None:
        self.home = home_path()
        setting = setting_reader(self.home)
        given, self.url = str(setting("policy")), str(setting("url"))
        self.file = policy_file(self.home, given and absolute(given, PREFIX + "POLICY"))
        self.activity = Activity(read_limits(self.home, setting))
        self._team_policy: tuple[Any, Policy] | None = None

    def judge(
        self,
        action: Mapping[str, Any],
        *,
        read_only: bool | None = None,
        host_name: str | None = None,
        directory: str | None = None,
        inspect: Inspect | None = None,
    ) -> Verdict:
        """Once a minute this waits for the team's server, so do not call it on an event loop's thread."""
        return judge(
            self.current(),
            action["name"],
            action["arguments"],
            read_only=read_only,
            protected=(self.home, self.file.path),
            host_name=host_name,
            inspect=inspect or (lambda call: inspect_disk(call, directory, self.activity.limits)),
        )

    def current(self) -> list[Policy]:
        local = self.file.read() or NO_FILE
        if not self.url:
            return [local]
        local = _with_groups_expanded(local)
        if (document := self._team_document()) is None:
            return [local]
        if self._team_policy is None or self._team_policy[0] != document:
            self._team_policy = document, policy_from_document(document, f"the policy of {self.url}")
        return [local, self._team_policy[1]]

    def _team_document(self) -> dict[str, Any] | None:
        """Fetch the team's policy, or use the cached copy if it is recent or the server is down."""
        cache_file = os.path.join(self.home, f"policy-{crc32(self.url.encode('utf-8', 'replace')):08x}.json")
        cached: dict[str, Any] = {}
        with suppress(OSError, ValueError), open(cache_file, encoding="utf-8") as file:
            cached = json.load(file)
        if cached.get("url") != self.url or not 0 <= time.time() - cached["tried_at"] < _CACHE_SECONDS:
            from ..core import Refusal

            try:
                cached = {"url": self.url, "policy": _fetch()}
            except Refusal as refusal:
                if cached.get("url") != self.url or refusal.code not in ("STORE_UNAVAILABLE", "BUSY"):
                    raise PolicyError(f"The team's policy could not be fetched. {refusal}") from None
            with suppress(OSError):  # Without the copy, the next call just fetches the policy again.
                save_atomically(cache_file, cached | {"tried_at": time.time()})
        return cached["policy"]


def _with_groups_expanded(policy: Policy) -> Policy:
    """Replace each group in the rules by its members, because the team's server does not know our groups."""

    def expanded(part: Mapping[str, Any]) -> dict[str, Any]:
        from ..core.identity.demands import Roster, person

        roster = Roster({person(name): members for name, members in policy.groups.items()})
        later = {"escalate": expanded(part["escalate"])} if "escalate" in part else {}
        return {**part, "to": sorted(roster.members(part["to"])), **later}

    if not policy.groups:
        return policy
    rules = (
        rule._replace(demands=expanded(rule.demands)) if "to" in rule.demands else rule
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


def denial_message(verdict: Verdict) -> str:
    """What the model is told when the policy denies its call."""
    return f"Not run: the policy denies it. {' '.join(verdict.reasons)} Tell the user, and try no other way."
