"""ctrlrun: a function under `protect`, with a policy that asks a person for every call."""

from contextlib import asynccontextmanager

import ctrlrun

POLICY = """
schema: ctrlrun.policy/v2
actions:
  refund:
    decision: approve
"""


class Protected:
    def __init__(self, control, approver):
        self.store, self.approver, self.ran = control.store, approver, []

        @ctrlrun.protect("refund", effect="refund:{order}", control=control)
        def refund(order: str, amount: int) -> str:
            self.ran.append(order)
            return f"refunded {order}"

        self.refund = refund

    def approved_call(self, order, amount):
        try:
            self.refund(order, amount)
        except ctrlrun.ApprovalRequired as pending:
            # Its `approve` command also logs an event, in one more commit. It is spared that here.
            self.approver.grant_approval(pending.request_id, "ada")
            with ctrlrun.with_approval(pending.request_id):
                return self.refund(order, amount)
        raise AssertionError("It ran without an approval.")

    def recorded(self):
        done = (each for each in self.store.receipts() if each.result == "committed" and each.approver)
        return [each.effect_key.removeprefix("refund:") for each in done]


@asynccontextmanager
async def start(folder, synced):
    (policy := folder / "ctrlrun.yaml").write_text(POLICY, encoding="utf-8")
    control = ctrlrun.Control.from_file(policy)
    approver = ctrlrun.Control.from_file(policy).store
    # It has no setting for this. The connections are this thread's, which makes every call.
    for store in (control.store, approver) if synced else ():
        store._connection().executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
    with ctrlrun.context(agent="bench"):
        yield Protected(control, approver)
