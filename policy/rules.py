"""The data types of a parsed policy."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal, NamedTuple

Decision = Literal["allow", "ask", "deny"]
DECISIONS: tuple[Decision, ...] = ("allow", "ask", "deny")
"""In order of strictness."""


class PolicyError(Exception):
    """The policy cannot be read. The message is one line that says where, why, and how to fix it."""


class Matchers(NamedTuple):
    """A call must match every field that is given. Within a field, any one of the alternatives is enough."""

    tool: tuple[str, ...] = ()
    command: tuple[tuple[str, ...], ...] = ()
    path: tuple[str, ...] = ()
    when: tuple[Callable[[Any], bool], ...] = ()
    read_only: bool | None = None
    operands: tuple[str, ...] = ()


class Rule(NamedTuple):
    name: str
    decision: Decision
    matchers: Matchers = Matchers()
    unless: Matchers | None = None
    message: str | None = None
    expires_in: timedelta | None = None
    claim_within: timedelta | None = None
    demands: Mapping[str, Any] = {}
    matches: tuple[Any, ...] = ()
    misses: tuple[Any, ...] = ()
    as_written: Mapping[str, Any] = {}
    """The rule's matchers and demands as the user wrote them, for `policy show`."""

    @property
    def demand(self) -> Mapping[str, Any]:
        return {"rule": self.name, **self.demands}


class Policy(NamedTuple):
    source: str
    """Where the policy came from, in words for a person."""
    rules: tuple[Rule, ...] = ()
    default: Decision = "allow"
    protect: bool = True
    builtin: bool = True
    disabled: frozenset[str] = frozenset()
    """The names of built-in rules that are switched off."""
    trusted_lines: frozenset[str] = frozenset()
    groups: Mapping[str, tuple[str, ...]] = {}
    document: Mapping[str, Any] = {}
    """The parsed TOML, which a team's server publishes to its hooks and guards."""
