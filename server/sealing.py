"""The keys that seal receipts and forms."""

import secrets

from ..core.ports import Records


async def sealing_key(records: Records, namespace: str, name: str) -> str:
    """One key for every process on the store. Of several that start at once, the first to write decides."""
    while (record := await records.get(namespace, name)) is None:
        await records.put(namespace, name, secrets.token_hex(32))
    return record.value
