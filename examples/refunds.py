"""The gated function that the examples of your own MCP server, AG-UI app and A2A agent share."""

import sys
from collections.abc import Mapping

import pausemesh

STAFF = {"Bearer demo-staff-token": "ann@example.com"}


@pausemesh.requires_approval("Refund {amount} on {order}?", thread="order {order}")
def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    approval = pausemesh.current()
    assert approval is not None
    # Give this id to your payment provider as its idempotency key.
    print(f"Refunding {amount} on {order} under {approval.id}", file=sys.stderr)
    return f"Refunded {amount}"


def staff_member(headers: Mapping[str, str]) -> str | None:
    """Put your own sign-in here. It must return a name only for someone who may approve a refund."""
    return STAFF.get(headers.get("authorization", ""))
