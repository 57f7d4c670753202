"""The questions of one gated call: which of them a repeat of the call gets, and when a new one is asked.

A gate names each call, and the questions with one name form a series. Each has a unique mark that counts up,
so when two callers both try to add the next question, one succeeds and the other finds it. The mark's value
is a digest of what was asked, which is how a key that comes back with something else is noticed.

An approval is only ever spent within its series. Three more kinds of mark find questions across series:

- A claim marks its question by action and scope, so that a new question can say that the same thing has run.
- A denial of a tool call marks it by rule, so that a question about another spelling can mention it.
- A question of a framework's tool call is marked with that tool call, so that an adapter can find it again.

Format 2 stored no origin, and left the question's text out of a call's name. Its questions are recognised by
what they did store. The first caller that matches one adopts it into its own series.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import earlier_runs, policy, values
from .arguments import GateGiven, Pause, whole_action
from .asking import kind_of
from .draft import Draft
from .errors import Refusal
from .lifecycle import UNSPENT
from .model import TOOL_GATES, State
from .ports import UNIQUE, Log

_MOST_FOLLOWED = 16
_NEVER_APPROVED = ("denied", "expired", "cancelled")
_ADOPTED = "adopted"

Load = Callable[[str, tuple[str, ...]], Awaitable[Draft]]
"""Starts a change to a continuation, given its id and the marks to read with it."""


class Next(NamedTuple):
    """What to do with a pause that names a call."""

    existing: State | None = None
    """The question to return. Without one, a new question is asked."""
    changed: Sequence[Draft] = ()
    """Changes to earlier questions, which go into the same commit."""
    marks: Mapping[str, str] = {}
    follows: Sequence[str] = ()
    remark: str = ""
    """What the person should know of earlier runs."""


ALONE = Next()
"""For a pause that names no call."""


class _Last(NamedTuple):
    draft: Draft
    number: int
    content: str


class Series:
    """One owner's gated calls."""

    def __init__(self, log: Log, owner: str, load: Load) -> None:
        self._log, self._owner, self._load = log, owner, load

    async def next_for(self, request: Pause) -> Next:
        """`request` has today's rules applied. Nothing is committed here."""
        assert request.call is not None
        gate = request.gate or GateGiven()
        content = gate.get("fingerprint") or _content(request)
        prefix = _prefix("call", self._owner, request.call)
        last = await self._last(request.call)
        if last is None:
            former = await self._last(gate["formerly"]) if "formerly" in gate else None
            if former and not former.draft.mark(_ADOPTED) and _matches_format_2(former, request):
                former.draft.marks |= {_numbered(prefix, 1): content, _ADOPTED: request.call}
                return await self._again(former.draft, request) or await self._new(
                    request, {_numbered(prefix, 2): content}, former.draft
                )
            return await self._new(request, {_numbered(prefix, 1): content}, None)
        marks = {_numbered(prefix, last.number + 1): content}
        if last.content == content or _matches_format_2(last, request):
            return await self._again(last.draft, request) or await self._new(request, marks, last.draft)
        state, followed = last.draft.state, last.draft.followed
        if state.stage in _NEVER_APPROVED and not followed:
            return await self._new(request, marks, last.draft)
        raise Conflict(followed[-1] if followed and not state.attempt else state)

    async def of_tool_call(self, tool_call: str, limit: int) -> list[str]:
        """The ids of the newest questions that were asked or joined for a framework's tool call."""
        prefix = _prefix("tool", self._owner, tool_call)
        newest = await self._count(prefix)
        found = [await self._log.find(_numbered(prefix, n)) for n in range(newest, 0, -1)[:limit]]
        return [id for id in found if id]

    async def _again(self, last: Draft, request: Pause) -> Next | None:
        """None if the last question is over, or is ended here, and the next is to be asked."""
        state = last.state
        # An answer that is no approval may have been used already, and its key must not give a second one.
        is_unspent = state.stage in UNSPENT and (state.stage == "pending" or state.kind == "approval")
        if is_unspent and policy.demands_more(request, state, last.now):
            last.withdraw(policy.OUTDATED)
            return None
        standing = _current_run(last)
        if request.follows == standing.id and standing.stage not in ("pending", "unclaimed", "held"):
            return None
        if is_unspent and (tool_call := _tool_call_of(request)):
            newest = await self.of_tool_call(tool_call, _MOST_FOLLOWED)
            last.marks |= {} if state.id in newest else await self._mark_of_tool_call(tool_call)
        return Next(standing, [last])

    async def _mark_of_tool_call(self, tool_call: str) -> dict[str, str]:
        prefix = _prefix("tool", self._owner, tool_call)
        return {_numbered(prefix, await self._count(prefix) + 1): ""}

    async def _new(self, request: Pause, marks: dict[str, str], last: Draft | None) -> Next:
        gate = request.gate or GateGiven()
        if tool_call := _tool_call_of(request):
            marks |= await self._mark_of_tool_call(tool_call)
        own = last and _current_run(last)
        remark = ""
        if request.gate is not None and request.action is not None:
            remark = earlier_runs.denial(await self._denials(request, gate))
            remark += earlier_runs.remark(request, own, await self._other_runs(request, gate))
        elif own is not None and (not own.attempt or earlier_runs.ended_by_restore(own)):
            # Of a question without an action, only a restore leaves anything to say.
            remark = earlier_runs.remark(request, own, ())
        if last is None or own is None:
            return Next(marks=marks, remark=remark)
        earlier = () if own.stage == "done" else (*last.followed, last.state)
        may_finish = [each.id for each in earlier if each.stage in ("held", "lost", "abandoned")]
        return Next(None, [last], marks, may_finish[-_MOST_FOLLOWED:], remark)

    async def _other_runs(self, request: Pause, gate: GateGiven) -> list[State]:
        assert request.action is not None
        prefixes = [
            _prefix("ran", self._owner, [request.scope, whole_action(request.action)]),
            *(_prefix("call", self._owner, name) for name in gate.get("related", ())),
            *([_prefix("call", self._owner, gate["formerly"])] if "formerly" in gate else ()),
        ]
        found = [await self._log.find_last(prefix) for prefix in prefixes]
        return [_current_run(await self._load(each[0], ())) for each in found if each]

    async def _denials(self, request: Pause, gate: GateGiven) -> list[Draft]:
        assert request.action is not None
        if gate.get("origin", {}).get("gate") not in TOOL_GATES:
            return []
        prefixes = _denial_prefixes(self._owner, request.scope, request.action["name"], request.demands or ())
        found = [await self._log.find_last(prefix) for prefix in prefixes]
        return [await self._load(each[0], ()) for each in found if each]

    async def _last(self, call: str) -> _Last | None:
        if (found := await self._log.find_last(_prefix("call", self._owner, call))) is None:
            return None
        id, mark = found
        draft = await self._load(id, (mark, _ADOPTED))
        return _Last(draft, _number(mark), draft.mark(mark) or "")

    async def _count(self, prefix: str) -> int:
        found = await self._log.find_last(prefix)
        return _number(found[1]) if found else 0


class Conflict(Refusal):
    """A key came back with something else. Once it has run, another key would only run the work twice."""

    def __init__(self, state: State) -> None:
        if earlier_runs.may_have_run(state):
            ran = "has run" if state.stage == "done" else "may have run"
            advice = f"It {ran}, so nothing was run now. To see it: pausemesh show {state.id}"
        else:
            advice = "Repeat that call exactly, or have its question denied or cancelled first."
        super().__init__(
            "IDEMPOTENCY_CONFLICT",
            f"This key belongs to {state.id}, which has another function, question or arguments. {advice}",
        )
        self.state = state


def mark_run(draft: Draft) -> None:
    """On a claim, and when a restore leaves it unknown whether there was one."""
    state = draft.state
    if state.call is not None and state.action is not None:
        prefix = _prefix("ran", state.owner, [state.scope, state.action])
        _mark_in_time(draft, prefix)


def mark_denial(draft: Draft) -> None:
    state = draft.state
    if state.is_a_tool_call and state.action is not None:
        for prefix in _denial_prefixes(state.owner, state.scope, state.action["name"], state.demands or ()):
            _mark_in_time(draft, prefix)


def _denial_prefixes(
    owner: str, scope: str | None, tool: str, asked: Sequence[Mapping[str, Any]]
) -> list[str]:
    return [_prefix("denied", owner, [scope, tool, each["rule"]]) for each in asked if "rule" in each]


def _mark_in_time(draft: Draft, prefix: str) -> None:
    """The mark sorts by time, so the last one with its prefix is the latest."""
    draft.marks[f"{prefix}{int(draft.now.timestamp() * 1000):015}{draft.state.id}"] = ""


def _tool_call_of(request: Pause) -> str | None:
    return (request.gate or GateGiven()).get("origin", {}).get("tool_call")


def _current_run(last: Draft) -> State:
    """The last question, unless it never ran and a lost run that it follows has come back."""
    if last.state.attempt or last.state.stage in ("pending", "unclaimed"):
        return last.state
    return next((each for each in last.followed if each.stage in ("held", "done")), last.state)


def _matches_format_2(last: _Last, request: Pause) -> bool:
    """The order of a set or a dict in the message may differ. A spawned process did not know its script."""
    state, scope = last.draft.state, request.scope or ""
    if state.origin is not None or last.content != _content(request):
        return False
    spawned, _, function = (state.scope or "").partition(".")
    is_same_scope = state.scope == request.scope or (
        spawned == "__mp_main__" and scope.endswith(f".{function}")
    )
    return is_same_scope and sorted(earlier_runs.without_remark(state.message)) == sorted(request.message)


def _content(request: Pause) -> str:
    """For a call with no fingerprint. The action is as it was asked, since an approver may edit it."""
    if request.action is not None:
        return values.digest(whole_action(request.action))
    return values.digest([kind_of(request), request.message, request.choices, request.schema, request.url])


def _prefix(kind: str, owner: str, name: object) -> str:
    return f"{UNIQUE}{kind}:{values.digest([owner, name])}:"


def _numbered(prefix: str, number: int) -> str:
    return f"{prefix}{number:012}"


def _number(mark: str) -> int:
    return int(mark.rpartition(":")[2])
