"""A short-lived process that sends and updates the notifications that an exiting process left undone."""

from pathlib import Path

import anyio

from ..adapters.phone.pairing import read_pairing
from ..store import is_postgres
from .phone import PhoneLink, pairing_file
from .settings import Settings, load_settings
from .wiring import open_service

_LONGEST_SECONDS = 30


async def _finish(settings: Settings) -> None:
    if pairing := read_pairing(pairing_file(settings)):
        with anyio.move_on_after(_LONGEST_SECONDS):
            async with open_service(settings) as service:
                await PhoneLink(settings).courier_for(service, pairing).finish()


if __name__ == "__main__":
    loaded = load_settings()
    # Opening a store that has been deleted meanwhile would create it again.
    if is_postgres(loaded.store_address) or Path(loaded.store_address).expanduser().exists():
        anyio.run(_finish, loaded)
