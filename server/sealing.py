"""The secret keys that sign receipts and forms."""

import secrets

from ..core.ports import Records


async def sealing_key(records: Records, namespace: str, name: str) -> str:
    """The key stored in `records` under `namespace` and `name`, which is created on first use.

    Every process on the store gets the same key. If several create it at once, the first write wins.
    """
    while (record := await records.get(namespace, name)) is None:
        await records.put(namespace, name, secrets.token_hex(32))
    return record.value
