"""Asking by opening the question's page in the browser of this machine."""

from datetime import timedelta

from ....core import Continuation, Via
from ..calls import McpCall, Outcome, shown

REOPEN_AFTER = timedelta(minutes=2)

_NAMESPACE = "mcp-browser"
_OPENED = "The question was opened in the user's browser, for them to answer there."
_OPENED_EARLIER = (
    "The question was opened in the user's browser earlier. If they no longer have the page, "
    "call resume with only the id; it opens at most once in two minutes."
)


class BrowserRoute:
    via: Via | None = "inbox"

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return view.kind != "authorization" and call.inbox is not None and call.inbox.can_open

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        # Noted in the store, since a host may start several processes, and before the browser is, so that
        # of calls that race only one opens it.
        records, now = call.service.store.records, (await call.service.store.log.now()).timestamp()
        last = await records.get(_NAMESPACE, view.id)
        asked_again = view.first is None  # A repeated `pause` is a retry, and only `resume` a wish.
        if last and not (asked_again and now - last.value >= REOPEN_AFTER.total_seconds()):
            return shown(view, _OPENED_EARLIER)
        if not await records.put(_NAMESPACE, view.id, now, last.revision if last else 0, view.expires_at):
            return shown(view, _OPENED_EARLIER)
        if call.inbox and await call.inbox.open(view.id):
            return shown(view, _OPENED)
        await records.delete(_NAMESPACE, view.id)
        return None
