#!/usr/bin/env bash
# The programs that the checks need besides Python. Only in CI, as root, does this change the system.
set -euo pipefail

packages=()
tools="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools"

# need PROGRAM DEBIAN_PACKAGE
need() {
    command -v "$1" >/dev/null || packages+=("$2")
}

# Whether PROGRAM is Node 22 or newer, as the MCP conformance suite needs.
is_recent_node() {
    "$1" -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null
}

# The tests look in .tools/node first. It is a folder of its own because pip replaces .tools/bin.
need_node() {
    local prefix="$tools/node"
    if is_recent_node "$prefix/bin/node" || is_recent_node node; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge nodejs=22
    else
        echo "Missing: Node 22 or newer, or micromamba to fetch it. The checks that need it skip or fail." >&2
    fi
}

# SeaweedFS is the S3 server that the snapshot pool is tested against.
need_seaweedfs() {
    local prefix="$tools/seaweedfs"
    if [ -x "$prefix/bin/weed" ] || command -v weed >/dev/null; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge seaweedfs=4
    else
        echo "Missing: SeaweedFS (weed), or micromamba to fetch it. The checks that need it skip or fail." >&2
    fi
}

# ntfy is the server through which the tests reach a phone.
need_ntfy() {
    local prefix="$tools/ntfy"
    if [ -x "$prefix/bin/ntfy" ] || command -v ntfy >/dev/null; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'ntfy>=2.21,<3'
    else
        echo "Missing: ntfy, or micromamba to fetch it. The checks that need it skip or fail." >&2
    fi
}

need git git
need git-lfs git-lfs
need curl curl
need jq jq
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need initdb postgresql
[ -x /usr/sbin/pgbouncer ] || need pgbouncer pgbouncer
[ -x /usr/sbin/nginx ] || need nginx nginx-light
need openssl openssl
need chromium chromium
need tmux tmux
need ps procps
need_node
need_seaweedfs
need_ntfy

if [ "${#packages[@]}" -eq 0 ]; then
    echo "No system package is missing."
elif [ -n "${CI:-}" ] && [ "$(id -u)" -eq 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
else
    echo "Missing: ${packages[*]}. Until you install them, the checks that need them skip or fail." >&2
fi
