"""The policy file, which is read again for each call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .judging import restricting_rules
from .parsing import parse_policy
from .rules import Policy, PolicyError, Rule

_NOT_PUBLISHED = ("groups", "matches", "misses")


class PolicyFile:
    """Pass one to `Continuations` as its `policy`. With `optional`, a missing file means no policy."""

    def __init__(self, path: str | os.PathLike[str], *, optional: bool = False) -> None:
        self.path = os.fspath(path)
        self._optional = optional
        self._last: tuple[str, Policy] | None = None

    def read(self) -> Policy | None:
        """Return the policy as it is now, or raise `PolicyError`.

        Changes are detected by comparing the text, because two saves can have the same time and size.
        """
        try:
            with open(self.path, encoding="utf-8-sig") as file:
                text = file.read()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise PolicyError(f"{self.path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
        except OSError as error:
            if self._optional and isinstance(error, FileNotFoundError) and not os.path.islink(self.path):
                return None
            raise PolicyError(f"{self.path} cannot be read: {error.strerror}.") from None
        if self._last is None or self._last[0] != text:
            self._last = text, parse_policy(text, self.path)
        return self._last[1]

    def rules_for(self, action: Mapping[str, Any]) -> Sequence[Rule]:
        policy = self._read_or_refuse()
        return restricting_rules(policy, action["name"], action["arguments"]) if policy else ()

    def groups(self) -> Mapping[str, Sequence[str]]:
        return policy.groups if (policy := self._read_or_refuse()) else {}

    def named(self) -> list[str]:
        demands = [rule.demands for rule in policy.rules] if (policy := self._read_or_refuse()) else []
        return [
            name
            for each in demands
            for part in (each, each.get("escalate", {}))
            for name in part.get("to", ())
        ]

    def published(self) -> dict[str, Any] | None:
        if (policy := self._read_or_refuse()) is None:
            return None
        rules = [_without_private_keys(rule) for rule in policy.document.get("rule", ())]
        return _without_private_keys(policy.document) | {"rule": rules}

    def _read_or_refuse(self) -> Policy | None:
        try:
            return self.read()
        except PolicyError as error:
            from ..core import Refusal

            raise Refusal("NOT_ALLOWED", unreadable_message(error)) from None


def unreadable_message(error: PolicyError) -> str:
    return f"The policy cannot be read, so this is blocked until a person fixes it. {error}"


def _without_private_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in _NOT_PUBLISHED}


def policy_file(home: str | os.PathLike[str], setting: str | os.PathLike[str] | None) -> PolicyFile:
    """The file that the settings name. Never one from the working directory, which an agent can write."""
    return PolicyFile(setting or os.path.join(home, "policy.toml"), optional=not setting)
