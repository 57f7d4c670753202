"""Reads the journal beside the store, and names every broken promise."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise

from pausemesh.core import Event, formats, lifecycle
from pausemesh.core.model import State
from pausemesh.core.view import show
from pausemesh.store.clock import milliseconds

from . import journal

_SETTLED = ("resumed", "cancelled", "expired")
_EVENT_OF = {"pause": "paused", "resume": "resumed", "cancel": "cancelled", "claim": "claimed"}
_EXPECTED = {
    "pause": (),
    "resume": ("ALREADY_RESUMED", "CANCELLED", "EXPIRED"),
    "cancel": ("ALREADY_RESUMED", "CANCELLED", "EXPIRED"),
    "claim": ("ALREADY_CLAIMED", "OUTCOME_UNKNOWN", "DENIED", "STALE_CLAIM"),
    "report": ("STALE_CLAIM",),
}


@dataclass(frozen=True)
class Evidence:
    entries: list
    calls: list
    """Each answered call: what was sent, with what it was told."""
    heads: dict
    logs: dict
    states: dict
    """For each continuation, its state at each version, as far as its log folds."""
    integrity: list


def gather(store, entries):
    """It reads the tables itself, so that no query of the product decides what is seen."""
    heads, logs = {}, defaultdict(list)
    with closing(sqlite3.connect(store)) as connection:
        try:
            integrity = [line for (line,) in connection.execute("PRAGMA integrity_check")]
            for id, stage, deadline, text in connection.execute(
                "SELECT id, stage, deadline, state FROM heads"
            ):
                heads[id] = (formats.read(State, text), stage, deadline)
            for (text,) in connection.execute("SELECT event FROM events ORDER BY position"):
                event = formats.read(Event, text)
                logs[event.id].append(event)
        except sqlite3.DatabaseError as error:
            integrity = [str(error)]
    sent = {entry["sent"]: entry for entry in entries if "sent" in entry}
    calls = [sent[entry["told"]] | entry for entry in entries if "told" in entry]
    states = {id: list(_states(log)) for id, log in logs.items()}
    return Evidence(entries, calls, heads, dict(logs), states, integrity)


def _states(log):
    state = None
    with suppress(lifecycle.IllegalMove, KeyError):
        for event in log:
            yield (state := lifecycle.apply(state, event))


def _views(evidence):
    return ((call, call["view"]) for call in evidence.calls if "view" in call)


def _granted(evidence, operation):
    return ((c, view) for c, view in _views(evidence) if c["operation"] == operation and "code" not in c)


def _several(pairs):
    found = defaultdict(set)
    for name, value in pairs:
        found[name].add(value)
    return ((name, sorted(values)) for name, values in found.items() if len(values) > 1)


def nothing_acknowledged_is_lost(evidence):
    for call, view in _views(evidence):
        id, version = view["id"], view["version"]
        states = evidence.states.get(id, [])
        if version > len(states):
            yield f"{call['told']} was told of version {version} of {id}, which the log does not reach"
            continue
        if journal.summary(show(states[version - 1])) != {
            n: v for n, v in view.items() if n in journal.SHOWN
        }:
            yield f"{call['told']} was told {view}, and the log says otherwise"
        if view.get("first") and not _is_the_event_of(call, evidence.logs[id][version - 1]):
            yield f"{call['told']} was told that it wrote version {version} of {id}, which is another's"


def _is_the_event_of(call, event):
    outcome = "progressed" if call.get("outcome") == "progress" else call.get("outcome")
    return event.type == _EVENT_OF.get(call["operation"], outcome) and all(
        event.data.get(name) == call.get(name) for name in ("answer", "result")
    )


def nothing_is_told_from_a_file_that_has_gone(evidence):
    cut_off, too_late = (), set()
    for entry in evidence.entries:
        if "mishap" in entry or "mended" in entry:
            cut_off, too_late = entry.get("under", ()), set()
        elif "sent" in entry and entry["sent"].split(".")[0] in cut_off:
            too_late.add(entry["sent"])
        elif "view" in entry and entry["told"] in too_late:
            yield f"{entry['told']} was sent after its file had gone, and was answered from it"


def nobody_is_told_the_past(evidence):
    """A call that is sent after anyone was told of a version sees at least that version."""
    known, floors = {}, {}
    ids = {call["told"]: view["id"] for call, view in _views(evidence)}
    for entry in evidence.entries:
        if "sent" in entry:
            floors[entry["sent"]] = known.get(ids.get(entry["sent"]), 0)
        elif view := entry.get("view"):
            if view["version"] < floors[entry["told"]]:
                yield f"{entry['told']} saw version {view['version']} of {view['id']} after a later one"
            known[view["id"]] = max(view["version"], known.get(view["id"], 0))


def one_answer(evidence):
    for id, log in evidence.logs.items():
        if len(settled := [event.type for event in log if event.type in _SETTLED]) > 1:
            yield f"the log of {id} holds {settled}"
    settled = [(call, view) for call, view in _views(evidence) if view["status"] != "pending"]
    for id, answers in _several((v["id"], repr((v["status"], v.get("answer")))) for _, v in settled):
        yield f"callers of {id} were told {answers}"
    won = (
        (v["id"], c["told"]) for c, v in settled if c["operation"] in ("resume", "cancel") and v.get("first")
    )
    for id, calls in _several(won):
        yield f"{calls} were each told that they settled {id}"
    for call, view in settled:
        if call.get("code") == "ALREADY_RESUMED" and view["answer"] == call.get("answer"):
            yield f"{call['told']} was told that it lost {view['id']}, and its answer stands"


def one_pause_for_a_key(evidence):
    stored = [(log[0].data.get("message"), id) for id, log in evidence.logs.items()]
    told = [(call["key"], view["id"]) for call, view in _granted(evidence, "pause")]
    for key, ids in _several(stored + told):
        yield f"the key {key} made {ids}"


def a_retry_adds_nothing(evidence):
    firsts = (
        ((c["operation"], c["key"]), c["told"]) for c, v in _views(evidence) if v.get("first") and c["key"]
    )
    for key, calls in _several(firsts):
        yield f"{calls} were each the first with {key}"


def one_holder(evidence):
    for id, log in evidence.logs.items():
        claims = [(before, event) for before, event in pairwise(log) if event.type == "claimed"]
        for before, event in claims[1:]:
            if before.type != "lost" or not event.data.get("takeover"):
                yield f"version {event.version} of {id} is a second claim, and no takeover of lost work"
    claims = list(_granted(evidence, "claim"))
    for held, keys in _several(((view["id"], view["attempt"]), call["key"]) for call, view in claims):
        yield f"{held} was handed to {keys}"
    for call, view in claims:
        if (view["attempt"] > 1 or not view["first"]) and not view.get("may_have_acted"):
            yield f"{call['told']} got {view['id']} again, and was not told that it may have run"
    for call, view in _granted(evidence, "report"):
        if view["attempt"] != call["attempt"]:
            yield f"{call['told']} reported on {view['id']} after it was taken over"
    handed = {(view["id"], view["attempt"]) for _, view in claims}
    acts = Counter((entry["acted"], entry["attempt"]) for entry in evidence.entries if "acted" in entry)
    for held, times in acts.items():
        if times > (held in handed):
            yield f"{held} was acted on more often than it was handed out"


def every_head_is_its_fold(evidence):
    for id in evidence.heads.keys() | evidence.logs.keys():
        states = evidence.states.get(id)
        if not states or len(states) < len(evidence.logs[id]):
            yield f"the log of {id} does not fold"
            continue
        deadline = lifecycle.deadline(states[-1])
        if evidence.heads.get(id) != (states[-1], states[-1].stage, deadline and milliseconds(deadline)):
            yield f"the head of {id} is not the fold of its log"


def the_file_is_sound(evidence):
    if evidence.integrity != ["ok"]:
        yield from evidence.integrity


def every_failure_is_explained(evidence):
    """A full disk or a lost file may refuse a call, but not crash a worker or pass for anything else."""
    for entry in evidence.entries:
        if "crashed" in entry or entry.get("cause") not in (None, "full", "write", "gone", "stray WAL"):
            yield str(entry)
    for call in evidence.calls:
        if "code" in call and "cause" not in call and call["code"] not in _EXPECTED[call["operation"]]:
            yield f"{call['told']}, a {call['operation']}, was refused with {call['code']}"


RULES = (
    nothing_acknowledged_is_lost,
    nothing_is_told_from_a_file_that_has_gone,
    nobody_is_told_the_past,
    one_answer,
    one_pause_for_a_key,
    a_retry_adds_nothing,
    one_holder,
    every_head_is_its_fold,
    the_file_is_sound,
    every_failure_is_explained,
)


def violations(evidence):
    """What was found, by the name of the rule. Empty if every promise held."""
    return {rule.__name__: found for rule in RULES if (found := list(rule(evidence)))}
