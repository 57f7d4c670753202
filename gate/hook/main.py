"""One event in, one verdict out. A host runs the tool when its hook fails, so every failure is a denial."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ...policy.file import unreadable_message
from ...policy.rules import PolicyError
from ...server.home import KEY_VARIABLE, PREFIX, SettingsError, home_path
from . import wire
from .events import HookEvent, UnreadableEvent, read_event
from .hosts import FORMATS, Data, Format, specific
from .wire import DOCTOR, Blocked

DEFAULT_WAIT = "30m"


def run_if_plain(words: Sequence[str]) -> None:
    """Never returns from `hook HOST [--wait TIME]`. Any other spelling is left to click, which is slow."""
    match words:
        case ["hook", host] if host in FORMATS:
            run(host, DEFAULT_WAIT)
        case ["hook", host, "--wait", wait] if host in FORMATS:
            run(host, wait)
        case _:
            pass


def run(host: str, wait: str) -> NoReturn:
    format = FORMATS[host]
    wire.on_signals(lambda name: _unanswered(f"Not run: PauseMesh's hook got {name}. Repeat the call."))
    try:
        event = read_event(format, sys.stdin.buffer.read())
    except BaseException as error:
        _unanswered(_reason(error, host))
    # PAUSEMESH_API_KEY is often the person's own key, which cannot ask.
    if key := os.environ.get(KEY_VARIABLE):
        os.environ[PREFIX + "API_KEY"] = key
    if event is not None and event.is_before:
        wire.on_signals(lambda name: _deny(format, f"Not run: PauseMesh's hook got {name}. Repeat the call."))
        try:
            _before(event, wait)
        except BaseException as error:
            _deny(format, _reason(error, host))
    elif event is not None:
        wire.on_signals(lambda name: os._exit(0))
        try:
            _after(event)
        except BaseException as error:
            wire.tell(f"PauseMesh could not record how the call ended ({type(error).__name__}). {DOCTOR}")
    wire.leave(0)


def _before(event: HookEvent, wait: str) -> None:
    from ..policies import Policies
    from .judging import judged

    if event.server is not None:
        from . import servers

        event = servers.as_configured(event)
    try:
        event, verdict = judged(policies := Policies(), event)
    except (PolicyError, SettingsError):
        if _is_ours(event):
            return
        raise
    if verdict.decision == "allow" or _is_ours(event):
        return
    if verdict.decision == "deny":
        reasons = " ".join(verdict.reasons)
        raise Blocked(f"Not run: the policy denies this. {reasons} Tell the user, and try no other way.")
    from .asking import ask

    ask(policies, event, verdict, wait)


def _is_ours(event: HookEvent) -> bool:
    if event.server is None:
        return False
    from . import servers

    return servers.is_ours(event)


def _after(event: HookEvent) -> None:
    from .receipts import HookReceipts

    receipts = HookReceipts(home_path())
    if (receipt := receipts.of(event)) is None:
        return
    if receipt.told and event.format.tells_after and receipt.ending is None:
        wire.reply(specific(event.format.after[0], additionalContext=receipt.told))
    # Kept first, so that the call id gets no second verdict, and a store that is down loses no outcome.
    receipts.keep(receipt := receipt._replace(ending=receipt.ending or event.format.ending(event.body)))
    from .asking import report

    report(receipts, receipt, event)


def _reason(error: BaseException, host: str) -> str:
    match error:
        case Blocked():
            return str(error)
        case UnreadableEvent():
            return f"Not run: `pausemesh hook {host}` cannot read the host's event: {error}. {DOCTOR}"
        case PolicyError():
            return f"Not run. {unreadable_message(error)} Tell the user to run `pausemesh policy check`."
        case SettingsError():
            return f"Not run: a setting of PauseMesh is wrong. {error} {DOCTOR}"
        case _:
            # The text of any other error might hold a secret.
            cause = error if isinstance(error, OSError | ImportError) else type(error).__name__
            return f"Not run: PauseMesh's hook failed ({cause}). {DOCTOR}"


def _deny(format: Format, reason: str) -> NoReturn:
    verdict: Data = format.deny(reason)
    try:
        wire.reply(verdict)
    except OSError:
        _unanswered(reason)
    os._exit(0)


def _unanswered(reason: str) -> NoReturn:
    """Every host takes this for a denial, even one whose format we do not know."""
    wire.tell(reason)
    os._exit(2)
