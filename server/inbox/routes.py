"""The inbox's routes."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from ...core import Refusal
from ..web.problems import STATUS
from ..web.runtime import Runtime
from . import access, activity, continuation, deciding, live, overview, pages, signing_in

Handler = Callable[[Request, access.Visitor], Awaitable[Response]]


@asynccontextmanager
async def mount_surface(runtime: Runtime) -> AsyncGenerator[Sequence[BaseRoute]]:
    signed_in = partial(_signed_in_route, runtime)
    yield [
        Route("/", _to_the_list),
        *signing_in.routes(runtime),
        Route("/inbox/static/{name}", _static),
        signed_in("/inbox", overview.page),
        signed_in("/inbox", overview.settle_several, "POST"),
        signed_in("/inbox/", overview.page),
        signed_in("/inbox/activity", activity.page),
        signed_in("/inbox/audit", overview.audit),
        signed_in("/inbox/changes", live.changes),
        signed_in("/inbox/{id}", continuation.page),
        signed_in("/inbox/{id}", deciding.submit, "POST"),
    ]


def _signed_in_route(runtime: Runtime, path: str, handler: Handler, method: str = "GET") -> Route:
    """A route that calls `handler` only for a signed-in visitor, and shows a refusal as a page."""

    async def endpoint(request: Request) -> Response:
        visitor = None
        try:
            visitor = await access.find_visitor(runtime, request)
            visitor = visitor and await access.with_checked_groups(visitor, request)
            if visitor is not None:
                return await handler(request, visitor)
            if method == "POST":
                return await signing_in.page_for_ended_session(runtime, request)
            # A browser's EventSource gives up after a 401, but would keep following a redirect.
            return (
                Response(status_code=401) if handler is live.changes else access.redirect_to_sign_in(request)
            )
        except Refusal as refusal:
            shown = {"visitor": visitor, "refusal": refusal, "unsent": await access.typed_texts(request)}
            return pages.render(request, "refused.html", STATUS[refusal.code], **shown)

    return Route(path, endpoint, methods=[method])


async def _to_the_list(request: Request) -> Response:
    return RedirectResponse(pages.base_of(request), 303)


async def _static(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in pages.STATIC:
        raise Refusal("NOT_FOUND", "The inbox has no such file. Reload the page.")
    headers = pages.HEADERS | {"cache-control": "max-age=31536000, immutable"}
    return Response(pages.static_file(name), headers=headers, media_type=pages.STATIC[name])
