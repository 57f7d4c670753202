"""What a run really met, counted from the journal and the log and not from what was scheduled."""

from collections import Counter
from itertools import pairwise

from . import mishaps


def size(evidence):
    return {
        "calls answered": len(evidence.calls),
        "continuations": len(evidence.heads),
        "events": sum(map(len, evidence.logs.values())),
        "acts": sum("acted" in entry for entry in evidence.entries),
    }


def met(evidence):
    """A run proves nothing about a line that is zero."""
    entries, calls = evidence.entries, evidence.calls
    events = [event for log in evidence.logs.values() for event in log]
    codes, causes = Counter(c.get("code") for c in calls), Counter(c.get("cause") for c in calls)
    views = [call["view"] for call in calls if "view" in call]
    killed = {entry["killed"] for entry in entries if "killed" in entry}
    unanswered = {entry["sent"] for entry in entries if "sent" in entry} - {call["told"] for call in calls}
    written = {(view["id"], view["version"]) for view in views if view.get("first")}
    acts = Counter(entry["acted"] for entry in entries if "acted" in entry)
    refused_during, mishap = Counter(), None
    for entry in entries:
        mishap = None if "mended" in entry else entry.get("mishap", mishap)
        refused_during[mishap] += entry.get("cause") == "gone"
    return {
        "kills": len(killed),
        "kills with a call in flight": len(killed & {call.split(".")[0] for call in unanswered}),
        "kills of every worker at once": sum("blackout" in entry for entry in entries),
        "commits whose caller never heard": sum(
            event.by is not None and (event.id, event.version) not in written for event in events
        ),
        "calls refused: no page left": causes["full"],
        "calls refused: write cut off": causes["write"],
        **{f"calls refused: store {each.__name__}": refused_during[each.__name__] for each in mishaps.ALL},
        "openings refused: another file's WAL": sum(entry.get("cause") == "stray WAL" for entry in entries),
        "events dated before the one they follow": sum(
            b.at < a.at for log in evidence.logs.values() for a, b in pairwise(log)
        ),
        "repeats recognised by their key": sum(view.get("first") is False for view in views),
        "answers that lost a race": codes["ALREADY_RESUMED"] + codes["CANCELLED"],
        "pauses that expired": sum(event.type == "expired" for event in events),
        "claims that lost a race": codes["ALREADY_CLAIMED"],
        "takeovers": sum(bool(event.data.get("takeover")) for event in events),
        "actions run again after a takeover": sum(times > 1 for times in acts.values()),
        "calls refused after a takeover": codes["STALE_CLAIM"],
    }
