"""Sixty pauses, such as agents leave over a weekend. The urgent ones are in the middle."""

from pausemesh.core import Caller

OLD = "".join(f"    total_{n} = price({n}) * quantity\n" for n in range(200))
GUARD = "    if not order.is_refunded and amount <= order.total:\n"
EDIT = {
    "paths": ["/srv/billing/refunds.py"],
    "old_string": OLD.replace("    total_120 =", f"{GUARD}    total_120 ="),
    "new_string": OLD.replace("    total_120 =", f"{GUARD.replace('not ', '')}    total_120 ="),
}
PATCH = """*** Begin Patch
*** Update File: deploy/values.yaml
@@ resources
 requests:
-  memory: 512Mi
+  memory: 2Gi
*** End Patch
"""
PLAN = """## Drop the old sessions table?

It has had **no reads** for 30 days. See [the query log](https://grafana.example.com/d/42).

| Table | Rows | Size |
|---|---|---|
| `sessions_old` | 4.1 M | 2.3 GB |

1. Take a backup
2. Drop it
"""
SQL = "BEGIN;\nDELETE FROM tokens WHERE session IN (SELECT id FROM sessions_old);\n"
SQL += "DROP TABLE sessions_old;\nCOMMIT;"
MAIL = {
    "to": ["ann@example.com"],
    "subject": "Your refund",
    "body": "Hello Ann,\r\n\r\nWe have refunded €40.\r\n",
}
WINDOW = {
    "type": "object",
    "required": ["starts", "replicas"],
    "properties": {
        "starts": {"type": "string", "format": "date-time", "title": "Starts"},
        "replicas": {"type": "integer", "minimum": 1, "title": "Replicas"},
        "notice": {"type": "string", "title": "Notice to customers"},
    },
}


def approval(message, name, arguments, **more):
    return {"message": message, "action": {"name": name, "arguments": arguments}, **more}


def shell(command, why):
    message = f"Claude Code wants to run a command.\n\n{why}"
    return approval(message, "shell", {"command": command, "cwd": "/srv/billing"}, scope="/srv/billing")


KINDS = {
    "shell": shell('git push --force origin main && grep -E "^\\d+" ids', 'Rule "git": It rewrites history.'),
    "edit": approval("Claude Code wants to change files.", "edit", EDIT, scope="/srv/billing"),
    "patch": approval(
        "Codex wants to change files.", "edit", {"paths": ["deploy/values.yaml"], "patch": PATCH}
    ),
    "sql": approval(PLAN, "db/execute", {"database": "production", "sql": SQL}, thread="cleanup"),
    "mail": approval("Send the refund notice?", "mail/send", MAIL, thread="refunds"),
    "choice": {
        "message": "Which region goes first?",
        "choices": ["eu-west", "us-east"],
        "thread": "release-42",
    },
    "form": {"message": "When is the maintenance window?", "schema": WINDOW, "thread": "release-42"},
}


async def leave(service):
    """Returns the ids: of each kind by its name, and of the three urgent ones, the soonest first."""
    agent = service.acting_as(Caller("ci", client="Claude Code"))
    ids, urgent = {}, []
    for number in range(50):
        if number % 2:
            arguments = {"order": f"A-{1700 + number}", "amount": 15 * number, "currency": "EUR"}
            request = approval("Refund this order?", "billing/refund", arguments, thread="refunds")
        else:
            request = shell(f"kubectl delete pod api-{number} -n staging", 'Rule "cluster".')
        await agent.pause(**request, expires_in=f"{30 + number}h")
        if number in (12, 20, 31):
            arguments = {"service": f"checkout-{number}", "version": "2.8.1"}
            request = approval("Deploy the hotfix to production?", "deploy", arguments, thread="release-42")
            urgent.insert(0, (await agent.pause(**request, expires_in=f"{100 - 2 * number}m")).id)
    for name, request in KINDS.items():
        ids[name] = (await agent.pause(**request, expires_in="20h")).id
    return ids, urgent
