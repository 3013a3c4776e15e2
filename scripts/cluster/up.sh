#!/bin/bash
# up.sh [node|nodes|control]: starts the cluster with one node, with two, or with none. Nodes need images.sh to have run.
# To keep a node up between test runs: install.sh, images.sh and up.sh, then `in.sh .venv/bin/pytest tests/cluster`.
# down.sh ends it, and also cleans up after an up.sh that failed.
set -euo pipefail; . "$(dirname "$0")/common.sh"; MODE=${1:-node}
[ ! -e "$S" ] || { echo "state exists: run down.sh first" >&2; exit 1; }
mkdir -p "$S"/{home,log,pki}
ip netns add $NS                       # no veth to the machine, no default route
ip -n $NS link set lo up
ip -n $NS link add node0 type bridge; ip -n $NS addr add $NODE_IP/24 dev node0; ip -n $NS link set node0 up
isolated $NS "$S" bash "$HERE/inner.sh" "$MODE" >"$S/log/inner.log" 2>&1
until [ -e "$S/ready" ]; do kill -0 $OUTER 2>/dev/null || { cat "$S/log/inner.log"; exit 1; }; sleep 0.5; done
grep '^==' "$S/log/inner.log"
