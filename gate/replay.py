"""`policy check --replay`: judges the logged calls again, by the present policy."""

import json
from typing import Any, NamedTuple

from ..policy.judging import Verdict
from ..policy.losses import LoggedLosses
from .policies import Policies


class Replayed(NamedTuple):
    calls: int
    different: list[dict[str, Any]]
    """Each has `id`, `at`, `summary`, `was`, `now` and the present `rules`."""
    skipped: int
    """The calls that were too large to be logged whole."""


def replay_log(policies: Policies) -> Replayed:
    """Raises `PolicyError`. The files have changed since, so what a call would lose is taken from the log."""
    logged = [each for each in policies.activity.log.read() if each["tool"] != "undo" or "call" in each]
    verdicts: dict[str, Verdict] = {}
    different: list[dict[str, Any]] = []
    count = 0
    for each in logged:
        if (call := each.get("call")) is None:
            continue
        if (key := json.dumps(call)) not in verdicts:
            verdicts[key] = policies.judge(
                call,
                read_only=call.get("read_only"),
                host_name=call.get("host_name"),
                inspect=lambda parsed, call=call: LoggedLosses(parsed, call.get("losses", ())),
            )
        count, verdict = count + 1, verdicts[key]
        if verdict.decision != (was := "ask" if each.get("remembered") else each["decision"]):
            decisions = {"was": was, "now": verdict.decision}
            rules = [rule.name for rule in verdict.rules]
            different.append(
                {name: each[name] for name in ("id", "at", "summary")} | decisions | {"rules": rules}
            )
    return Replayed(count, different, len(logged) - count)
