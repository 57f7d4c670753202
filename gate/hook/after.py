"""The events that follow a tool. They record what it changed, and how an approved call ended."""

from collections.abc import Awaitable, Callable
from itertools import product
from typing import TYPE_CHECKING

from ...server.home import home_path
from ..json_data import Data, dict_at, list_at
from . import host_io
from .dialogs import QUESTION_TOOL, REFUSED, Dialog, Dialogs, key_of
from .events import HookEvent
from .hosts import HookFormat, hook_output, runs_in_background, telling
from .receipts import HookReceipts
from .recording import finish

if TYPE_CHECKING:
    from ...library.connection import AsyncConnection

_REPORT_SECONDS = 10.0


def after_tool(event: HookEvent) -> None:
    """Each outcome is saved in its file before it is reported, so that it survives if the store is down."""
    receipts, dialogs, notes = HookReceipts(home_path()), Dialogs(home_path()), ""
    if receipt := receipts.find(event):
        notes = receipt.told if event.format.notes_after_tool and receipt.ending is None else ""
        # With an outcome, this call id cannot be allowed a second time.
        receipts.save(receipt := receipt._replace(ending=receipt.ending or event.format.ending(event.body)))
    if dialog := next(reversed(dialogs.matching(event)), None):
        # An edit that came too late was not what ran, so the model is not told of it.
        notes = dialog.told if dialog.edited_key in (None, key_of(event)) else ""
        dialogs.save(dialog := dialog._replace(ran=_what_ran(event, dialog)))
    lost = ""
    if not runs_in_background(event.body):
        lost = finish(event)
        if dialog:  # The hook that waited beside it knew no call id, and may have taken a newer checkpoint.
            lost = finish(event._replace(body=event.body | {"tool_use_id": None})) or lost
    for_model = hook_output(event.body["hook_event_name"], additionalContext=notes) if notes else None
    if reply := telling(for_model, lost):
        host_io.reply(reply)
    if receipt and not receipt.claim:
        receipts.remove(receipt)
    elif receipt:
        from .asking import report_and_remove

        _report(event.format, lambda connection: report_and_remove(connection, receipts, receipt))
    if dialog:
        from .dialog_record import record_ran

        _report(event.format, lambda connection: record_ran(connection, dialogs, dialog))


def _what_ran(event: HookEvent, dialog: Dialog) -> Data:
    if event.name == QUESTION_TOOL:
        from .relayed import answer_from_host

        return {"answer": answer_from_host(event.input)}
    # The call itself may have changed the directory, or where a path leads.
    action = None if key_of(event) == dialog.key else event._replace(cwd=dialog.cwd or event.cwd).action()
    return {"action": action, "ending": event.format.ending(event.body)}


def after_batch(format: HookFormat, body: Data) -> None:
    """A call whose dialog is still on file has not been reported as run."""
    dialogs = Dialogs(home_path())
    events = [
        HookEvent(format, body | call, str(call["tool_name"]), dict_at(call, "tool_input"), "")
        for call in map(dict_at, list_at(body, "tool_calls") if dialogs.all() else ())
    ]

    def relayed(event: HookEvent) -> list[Dialog]:
        """This event has the input as the model wrote it, and a prompt has it as the host rewrote it."""
        return [each for each in dialogs.of_turn(event) if each.call_id is None]

    # A comment goes to the right question if refused calls come first.
    refused_first = sorted(
        events, key=lambda each: not str(each.body.get("tool_response")).startswith(REFUSED)
    )
    for find, event in product((dialogs.matching, relayed), refused_first):
        for dialog in find(event)[-1:]:
            from ..policies import Policies
            from .dialog_record import DialogRecord
            from .recording import CallRecord

            response = str(event.body.get("tool_response"))
            _report(format, lambda connection, d=dialog, r=response: DialogRecord(connection, d).refused(r))
            CallRecord(Policies(), dialog.log_id).was_refused()
            dialogs.remove(dialog)


def _report(format: HookFormat, work: "Callable[[AsyncConnection], Awaitable[None]]") -> None:
    import anyio

    from .connecting import run_connected

    async def in_time(connection: "AsyncConnection") -> None:
        with anyio.fail_after(_REPORT_SECONDS):
            await work(connection)

    run_connected(format.title, in_time)
