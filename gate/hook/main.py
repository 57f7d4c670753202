"""The hook's entry point. A host starts it before and after every tool call, with one JSON event as input.

Before the tool, the call is judged by the policy, and `recording.py` logs it and takes its checkpoint. If it
is allowed, the hook exits in silence, and the host applies its own permissions. If it is denied, the hook
replies with the reason. Otherwise `asking.py` asks a person. Where someone sits at Claude Code, it has the
host show its dialog, which `dialogs.py` explains. Elsewhere it waits, claims the approval and saves the claim
in a receipt file. After the tool, `after.py` records what changed, and how an approved call ended.

Two rules shape the code. A host runs the tool when its hook fails, so every error and signal becomes a
denial. And an allowed call must be fast, so it never imports the store or any third-party package,
and the event after the tool does not import the policy.
"""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from ...server.home import KEY_VARIABLE, PREFIX, SettingsError, home_path, is_on, setting_reader
from . import host_io
from .events import HookEvent, UnreadableEvent, judge_event, read_event
from .host_io import RUN_DOCTOR, Blocked
from .hosts import FORMATS, HookFormat, permission, telling

DEFAULT_WAIT = "30m"


def run_if_plain(words: Sequence[str]) -> None:
    """Run the hook and exit if the arguments are `hook HOST [--wait TIME]`. Others are left to click."""
    match words:
        case ["hook", host] if host in FORMATS:
            run(host, DEFAULT_WAIT)
        case ["hook", host, "--wait", wait] if host in FORMATS:
            run(host, wait)
        case _:
            pass


def run(host: str, wait: str) -> NoReturn:
    gc.disable()  # Unless it asks a person, this process is too short to have garbage worth looking for.
    format = FORMATS[host]
    host_io.on_signals(lambda name: _fail(f"Not run: PauseMesh's hook got {name}. Repeat the call."))
    try:
        event = read_event(format, sys.stdin.buffer.read())
    except BaseException as error:
        _fail(_error_message(error, host))
    # PAUSEMESH_API_KEY is often the person's own approver key, which is not allowed to ask.
    if key := os.environ.get(KEY_VARIABLE):
        os.environ[PREFIX + "API_KEY"] = key
    if event is not None and event.is_before:
        host_io.on_signals(
            lambda name: _deny(format, f"Not run: PauseMesh's hook got {name}. Repeat the call.")
        )
        try:
            _before_tool(event, wait)
        except BaseException as error:
            _deny(format, _error_message(error, host))
    elif event is not None:
        host_io.on_signals(lambda name: os._exit(0))
        try:
            _follow(event)
        except BaseException as error:
            host_io.warn(
                f"PauseMesh could not record how the call ended ({type(error).__name__}). {RUN_DOCTOR}"
            )
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.flush()
    os._exit(0)  # The host would otherwise wait for Python's own clean-up.


def _follow(event: HookEvent) -> None:
    from .after import after_batch, after_tool

    if event.kind == event.format.prompt:
        _at_prompt(event)
    elif event.kind == event.format.batch:
        after_batch(event.format, event.body)
    else:
        after_tool(event)


def _before_tool(event: HookEvent, wait: str) -> None:
    from ...policy.file import unreadable_message
    from ...policy.rules import PolicyError

    try:
        _decide(event, wait)
    except PolicyError as error:
        advice = "Tell the user to run `pausemesh policy check`."
        raise Blocked(f"Not run. {unreadable_message(error)} {advice}") from None


def _decide(event: HookEvent, wait: str) -> None:
    from ..policies import Policies, denial_message
    from . import servers
    from .recording import CallRecord

    if servers.is_ours(event := servers.with_configured_name(event)):
        return
    event, verdict = judge_event(policies := Policies(), event)
    record = CallRecord(policies)
    try:
        record.log(event, verdict := record.save(event, verdict))
        if verdict.decision == "deny":
            raise Blocked(denial_message(verdict))
        if verdict.decision == "allow":
            if told := record.will_run(verdict):
                host_io.reply(telling(None, told))
            return
        losses = verdict.losses(event.action())
    finally:
        verdict.close()
    from .asking import ask

    try:
        ask(policies, event, verdict, losses, record, wait)
    except BaseException:
        if not host_io.has_replied():
            record.will_not_run()
        raise


def _at_prompt(event: HookEvent) -> None:
    """The host is about to ask the person itself, or is asking. Silence leaves its prompt as it is."""
    from . import dialogs
    from .receipts import HookReceipts

    signals: list[str] = []
    host_io.on_signals(signals.append)
    if event.format.prompts_after_approval:
        # This prompt may lift the sandbox, which a remembered approval, having no claim, does not cover.
        claimed = (each for each in HookReceipts(home_path()).all() if each.claim)
        if any(each.prompt == event.prompt_key and each.is_fresh for each in claimed):
            host_io.reply(permission("allow"))
        return
    if not dialogs.is_attended(event):
        return
    files = dialogs.Dialogs(home_path())
    # An interrupted turn may have left a question that looks alike. Its answer is not for this call.
    ours, key = [each for each in files.of_turn(event) if each.call_id], dialogs.key_of(event)
    dialog = next((each for each in ours if each.key == key and files.take(each)), None)
    # If another hook has rewritten the input, the dialog is still ours, and must not be asked a second time.
    is_ours = any(each.key == key or not files.is_taken(each) for each in ours)
    setting = setting_reader(home_path())
    if dialog or (not is_ours and is_on(setting("relay_prompts") or False) and not setting("url")):
        from .beside_dialog import wait_beside

        wait_beside(event, dialog, lambda: bool(signals))


def _error_message(error: BaseException, host: str) -> str:
    match error:
        case Blocked():
            return str(error)
        case UnreadableEvent():
            return f"Not run: `pausemesh hook {host}` cannot read the host's event: {error}. {RUN_DOCTOR}"
        case SettingsError():
            return f"Not run: a PauseMesh setting is wrong. {error} {RUN_DOCTOR}"
        case _:
            # The text of any other error might hold a secret.
            cause = error if isinstance(error, OSError | ImportError) else type(error).__name__
            return f"Not run: PauseMesh's hook failed ({cause}). {RUN_DOCTOR}"


def _deny(format: HookFormat, reason: str) -> NoReturn:
    verdict = format.deny(reason)
    try:
        host_io.reply(verdict)
    except OSError:
        _fail(reason)
    os._exit(0)


def _fail(reason: str) -> NoReturn:
    """Exit with code 2, which every host takes for a denial, even one whose format we do not know."""
    host_io.warn(reason)
    os._exit(2)
