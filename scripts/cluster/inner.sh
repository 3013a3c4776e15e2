#!/bin/bash
# PID 1 of the cluster's namespaces. Started by up.sh only.
set -euo pipefail; . "$(dirname "$0")/common.sh"; MODE=$1
[ $$ = 1 ] || { echo "use up.sh" >&2; exit 1; }
t() { echo "== ${SECONDS}s $*"; }
start() { local n=$1; shift; "$@" >"$S/log/$n.log" 2>&1 & }
hostname node1; cd "$S"

# ---- private view of the machine
mount -t tmpfs tmpfs /run
for d in var/lib var/log; do mkdir -p "$S/$d"; mount --bind "$S/$d" /$d; done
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
mkdir mask
for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
          kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  k=${kv%=*}; echo "${kv#*=}" >"mask/${k//\//.}"; mount --bind "mask/${k//\//.}" "/proc/sys/$k"
done
mount --make-rshared /                   # new peer groups; we were made private first

# ---- throw-away PKI
key() { openssl ecparam -name prime256v1 -genkey -noout -out "pki/$1.key"; }
key ca; openssl req -x509 -new -key pki/ca.key -subj /CN=test-ca -days 2 -addext keyUsage=critical,keyCertSign -out pki/ca.crt
key sa; openssl ec -in pki/sa.key -pubout -out pki/sa.pub 2>/dev/null
cert() { key "$1"; openssl req -new -key "pki/$1.key" -subj "$2" | openssl x509 -req -CA pki/ca.crt -CAkey pki/ca.key -days 2 \
  -extfile <(echo "extendedKeyUsage=serverAuth,clientAuth"; echo "${3:-}") -out "pki/$1.crt" 2>/dev/null; }
conf() { cert "$@"; cat >"$1.conf" <<E
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $S/pki/ca.crt}}]
users: [{name: u, user: {client-certificate: $S/pki/$1.crt, client-key: $S/pki/$1.key}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
E
chmod 600 "$1.conf"; }
cert api /CN=kube-apiserver "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
conf admin /O=system:masters/CN=admin; conf kcm /CN=system:kube-controller-manager; conf sched /CN=system:kube-scheduler
conf kubelet /O=system:nodes/CN=system:node:node1 "subjectAltName=IP:$NODE_IP"; conf proxy /CN=system:kube-proxy

# ---- control plane
start etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 --initial-cluster default=http://127.0.0.1:2380
start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $NODE_IP --advertise-address $NODE_IP \
  --service-cluster-ip-range 10.96.0.0/24 --authorization-mode Node,RBAC --client-ca-file pki/ca.crt \
  --tls-cert-file pki/api.crt --tls-private-key-file pki/api.key \
  --service-account-issuer https://kubernetes.default.svc --service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key \
  --kubelet-client-certificate pki/admin.crt --kubelet-client-key pki/admin.key --kubelet-preferred-address-types InternalIP
wait_for 60 kubectl get --raw /readyz; t apiserver ready
start kcm kube-controller-manager --kubeconfig kcm.conf --leader-elect=false --secure-port 0 --use-service-account-credentials \
  --service-account-private-key-file pki/sa.key --root-ca-file pki/ca.crt --flex-volume-plugin-dir "$S/flex"
start scheduler kube-scheduler --kubeconfig sched.conf --leader-elect=false --secure-port 0
wait_for 60 kubectl get serviceaccount default; t control plane ready

if [ "$MODE" = node ]; then
  mkdir cni
  cat >cni/10-bridge.conflist <<E
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24"}]]}}]}
E
  cat >containerd.toml <<E
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "$S/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:dev"
  restrict_oom_score_adj = true   # no CAP_SYS_RESOURCE here: do not ask for a lower OOM score
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "$S/cni"
E
  cat >kubelet.yaml <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $S/pki/ca.crt}}
tlsCertFile: $S/pki/kubelet.crt
tlsPrivateKeyFile: $S/pki/kubelet.key
cgroupDriver: cgroupfs
cgroupRoot: /                 # the root of our cgroup namespace, not the machine's
enforceNodeAllocatable: []
protectKernelDefaults: true   # fail rather than write a tunable
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%", imagefs.inodesFree: "0%"}
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
volumePluginDir: $S/flex
resolvConf: ""
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
E
  cat >Corefile <<E
.:53 {
  bind $NODE_IP
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $S/admin.conf x
  }
}
E
  start containerd containerd --config containerd.toml
  wait_for 20 ctr version
  "$HERE/load.sh"; t images imported
  start kubelet kubelet --config kubelet.yaml --kubeconfig kubelet.conf --node-ip $NODE_IP
  wait_for 60 kubectl wait --for=condition=Ready node/node1 --timeout=1s
  start proxy kube-proxy --kubeconfig proxy.conf --proxy-mode iptables --cluster-cidr 10.244.0.0/24 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
  start coredns coredns -conf Corefile
  t node ready
fi
touch ready
exec catatonit -P
