"""The audit as a download, over REST and in the inbox."""

from collections.abc import AsyncIterator, Mapping

import anyio.lowlevel
from starlette.responses import Response, StreamingResponse

from ...core import Continuations, Refusal
from .. import audit

_CHUNK = 64 * 1024


def audit_download(service: Continuations, query: Mapping[str, str]) -> Response:
    """Stream the audit to an approver. `query` may limit it with the days `since` and `until`.

    If the store fails half way, the connection is cut, so that a partial file cannot look complete.
    """
    if not service.caller.reads_all:
        raise Refusal("NOT_ALLOWED", "Only an approver may read the audit. Use a key with that role.")
    period = audit.Period.of(query.get("since"), query.get("until"))

    async def chunks() -> AsyncIterator[bytes]:
        chunk = b""
        async for line in audit.lines(service.store.log, period=period):
            if len(chunk := chunk + line) >= _CHUNK:
                yield chunk
                chunk = b""
                await anyio.lowlevel.checkpoint()
        yield chunk

    headers = {"content-disposition": 'attachment; filename="pausemesh-audit.csv"'}
    return StreamingResponse(chunks(), headers=headers, media_type="text/csv")
