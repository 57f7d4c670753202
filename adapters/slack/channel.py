"""Keeps each pause's message up to date, and turns a click into an answer. Any replica may do either."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import anyio
import anyio.to_thread

from ...core import Caller, Continuation, Continuations, Refusal, values
from ...core.display.summaries import outcome_sentence
from ...core.fields import NONE_OF_THESE
from ...core.identity import answering, people
from ...core.identity.demands import is_address, person
from ..notify.notice import Notice, link_to
from . import blocks
from .api import Api, Data, Failed

logger = logging.getLogger("pausemesh.slack")

_NAMESPACE = "slack-messages"
_RECORD_LIFETIME = timedelta(days=90)
_MOST_MENTIONS = 20
_NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}
_NOT_A_FULL_MEMBER = (
    "deleted",
    "is_bot",
    "is_app_user",
    "is_restricted",
    "is_ultra_restricted",
    "is_stranger",
)


class SlackChannel:
    def __init__(
        self, api: Api, service: Continuations, name: str, public_url: str | None, shows_actions: bool
    ) -> None:
        self.api, self._name, self._public_url, self._shows_actions = api, name, public_url, shows_actions
        # This caller only reads. Being unverified, it could never count as a required approver.
        self._service = service.acting_as(Caller(role="approver", verified=False))
        self._team: str | None = None

    async def deliver(self, notice: Notice) -> None:
        """The message always shows the current state, so a repeated or late notice does no harm."""
        records = self._service.store.records
        try:
            view = await self._service.get(notice.view.id)
        except Refusal as refusal:
            if refusal.code == "NOT_FOUND":
                return
            raise
        record = await records.get(_NAMESPACE, view.id)
        if record is None and view.status != "pending":
            return
        posted: Data = dict(record.value) if record else {"mentions": await self._users_to_mention(view)}
        shown = await anyio.to_thread.run_sync(self._content_of, view, posted["mentions"])
        if record is None:
            reply = await self.api.call("chat.postMessage", channel=self._name, **shown, **_NO_PREVIEWS)
            posted |= {"channel": reply["channel"], "ts": reply["ts"]}
        elif posted["shown"] != values.digest(shown):
            await self._update(posted["channel"], posted["ts"], shown)
        if record and notice.type == "escalated" and view.status == "pending":
            added = [user for user in await self._users_to_mention(view) if user not in posted["mentions"]]
            # Editing a message notifies nobody, so post a reply.
            await self.api.call(
                "chat.postMessage",
                channel=posted["channel"],
                thread_ts=posted["ts"],
                reply_broadcast=True,
                text="PauseMesh: Escalated",
                blocks=[blocks.mention_block("This has waited too long, and is escalated. ", added)],
                **_NO_PREVIEWS,
            )
        if (posted := posted | {"shown": values.digest(shown)}) != (record and record.value):
            with anyio.CancelScope(shield=True):
                await records.put(
                    _NAMESPACE,
                    view.id,
                    posted,
                    record.revision if record else 0,
                    view.expires_at + _RECORD_LIFETIME,
                )

    async def take_clicks(self) -> None:
        await self.api.listen(self._handle_click)

    async def _handle_click(self, payload: Data) -> None:
        match payload:
            case {
                "type": "block_actions",
                "user": {"id": str(user)},
                "container": {"channel_id": str(channel), "message_ts": str(ts)},
                "actions": [{"block_id": "answer", "action_id": str(button), "value": str(id)}],
            }:
                pass
            case _:
                return
        try:
            said = await self._answer(user, id, button, _comment(payload))
        except Failed as failed:
            said = f"Your click did not count: {failed.reason}. Try again."
        except Refusal as refusal:
            said = f"Your click did not count. {_explanation(refusal)}"
            with suppress(Failed, Refusal):
                await self._update_duplicate(refusal.continuation, channel, ts)
        try:
            if said:
                shown: Data = {"text": "PauseMesh: About your click", "blocks": [blocks.section(said)]}
                await self.api.call("chat.postEphemeral", channel=channel, user=user, **shown)
        except Failed as failed:
            logger.warning("a click could not be explained", extra={"facts": {"reason": failed.reason}})

    async def _answer(self, user: str, id: str, button: str, comment: str) -> str | None:
        """Apply the click. Returns what to tell the person, if the updated message will not say it."""
        service = self._service.acting_as(await self._caller(user))
        message = self._message(view := await service.get(id))
        if view.status == "pending" and button != "deny" and message.why_not_here:
            raise Refusal("NOT_ALLOWED", f"{message.why_not_here} Open it in the inbox.")
        if button == "none" and message.options:
            if view.status == "pending":
                answering.permission(service.caller, view).require("answer")
            await service.cancel(id, reason=comment or NONE_OF_THESE)
            return None
        if comment and view.kind != "approval":
            raise Refusal(
                "INVALID_ANSWER", 'Press "None of these" to send what you wrote, or clear it and choose.'
            )
        answers: dict[str, Any] = {f"choose {n}": each.value for n, each in enumerate(message.options)}
        if view.kind == "approval":
            more = {"comment": comment} if comment else {}
            answers = {"approve": {"approved": True} | more, "deny": {"approved": False} | more}
        if button not in answers:
            raise Refusal("INVALID_REQUEST", "This button is out of date. Open it in the inbox.")
        view = await service.resume(id, answers[button])
        return None if view.first else "Your approval is counted already. It waits for the others."

    async def _caller(self, user: str) -> Caller:
        self._team = self._team or (await self.api.call("auth.test"))["team_id"]
        found: Data = (await self.api.call("users.info", user=user))["user"]
        if any(map(found.get, _NOT_A_FULL_MEMBER)) or found.get("team_id") != self._team:
            raise Refusal("NOT_ALLOWED", "Only a full member of this workspace can answer.")
        address = found.get("profile", {}).get("email")
        if (
            not isinstance(address, str)
            or not address.isprintable()
            or found.get("is_email_confirmed") is False
        ):
            raise Refusal("NOT_ALLOWED", "Slack gives no confirmed address for you. Ask the operator.")
        if not await people.on_the_team(self._service.store, self._service.policy, address):
            raise Refusal("NOT_ALLOWED", f"{address} is revoked, or in neither the policy nor the keys.")
        return Caller(person(address), "approver", "slack", vouched_by="slack")

    async def _users_to_mention(self, view: Continuation) -> list[str]:
        """Return the Slack ids of those who are asked. Anyone who cannot be found is left out."""
        names: Iterable[str] = (name for need in view.needs or () for name in need.get("to", ()))
        users: list[str] = []
        for address in sorted(filter(is_address, self._service.members(names)))[:_MOST_MENTIONS]:
            try:
                users.append((await self.api.call("users.lookupByEmail", email=address))["user"]["id"])
            except Failed as failed:
                if failed.code != "users_not_found":
                    break
        return users

    async def _update_duplicate(self, view: Continuation | None, channel: str, ts: str) -> None:
        """A sender that died just after posting leaves a duplicate message, which nothing else updates."""
        if view is not None and view.status != "pending":
            record = await self._service.store.records.get(_NAMESPACE, view.id)
            if record is None or record.value["ts"] != ts:
                await self._update(channel, ts, self._content_of(view, []))

    async def _update(self, channel: str, ts: str, shown: Data) -> None:
        try:
            await self.api.call("chat.update", channel=channel, ts=ts, **shown)
        except Failed as failed:
            if failed.code != "message_not_found":
                raise

    def _message(self, view: Continuation) -> blocks.SlackMessage:
        return blocks.SlackMessage(view, self._shows_actions, link_to(view.id, self._public_url))

    def _content_of(self, view: Continuation, mentions: list[str]) -> Data:
        message = self._message(view)
        return {"text": message.title, "blocks": message.blocks(mentions)}


def _comment(payload: Data) -> str:
    match payload:
        case {"state": {"values": {"comment": {"comment": {"value": str(text)}}}}}:
            return text.strip()
        case _:
            return ""


def _explanation(refusal: Refusal) -> str:
    if refusal.continuation and refusal.continuation.status != "pending":
        return f"It is no longer waiting. {outcome_sentence(refusal.continuation)}"
    if refusal.code in ("STORE_UNAVAILABLE", "BUSY"):  # The store's own message names its address.
        return "The store is unavailable. Try again shortly."
    return "This pause is no longer kept." if refusal.code == "NOT_FOUND" else refusal.message
