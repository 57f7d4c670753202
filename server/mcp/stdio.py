"""`pausemesh mcp`: serves the host that started this process, and leaves when it does."""

import os
from typing import TYPE_CHECKING

import anyio

from ...core import Caller
from .. import cycle_collector
from ..inbox import browser
from ..inbox.local import LocalInbox
from ..local_user import working_directory
from ..notices import sending
from ..settings import Settings
from ..wiring import keep_sweeping, open_service
from .pipes import leave_with_host, open_pipes

if TYPE_CHECKING:
    from .calls import Context

# JSON may spell one byte as six, so a request within the limit can take a much longer line.
_LINE_TO_REQUEST = 8


class _Inbox(LocalInbox):
    @property
    def can_open(self) -> bool:
        return browser.can_open(self._settings)

    @property
    def url(self) -> str | None:
        return self._service.inbox_url


async def serve_stdio(settings: Settings) -> None:
    parent, directory = os.getppid(), working_directory()
    async with (
        open_pipes() as pipes,
        open_service(settings) as service,
        sending(settings, service),
        _Inbox(settings, service) as inbox,
    ):
        # Imported only now, so that whatever the SDK's dependencies print as they load misses the wire too.
        from .app import build_server, client_name, drop_unheard_spans
        from .lines import Lines
        from .local_host import LocalHost

        def local_host(context: "Context") -> Caller:
            return Caller("local", "host", via=None, client=client_name(context), directory=directory)

        host = LocalHost()
        server = await build_server(service, local_host, settings, lambda _: inbox, host.screen)
        drop_unheard_spans(server)
        cycle_collector.between_requests()
        async with anyio.create_task_group() as group:
            group.start_soon(keep_sweeping, service)
            leave_with_host(group, parent, group.cancel_scope.cancel)
            longest = _LINE_TO_REQUEST * settings.max_request_bytes
            lines = Lines(pipes, longest=longest, on_hang_up=group.cancel_scope, turns_down=host.turns_down)
            await server.run(lines, lines, server.create_initialization_options())
            group.cancel_scope.cancel()
