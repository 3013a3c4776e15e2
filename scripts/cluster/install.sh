#!/bin/bash
# Installs what the other scripts need and this machine lacks.
set -euo pipefail; . "$(dirname "$0")/common.sh"
fail() { echo "$*" >&2; exit 2; }
[ "$(id -u)" = 0 ] || fail "The test cluster needs root. Run it as root, on a machine that you can throw away."
grep -qx VERSION_CODENAME=bookworm /etc/os-release || fail "The test cluster needs Debian 12."
[ "$(stat -fc %T /sys/fs/cgroup)" != cgroup2fs ] || fail "The test cluster needs cgroup v1. Boot with systemd.unified_cgroup_hierarchy=0."
mkdir -p "$W"

if [ ! -x "$W/env/bin/coredns" ]; then
  command -v micromamba >/dev/null || fail "The test cluster takes Kubernetes from conda-forge. Put micromamba on the PATH."
  # Later releases of Kubernetes drop cgroup v1 and Debian 12's containerd.
  micromamba create -y -q -p "$W/env" -c conda-forge \
    kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd kubernetes-helm coredns
fi

packages=(buildah containerd runc containernetworking-plugins debootstrap iptables conntrack catatonit iproute2 jq openssl procps
  skopeo fuse3)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade "${packages[@]}"
fi
