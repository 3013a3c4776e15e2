#!/bin/bash
# PID 1 of the cluster's namespaces. Started by up.sh only.
set -euo pipefail; . "$(dirname "$0")/common.sh"; MODE=$1
[ $$ = 1 ] || { echo "use up.sh" >&2; exit 1; }
. "$HERE/node.sh"
hostname node1; cd "$S"
private_view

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
for n in 1 2; do conf kubelet$n /O=system:nodes/CN=system:node:node$n "subjectAltName=IP:10.200.0.$n"; done
conf proxy /CN=system:kube-proxy

# ---- control plane. It gives up a dead node after 40 s, where a usual cluster takes 6 minutes.
start etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 --initial-cluster default=http://127.0.0.1:2380
start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $NODE_IP --advertise-address $NODE_IP \
  --service-cluster-ip-range 10.96.0.0/24 --authorization-mode Node,RBAC --client-ca-file pki/ca.crt \
  --tls-cert-file pki/api.crt --tls-private-key-file pki/api.key \
  --service-account-issuer https://kubernetes.default.svc --service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key \
  --default-unreachable-toleration-seconds 10 \
  --kubelet-client-certificate pki/admin.crt --kubelet-client-key pki/admin.key --kubelet-preferred-address-types InternalIP
wait_for 60 kubectl get --raw /readyz; t apiserver ready
start kcm kube-controller-manager --kubeconfig kcm.conf --leader-elect=false --secure-port 0 --use-service-account-credentials \
  --service-account-private-key-file pki/sa.key --root-ca-file pki/ca.crt --flex-volume-plugin-dir "$S/flex" \
  --node-monitor-grace-period 30s
start scheduler kube-scheduler --kubeconfig sched.conf --leader-elect=false --secure-port 0
wait_for 60 kubectl get serviceaccount default; t control plane ready

if [ "$MODE" != control ]; then
  cat >Corefile <<E
.:53 {
  bind $NODE_IP
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $S/admin.conf x
  }
}
E
  if [ "$MODE" = nodes ]; then mkdir node2; touch node2/boot; start node2 keep_second_node; fi
  start_node 1 "$MODE"
  start coredns coredns -conf Corefile
  [ "$MODE" != nodes ] || wait_for 600 test -e node2/ready
fi
touch ready
exec catatonit -P
