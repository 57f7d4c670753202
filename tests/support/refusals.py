import asyncio

import pytest

from pausemesh.core import Refusal


async def refused(code, call):
    """Await a call that must be refused with this code, and give the refusal."""
    with pytest.raises(Refusal) as caught:
        await call
    assert caught.value.code == code
    return caught.value


async def race(calls):
    """Run the calls at once, and give each one's view or refusal."""
    return await asyncio.gather(*calls, return_exceptions=True)


def refusing(code):
    """For `with`, around a blocking call that must be refused with this code."""
    return pytest.raises(Refusal, match=f"^{code}: ")
