"""A policy, once it has been read."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal, NamedTuple

Decision = Literal["allow", "ask", "deny"]
DECISIONS: tuple[Decision, ...] = ("allow", "ask", "deny")
"""The strictest is last."""


class PolicyError(Exception):
    """The policy cannot be read. One line that says where, why, and the way out."""


class Matchers(NamedTuple):
    """All that are given must match. Of each one's alternatives, one is enough."""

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
    written: Mapping[str, Any] = {}
    """Its matchers and demands as they were written, for `policy show`."""

    @property
    def demand(self) -> Mapping[str, Any]:
        return {"rule": self.name, **self.demands}


class Policy(NamedTuple):
    source: str
    """Where it is from, for a person."""
    rules: tuple[Rule, ...] = ()
    default: Decision = "allow"
    protect: bool = True
    builtin: bool = True
    disabled: frozenset[str] = frozenset()
    """The names of built-in rules that are switched off."""
    trusted_lines: frozenset[str] = frozenset()
    groups: Mapping[str, tuple[str, ...]] = {}
    document: Mapping[str, Any] = {}
    """As it was written."""
