"""A function that runs once a person has approved it, and never twice.

Run `python examples/decorator.py A1`, and answer where it says. Kill it while it waits and start it again:
the key finds the same question. After the refund, the same order gets the stored result.
"""

import sys

import pausemesh


@pausemesh.requires_approval("Refund {amount} on {order}?", key="refund:{order}")
def refund(order: str, amount: int) -> str:
    print(f"Refunding {amount} on {order}")  # The approver may have edited the arguments.
    return f"Refunded {amount}"


if __name__ == "__main__":
    try:
        print(refund(sys.argv[1] if len(sys.argv) > 1 else "A1", 40))
    except pausemesh.Refusal as refusal:  # Such as DENIED or EXPIRED.
        sys.exit(str(refusal))
