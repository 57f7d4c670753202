"""Keeps a question away from the phone. The hook imports this, so it loads nothing else of this package."""

from ...core.ports import Store

_NAMESPACE = "phone-held-back"


async def hold_back(store: Store, id: str) -> None:
    """Keep every process from sending this question. If it was sent already, its buttons still work."""
    state = (await store.log.load(id)).state
    if state is not None and state.stage == "pending" and not await is_held_back(store, id):
        await store.records.put(_NAMESPACE, id, True, 0, state.expires_at)


async def is_held_back(store: Store, id: str) -> bool:
    return await store.records.get(_NAMESPACE, id) is not None
