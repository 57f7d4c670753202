"""PauseMesh through `connect` and `requires_approval`, with its default settings."""

from contextlib import asynccontextmanager, redirect_stderr

import pausemesh


class Blocking:
    blocking = True

    def __init__(self, mesh, approver):
        self.mesh, self.approver, self.ran = mesh, approver, []

        @pausemesh.requires_approval("Refund {amount} on {order}?", key="refund:{order}", wait=0, mesh=mesh)
        def refund(order: str, amount: int) -> str:
            self.ran.append(order)
            return f"refunded {order}"

        self.refund = refund

    async def pause(self, question):
        return self.mesh.pause(question)

    async def resume(self, id, answer, token):
        return self.mesh.resume(id, answer, token=token)

    async def get(self, id):
        return self.mesh.get(id)

    def approved_call(self, order, amount):
        try:
            self.refund(order, amount)
        except pausemesh.Refusal as pending:
            self.approver.resume(pending.continuation.id, {"approved": True})
            return self.refund(order, amount)
        raise AssertionError("It ran without an approval.")

    def recorded(self):
        cursor = None
        while True:
            page = self.mesh.list(status="all", work="done", full=True, cursor=cursor)
            yield from (each.result.removeprefix("refunded ") for each in page.items if each.approved)
            if (cursor := page.cursor) is None:
                return


@asynccontextmanager
async def start(folder):
    store = folder / "pausemesh.db"
    with (
        pausemesh.connect(store) as mesh,
        pausemesh.connect(store, caller=pausemesh.Caller("ada", "approver")) as approver,
        # Each question is announced there. Like the real one, this is written line by line.
        (folder / "stderr").open("w", buffering=1, encoding="utf-8") as notes,
        redirect_stderr(notes),
    ):
        yield Blocking(mesh, approver)
