# Sourced by the other scripts. Everything that they write goes under $W.
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
W=${CLUSTER_DIR:-$HOME/.cache/trimtab-cluster}
S=$W/state
LAYOUT=$W/oci
NS=trimtab-cluster
NODE_IP=10.200.0.1
CLEAN_ENV=(env -i CLUSTER_DIR="$W" PATH="$W/env/bin:/usr/sbin:/usr/bin:/sbin:/bin" HOME="$S/home" KUBECONFIG="$S/admin.conf")

# wait_for SECONDS COMMAND...
wait_for() {
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $end ] || { echo "timeout: $*" >&2; return 1; }
    sleep 0.5
  done
}

# start NAME COMMAND...: in the background, with its output in the state's log folder.
start() { local n=$1; shift; "$@" >"$S/log/$n.log" 2>&1 & }
t() { echo "== ${SECONDS}s $*"; }

# isolated NAME FOLDER COMMAND...: runs it as PID 1 of new namespaces, in the network namespace NAME.
# It gets one new child of our CURRENT cgroup in each hierarchy, so the caller's limits still apply.
isolated() {
  local name=$1 folder=$2 ctl path parent d; shift 2
  : >"$folder/cgroups"
  while IFS=: read -r _ ctl path; do
    ctl=${ctl#name=}; parent=/sys/fs/cgroup/${ctl:-unified}${path%/}; d=$parent/$name
    mkdir -p "$d"; echo "$d" >>"$folder/cgroups"
    if [ "$ctl" = cpuset ]; then cat "$parent/cpuset.cpus" >"$d/cpuset.cpus"; cat "$parent/cpuset.mems" >"$d/cpuset.mems"; fi
  done </proc/self/cgroup
  (
    while read -r d; do echo $BASHPID >"$d/cgroup.procs"; done <"$folder/cgroups"
    exec setsid ip netns exec "$name" unshare --mount --propagation private --pid --fork --kill-child --mount-proc \
      --uts --ipc --cgroup "${CLEAN_ENV[@]}" "$@"
  ) </dev/null &
  OUTER=$!
  wait_for 5 pgrep -P $OUTER; pgrep -P $OUTER >"$folder/init.pid"
}
