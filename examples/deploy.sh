#!/bin/sh
# Deploys a release once it is approved, and never twice: sh examples/deploy.sh release-42
# It needs pausemesh and jq on the PATH. For a single command, `pausemesh run` takes these steps for you.
set -eu
release=${1:?Usage: deploy.sh RELEASE}

deploy() {
    echo "Deploying $release" # Your own work goes here.
}

action=$(jq -n --arg release "$release" '{name: "deploy", arguments: {release: $release}}')

# With the idempotency key, a second start finds the same continuation.
paused=$(pausemesh pause "Deploy $release?" --action "$action" --idempotency-key "$release" --json) ||
    { printf '%s\n' "$paused" >&2; exit 1; }
id=$(printf %s "$paused" | jq -r .id)

echo "Waiting for: pausemesh approve $id"
pausemesh wait "$id" >&2 # Ends the script with 10 if denied, 11 if cancelled, 12 if expired.

# Refused if it has been claimed before, or if an approver edited the action.
held=$(pausemesh claim "$id" --action "$action" --json) || { printf '%s\n' "$held" >&2; exit 1; }

if deploy; then outcome=done; else outcome=failed; fi
pausemesh report "$id" --claim "$(printf %s "$held" | jq -r .claim)" --outcome "$outcome" >&2
[ "$outcome" = done ]
