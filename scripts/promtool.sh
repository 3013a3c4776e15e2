#!/bin/sh
# Runs Prometheus's promtool: from the PATH, or else unpacked from Debian's package, whose installation would start a server.
set -eu
command -v promtool >/dev/null && exec promtool "$@"
folder=$(cd "$(dirname "$0")/.." && pwd)/.tools/prometheus
if [ ! -x "$folder/usr/bin/promtool" ]; then
  mkdir -p "$folder"
  (cd "$folder" && { apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; } &&
    dpkg -x prometheus_*.deb .) >&2 </dev/null || { echo "Put Prometheus's promtool on the PATH." >&2; exit 1; }
fi
exec "$folder/usr/bin/promtool" "$@"
