"""The data types of a parsed policy."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from .parts import CallPart, ParsedCall
    from .subcommands import Invocation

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


class RiskyText(NamedTuple):
    """An argument, an input or a tool's name in which a built-in rule has found what it asks about."""

    text: str
    named_by: str
    """A regular expression for the word that an `allow` rule must have to lift the rule, such as `drop`."""


Detect = Callable[["ParsedCall", "CallPart", "list[Invocation]"], Iterable[RiskyText]]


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
    by_subcommand: bool = False
    """Whether its commands are read as `subcommands.py` describes. Only a built-in rule's are."""
    detect: Detect | None = None
    """Finds further parts that a built-in rule matches, beside those that its matchers describe."""

    @property
    def demand(self) -> Mapping[str, Any]:
        return {"rule": self.name, **self.demands}


def _by_loss(name: str, message: str, *commands: str) -> tuple[str, Rule]:
    matchers = Matchers(command=tuple(tuple(each.split()) for each in commands))
    return name, Rule(name, "ask", matchers, message=message, as_written={"by_loss": True})


LOSS_RULES = dict(
    [
        _by_loss(
            "delete", "It deletes what could not be brought back, or a folder outside the project.", "rm -r"
        ),
        _by_loss("overwrite", "It writes over a file that could not be brought back.", "tee"),
        _by_loss(
            "delete-in-bulk", "It deletes files that it does not name.", "find -delete", "rsync --delete"
        ),
        _by_loss(
            "discard-work",
            "It throws away work that was never committed.",
            "git reset --hard",
            "git clean -f",
        ),
    ]
)
"""The built-in rules that `losses.py` applies. Their commands serve only `policy check`."""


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
