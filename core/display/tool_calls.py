"""What a person is told of an agent's tool call that the hook or the guard has held."""

from datetime import timedelta

from ..model import TOOL_GATES, State
from ..text import shorten, visible
from ..view import Continuation
from .actions import summary


def is_tool_call(about: Continuation | State) -> bool:
    return (about.origin or {}).get("gate") in TOOL_GATES


def title(about: Continuation | State) -> str | None:
    """The command, or else the tool with its main arguments. None if the message is the better title.

    The messages of tool calls all read alike, because notices carry them and must not show arguments.
    """
    if not is_tool_call(about) or (action := about.action) is None:
        return None
    if action["name"] == "shell" and (command := summary(action)):
        return command
    return f"{visible(shorten(action['name'], 60), one_line=True)} {summary(action)}".rstrip()


def agent_sentences(view: Continuation) -> str | None:
    """Whether the agent of a call that has not run is still there, and what an approval then does."""
    origin = view.origin or {}
    if view.status != "pending" or not is_tool_call(view):
        return what_approval_does(view)
    if "dialog" in origin:
        dialog = f"{origin.get('host', 'Claude Code')}'s own dialog"
        where = f"It is open in {dialog}, and the first answer counts."
        if view.agent_has_left:
            where = f"It was asked in {dialog}, and nothing is waiting for an answer from here any more."
        return " ".join(filter(None, [where, what_approval_does(view)]))
    if not view.agent_has_left:
        return None
    effect = f" An approval runs nothing {_until_repeated(view)}." if view.kind == "approval" else ""
    return f"The agent has stopped waiting.{effect}"


def what_approval_does(view: Continuation) -> str | None:
    """A sentence that holds whether or not the agent still waits, for a text that is not redrawn."""
    if not is_tool_call(view) or view.kind != "approval":
        return None
    if view.status != "pending" and view.work != "unclaimed":
        return None
    if "dialog" in (view.origin or {}):
        return "An approval serves only that one call, and no repeat of it."
    return f"If the agent has stopped waiting, nothing runs {_until_repeated(view)}."


def how_to_stop(about: Continuation | State) -> str | None:
    """The advice for a call that a host runs by itself, where no stop and no note can reach it."""
    if (origin := about.origin or {}).get("gate") != "hook":
        return None
    host = visible(origin.get("host", "its host"), one_line=True)
    return f"PauseMesh cannot stop this call or send it a note. To stop it, interrupt {host}, as with Esc."


def _until_repeated(view: Continuation) -> str:
    where = " in that conversation" if "conversation" in (view.origin or {}) else ""
    when = "before the approval ends"
    if view.approval_lasts_seconds:
        when = f"within {_in_words(timedelta(seconds=view.approval_lasts_seconds))} of the approval"
    return f"until the agent repeats the call{where}, {when}"


def _in_words(duration: timedelta) -> str:
    seconds = max(int(duration.total_seconds()), 1)
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))
    unit, count = next((unit, seconds // size) for unit, size in units if seconds % size == 0)
    return f"{count:,} {unit}{'s' * (count != 1)}"
