#!/usr/bin/env bash
# The programs that the checks need besides Python. Only in CI, as root, does this change the system.
set -euo pipefail

packages=()

# need PROGRAM DEBIAN_PACKAGE
need() {
    command -v "$1" >/dev/null || packages+=("$2")
}

need git git

if [ "${#packages[@]}" -eq 0 ]; then
    echo "Nothing is missing."
elif [ -n "${CI:-}" ] && [ "$(id -u)" -eq 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
else
    echo "Missing: ${packages[*]}. Until you install them, the checks that need them skip or fail." >&2
fi
