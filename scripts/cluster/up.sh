#!/bin/bash
# up.sh [node|control]: starts the cluster. `control` is the control plane alone; `node` needs images.sh to have run.
set -euo pipefail; . "$(dirname "$0")/common.sh"; MODE=${1:-node}
[ ! -e "$S" ] || { echo "state exists: run down.sh first" >&2; exit 1; }
mkdir -p "$S"/{home,log,pki}
ip netns add $NS                       # no veth to the machine, no default route
ip -n $NS link set lo up
ip -n $NS link add node0 type bridge; ip -n $NS addr add $NODE_IP/32 dev node0; ip -n $NS link set node0 up
# One new child of our CURRENT cgroup in each hierarchy, so the caller's limits still apply.
while IFS=: read -r _ ctl path; do
  ctl=${ctl#name=}; parent=/sys/fs/cgroup/${ctl:-unified}${path%/}; d=$parent/$NS
  mkdir "$d"; echo "$d" >>"$S/cgroups"
  if [ "$ctl" = cpuset ]; then cat "$parent/cpuset.cpus" >"$d/cpuset.cpus"; cat "$parent/cpuset.mems" >"$d/cpuset.mems"; fi
done </proc/self/cgroup
(
  while read -r d; do echo $BASHPID >"$d/cgroup.procs"; done <"$S/cgroups"
  exec setsid ip netns exec $NS unshare --mount --propagation private --pid --fork --kill-child --mount-proc \
    --uts --ipc --cgroup "${CLEAN_ENV[@]}" bash "$HERE/inner.sh" "$MODE"
) </dev/null >"$S/log/inner.log" 2>&1 &
outer=$!
wait_for 5 pgrep -P $outer; pgrep -P $outer >"$S/init.pid"
until [ -e "$S/ready" ]; do kill -0 $outer 2>/dev/null || { cat "$S/log/inner.log"; exit 1; }; sleep 0.5; done
grep '^==' "$S/log/inner.log"
