"""The keys that seal receipts."""

import secrets

from ...core.ports import Records


async def sealing_key(records: Records, name: str) -> str:
    """One key for every process on the store. Of several that start at once, the first to write decides."""
    while (record := await records.get("mcp", name)) is None:
        await records.put("mcp", name, secrets.token_hex(32))
    return record.value
