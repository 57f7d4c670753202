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
from .clicks import ClickListener

logger = logging.getLogger("pausemesh.slack")

_NAMESPACE = "slack-messages"
_RECORD_LIFETIME = timedelta(days=90)
_MOST_MENTIONS = 20
_NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}
_NOT_A_FULL_MEMBER = (
    "deleted",
    "is_bot",
    "is_app_user",
    "is_workflow_bot",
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
        self._installation: Data = {}
        """What `auth.test` says of the workspace and its organisation."""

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
        shown = await anyio.to_thread.run_sync(_content_of, self._message(view), posted["mentions"])
        if record is None:
            reply = await self.api.call("chat.postMessage", channel=self._name, **shown, **_NO_PREVIEWS)
            posted |= {"channel": reply["channel"], "ts": reply["ts"]}
        elif notice.type == "escalated" and view.status == "pending":
            await self._escalate(view, posted, shown)
        elif posted["shown"] != values.digest(shown):
            await self._update(posted["channel"], posted["ts"], shown)
        if (posted := posted | {"shown": values.digest(shown)}) != (record and record.value):
            with anyio.CancelScope(shield=True):
                await records.put(
                    _NAMESPACE,
                    view.id,
                    posted,
                    record.revision if record else 0,
                    view.expires_at + _RECORD_LIFETIME,
                )

    async def _escalate(self, view: Continuation, posted: Data, shown: Data) -> None:
        """Editing a message notifies nobody, so also post a reply, even if the message cannot be edited."""
        not_updated: Failed | None = None
        try:
            await self._update(posted["channel"], posted["ts"], shown)
        except Failed as failed:
            if not failed.final:
                raise
            not_updated = failed
        added = [user for user in await self._users_to_mention(view) if user not in posted["mentions"]]
        await self.api.follow_up(
            "chat.postMessage",
            channel=posted["channel"],
            thread_ts=posted["ts"],
            reply_broadcast=True,
            text="PauseMesh: Escalated",
            blocks=[blocks.mention_block("This has waited too long, and is escalated. ", added)],
            **_NO_PREVIEWS,
        )
        if not_updated:
            raise not_updated

    async def take_clicks(self) -> None:
        await ClickListener(self.api, self._handle_click).run()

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
            said = await self._click(user, id, button, _comment(payload), channel, ts)
        except Failed as failed:
            said = f"Your click did not count: {failed.reason}. Try again."
        except Refusal as refusal:
            said = f"Your click did not count. {_explanation(refusal)}"
        try:
            if said:
                shown: Data = {"text": "PauseMesh: About your click", "blocks": [blocks.section(said)]}
                await self.api.call("chat.postEphemeral", channel=channel, user=user, **shown)
        except Failed as failed:
            logger.warning("a click could not be explained", extra={"facts": {"reason": failed.reason}})

    async def _click(
        self, user: str, id: str, button: str, comment: str, channel: str, ts: str
    ) -> str | None:
        """Apply the click. Returns what to tell the person, if the updated message will not say it."""
        service = self._service.acting_as(await self._caller(user))
        view = await service.get(id)
        try:
            return await self._answer(service, view, button, comment)
        except Refusal as refusal:
            view = refusal.continuation or view
            with suppress(Failed, Refusal):
                await self._update_duplicate(view, channel, ts)
            if await self._has_counted(service, view, button):
                return _counted_already(view)
            message = self._message(view)
            if refusal.code == "NOT_ALLOWED" and message.has_unknown_members and not message.why_not_here:
                raise Refusal(refusal.code, f"{refusal.message} {blocks.GROUPS_USE_THE_INBOX}") from None
            raise

    async def _has_counted(self, service: Continuations, view: Continuation, button: str) -> bool:
        """Whether this person has already given the answer that the button stands for."""
        if button == "none":
            events = await service.history(view.id) if view.status == "cancelled" else ()
            by = [event.by for event in events if event.type == "cancelled"]
        elif button == "approve":
            as_asked = view.approved and "arguments" not in view.answer
            by = [view.answered_by] if as_asked else []
            by += (each for each in view.approved_by or () if each != view.answered_by)
        elif button == "deny":
            by = [view.answered_by] if view.approved is False else []
        else:
            choices = _choices(self._message(view))
            is_same = button in choices and values.encode(choices[button]) == values.encode(view.answer)
            by = [view.answered_by] if is_same else []
        return any(each and person(each["name"]) == service.caller.name for each in by)

    async def _answer(
        self, service: Continuations, view: Continuation, button: str, comment: str
    ) -> str | None:
        id, message = view.id, self._message(view)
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
        answers = _choices(message)
        if view.kind == "approval":
            more = {"comment": comment} if comment else {}
            answers = {"approve": {"approved": True} | more, "deny": {"approved": False} | more}
        if button not in answers:
            raise Refusal("INVALID_REQUEST", "This button is out of date. Open it in the inbox.")
        view = await service.resume(id, answers[button])
        return None if view.first else _counted_already(view)

    async def _caller(self, user: str) -> Caller:
        found: Data = (await self.api.call("users.info", user=user))["user"]
        if any(map(found.get, _NOT_A_FULL_MEMBER)) or not await self._is_ours(found):
            raise Refusal(
                "NOT_ALLOWED", "Only a full member of this workspace or its organisation can answer."
            )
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

    async def _is_ours(self, user: Data) -> bool:
        """Asks again before it says no, since a workspace can join an organisation while we run."""
        if not _belongs_to(user, self._installation):
            self._installation = await self.api.call("auth.test")
        return _belongs_to(user, self._installation)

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

    async def _update_duplicate(self, view: Continuation, channel: str, ts: str) -> None:
        """A sender that died just after posting leaves a duplicate message, which nothing else updates."""
        if view.status != "pending":
            record = await self._service.store.records.get(_NAMESPACE, view.id)
            if record is None or record.value["ts"] != ts:
                await self._update(channel, ts, _content_of(self._message(view), []))

    async def _update(self, channel: str, ts: str, shown: Data) -> None:
        try:
            await self.api.follow_up("chat.update", channel=channel, ts=ts, **shown)
        except Failed as failed:
            if failed.code != "message_not_found":
                raise

    def _message(self, view: Continuation) -> blocks.SlackMessage:
        members = {
            name: self._service.members([name]) for need in view.needs or () for name in need.get("to", ())
        }
        return blocks.SlackMessage(view, self._shows_actions, link_to(view.id, self._public_url), members)


def _content_of(message: blocks.SlackMessage, mentions: list[str]) -> Data:
    return {"text": message.title, "blocks": message.blocks(mentions)}


def _choices(message: blocks.SlackMessage) -> dict[str, Any]:
    return {f"choose {n}": each.value for n, each in enumerate(message.options)}


def _belongs_to(user: Data, installation: Data) -> bool:
    """In Enterprise Grid, a member's `team_id` may name another workspace or the organisation itself."""
    team, organisation = installation.get("team_id"), installation.get("enterprise_id")
    in_grid: Data = user.get("enterprise_user") or {}
    return bool(
        (team and user.get("team_id") == team)
        or (organisation and in_grid.get("enterprise_id") == organisation)
    )


def _counted_already(view: Continuation) -> str:
    state = "It waits for the others." if view.status == "pending" else outcome_sentence(view)
    return f"Your answer is counted already, so this click changed nothing. {state}"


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
