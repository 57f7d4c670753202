"""What the model is told beyond the view's own `next`, once it has asked."""

from typing import Any

from ...core import Refusal
from ...core.fields import asks_for_secret
from .calls import McpCall
from .tasks import waits_as_task

_QUESTION = ("kind", "message", "choices", "schema", "action", "approvals", "demands", "url", "scope")
_IN_THE_CHAT = (
    "You may ask the user this in the chat, and pass on their own answer: "
    "call resume with id, token and answer. If they want something else, call cancel with their words."
)
_WAKES = "wait with only the id goes on in the background, and wakes you when it is answered."


async def advice(call: McpCall, content: dict[str, Any], *, is_new: bool) -> dict[str, Any]:
    """The fields to put into a result of `pause` or `resume`."""
    said: list[str] = []
    more: dict[str, Any] = {}
    if is_new and content.get("first") and (twin := await _pending_twin(call, content)):
        more["same_as"] = twin
        said.append(f"The same question was already pending as {twin}. Unless you mean both, cancel one.")
    if content["status"] == "pending":
        if "token" in content and not asks_for_secret(content.get("schema")):
            said.append(_IN_THE_CHAT)
        if waits_as_task(call) or call.host.waits_without_limit:
            said.append(_WAKES)
    return more | {"next": " ".join([*said, content["next"]])} if said else more


async def _pending_twin(call: McpCall, content: dict[str, Any]) -> str | None:
    """A model that lost a result asks again. Two approvals of one action would run it twice."""
    if "idempotency_key" in call.arguments:
        return None
    directory = content.get("snapshot", {}).get("workspace")
    try:
        twins = [
            each.id
            async for each in call.service.newest_pending(call.arguments.get("thread"))
            if each.id != content["id"]
            and all(getattr(each, name) == content.get(name) for name in _QUESTION)
            and ("thread" in call.arguments or each.thread == each.id)
            and (each.snapshot and each.snapshot["workspace"]) == directory
        ]
    except Refusal:
        return None  # The pause is recorded, and its result matters more.
    return twins[-1] if twins else None
