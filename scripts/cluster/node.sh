#!/bin/bash
# What makes a node. inner.sh sources it for the first; run as a program, it is PID 1 of the second's namespaces.

# A private view of the machine, with its state in the working folder.
private_view() {
  mount -t tmpfs tmpfs /run
  for d in var/lib var/log; do mkdir -p "$PWD/$d"; mount --bind "$PWD/$d" /$d; done
  mount -t tmpfs tmpfs /sys/fs/cgroup      # mounted again in our cgroup namespace: "/" is our own child cgroup
  while IFS=: read -r _ ctl _; do
    d=/sys/fs/cgroup/${ctl#name=}
    case $ctl in
      "") mkdir "${d}unified"; mount -t cgroup2 cgroup2 "${d}unified";;
      name=*) mkdir "$d"; mount -t cgroup -o "none,$ctl" cgroup "$d";;
      *) mkdir "$d"; mount -t cgroup -o "$ctl" cgroup "$d";;
    esac
  done </proc/self/cgroup
  mount -o remount,bind,ro /sys
  mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net   # net/ is per-netns and stays writable
  mount -o remount,bind,ro /proc/sys
  mkdir -p mask
  for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
            kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    k=${kv%=*}; echo "${kv#*=}" >"mask/${k//\//.}"; mount --bind "mask/${k//\//.}" "/proc/sys/$k"
  done
  mount --make-rshared /                   # new peer groups; we were made private first
}

# start_node NUMBER MODE. Among several nodes, each has /var/lib/shared as a mount of its own.
start_node() {
  local n=$1
  mkdir -p cni
  cat >cni/10-bridge.conflist <<E
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.$n.0/24"}]]}}]}
E
  cat >containerd.toml <<E
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:dev"
  restrict_oom_score_adj = true   # no CAP_SYS_RESOURCE here: do not ask for a lower OOM score
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "$PWD/cni"
E
  cat >kubelet.yaml <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $S/pki/ca.crt}}
tlsCertFile: $S/pki/kubelet$n.crt
tlsPrivateKeyFile: $S/pki/kubelet$n.key
cgroupDriver: cgroupfs
cgroupRoot: /                 # the root of our cgroup namespace, not the machine's
enforceNodeAllocatable: []
protectKernelDefaults: true   # fail rather than write a tunable
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%", imagefs.inodesFree: "0%"}
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
volumePluginDir: $PWD/flex
resolvConf: ""
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
E
  if [ "$2" = nodes ]; then
    mkdir -p "$S/shared" /var/lib/shared
    start shared$n "$HERE/../../.venv/bin/python" "$HERE/caching_mount.py" "$S/shared" /var/lib/shared
    wait_for 30 mountpoint /var/lib/shared
  fi
  start containerd$n containerd --config containerd.toml
  wait_for 60 ctr version
  [ -e imported ] || { "$HERE/load.sh"; touch imported; t images imported; }
  start kubelet$n kubelet --config kubelet.yaml --kubeconfig "$S/kubelet$n.conf" --node-ip 10.200.0.$n
  wait_for 90 kubectl wait --for=condition=Ready node/node$n --timeout=1s
  start proxy$n kube-proxy --kubeconfig "$S/proxy.conf" --proxy-mode iptables --cluster-cidr 10.244.0.0/16 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
  t node$n ready
}

# Boots the second node whenever the file node2/boot appears. Its disk lasts from one boot to the next.
keep_second_node() {
  while :; do
    until [ -e "$S/node2/boot" ]; do sleep 0.5; done
    rm -f "$S"/node2/{boot,ready}
    ip link del to-node2 2>/dev/null || true; ip netns del node2 2>/dev/null || true
    ip netns add node2
    ip link add to-node2 type veth peer name eth0 netns node2; ip link set to-node2 master node0 up
    ip -n node2 link set lo up; ip -n node2 addr add 10.200.0.2/24 dev eth0; ip -n node2 link set eth0 up
    ip -n node2 route add default via $NODE_IP
    ip route replace 10.244.2.0/24 via 10.200.0.2
    isolated node2 "$S/node2" bash "$HERE/node.sh"
    wait $OUTER || true
  done
}

if [ "${BASH_SOURCE[0]}" = "$0" ]; then
  set -euo pipefail; . "$(dirname "$0")/common.sh"
  [ $$ = 1 ] || { echo "use up.sh" >&2; exit 1; }
  hostname node2; cd "$S/node2"
  private_view
  start_node 2 nodes
  touch ready
  exec catatonit -P
fi
