"""The policy's verdict on a host's event."""

from ...policy.judging import Verdict
from ...policy.rules import DECISIONS
from ..policies import Policies
from .events import HookEvent


def judged(policies: Policies, event: HookEvent) -> tuple[HookEvent, Verdict]:
    """Codex writes a server's `get-sum` as `get_sum`. The event comes back named as a rule knows it."""
    spellings = [event]
    if event.server is not None and event.format.respells:
        tool = event.name[len(event.server) :]
        names = dict.fromkeys(event.server + tool.replace("_", each) for each in "_-.")
        spellings = [event._replace(name=name) for name in names]
    host_name = event.name if event.tool and event.tool.keeps_name else None
    # With its paths as written: a rule may name a link, and the policy follows them itself.
    verdicts = [(each, policies.judge(each.action(str), host_name=host_name)) for each in spellings]
    return max(verdicts, key=lambda each: (bool(each[1].rules), DECISIONS.index(each[1].decision)))
