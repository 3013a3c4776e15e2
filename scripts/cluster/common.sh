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
