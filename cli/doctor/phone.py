"""Checks the phone's pairing. It sends nothing to the phone, and never shows the topic."""

import os

from ...adapters.phone import ntfy
from ...adapters.phone.pairing import UnreadablePairing, read_pairing
from ...core.times import format_duration
from ...server.phone import pairing_file
from .findings import Finding, Installation, fault, ok, warning


async def check_phone(installation: Installation) -> list[Finding]:
    if (settings := installation.settings) is None:
        return []
    try:
        pairing = read_pairing(file := pairing_file(settings))
    except UnreadablePairing as error:
        return [fault(str(error), "Pair again: pausemesh phone --off, and then pausemesh phone")]
    if pairing is None:
        return []
    if settings.url:
        unused = "A phone is paired, but it gets no questions from a team's server."
        return [warning(unused, "To end the pairing, run: pausemesh phone --off")]
    found: list[Finding] = []
    if os.name == "posix" and file.stat().st_mode & 0o077:
        fix = "Get a new topic: pausemesh phone --off, and then pausemesh phone"
        found.append(warning(f"Other users have access to {file}.", fix))
    try:
        await ntfy.check_health(pairing.server)
    except ntfy.NtfyFailed as failed:
        fix = "Check the network and that server, or choose another with: pausemesh phone --server URL"
        return [*found, fault(f"The phone's server {pairing.server} does not answer: {failed}.", fix)]
    after = format_duration(settings.phone_after)
    return [*found, ok(f"A phone is paired through {pairing.server}. It gets a question after {after}.")]
