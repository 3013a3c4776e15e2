#!/bin/sh
# Installs a Debian package where that takes no password. Fails quietly where it cannot.
set -e
command -v apt-get >/dev/null
if [ "$(id -u)" = 0 ]; then as_root=; else as_root="sudo -n"; $as_root true 2>/dev/null; fi
echo "Installing $1" >&2
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
