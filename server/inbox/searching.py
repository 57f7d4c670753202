"""What a search of the inbox finds. The store selects the candidates, and `fits` has the last word."""

from collections.abc import Mapping, Sequence

from ...core import Event, listing, values
from ...core.fields import asks_for_secret
from ...core.model import Stage, State
from ...core.ports import CALLED_OFF, DECISIONS, Log, SearchWord

_SHORTEST_ID = 4
_EVENTS_AT_EACH_END = 50
_AFTER_A_YES: tuple[Stage, ...] = (
    "answered",
    "unclaimed",
    "held",
    "lost",
    "abandoned",
    "done",
    "failed",
    "stopped",
)
_OUTCOMES: Mapping[str, Sequence[Stage]] = {
    "waiting": ("pending",),
    "approved": _AFTER_A_YES,
    "answered": _AFTER_A_YES,
    "denied": ("denied",),
    "cancelled": ("cancelled",),
    "expired": ("expired",),
    "running": ("held",),
    "lost": ("lost", "abandoned"),
    "done": ("done",),
    "failed": ("failed",),
    "stopped": ("stopped",),
}


def words_of(query: str) -> list[SearchWord]:
    return [SearchWord(_spellings(word), _stored_stages(word.lower())) for word in query.split()]


def fits(query: str, state: State, decisions: Sequence[Event]) -> bool:
    """Whether every word is its outcome, begins its id, or is in what was asked, decided or reported."""
    words = query.lower().split()
    people = [state.answered_by, *(state.approved_by or ())]
    # Whoever stopped the work did not approve it, so a search for a person's approvals leaves them out.
    if "approved" not in words:
        people += [event.by for event in decisions]
    answers = [state.answer, *(event.data.get("answer") for event in decisions)]
    if state.kind == "approval":
        answers = [each.get("comment") for each in answers if each]
    parts = [
        *(state.message, state.thread, state.scope, state.reason, state.result),
        state.action and [state.action["name"], state.action["arguments"]],
        [each["name"] for each in people if each],
        None if asks_for_secret(state.schema) else [each for each in answers if each is not None],
    ]
    text = values.encode([each for each in parts if each]).decode("utf-8").lower()
    return all(
        values.encode(word).decode("utf-8")[1:-1] in text
        or _is_outcome(word, state)
        or (len(word) >= _SHORTEST_ID and state.id.startswith(word))
        for word in words
    )


async def read_decisions(log: Log, state: State) -> list[Event]:
    """The events that say what the state does not: each approver's comment, and who called it off.

    Votes are at the start of a log and endings at its end, so the middle of a long one is not read.
    """
    if state.stage not in CALLED_OFF and not state.approved_by:
        return []
    early = min(state.version, _EVENTS_AT_EACH_END)
    spans = [(1, early), (max(early, state.version - _EVENTS_AT_EACH_END), state.version)]
    return [
        event
        for after, until in spans
        if after < until
        async for part in log.event_parts(state.id, until, after)
        for event in part
        if event.type in DECISIONS
    ]


def _is_outcome(word: str, state: State) -> bool:
    return state.stage in _OUTCOMES.get(word, ()) and (word != "approved" or state.kind == "approval")


def _stored_stages(word: str) -> list[Stage]:
    """A row whose deadline has just passed is still stored at the stage before."""
    return [each.stage for each in listing.slices(_OUTCOMES.get(word, ()))]


def _spellings(word: str) -> list[str]:
    """The spellings to search for, because the stores ignore letter case only for A to Z."""
    return [word] if word.isascii() else list({word, word.lower(), word.upper(), word.capitalize()})
