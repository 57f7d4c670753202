from pausemesh.core import Caller
from pausemesh.core.identity import keys, sign_ins
from pausemesh.core.identity.authentication import StoreAuthenticator
from support.refusals import refused


async def test_a_key_and_its_sign_in_stand_until_the_key_is_revoked(store):
    authenticator = StoreAuthenticator()
    _, secret = await keys.add(store, "ops", "approver")
    cookie = await sign_ins.with_key(store, secret)
    bearer, visitor = await authenticator.bearer(store, secret), await authenticator.signed_in(store, cookie)
    assert (bearer.caller, visitor.caller) == (
        Caller("ops", "approver", None),
        Caller("ops", "approver", "inbox"),
    )
    assert [await bearer.stands(), await visitor.stands()] == [True, True]
    # Neither secret does the other's job.
    assert await authenticator.signed_in(store, secret) is None
    await refused("UNAUTHENTICATED", authenticator.bearer(store, cookie))
    await keys.revoke(store, "ops")
    assert [await bearer.stands(), await visitor.stands()] == [False, False]
