#!/bin/bash
# Hands the node the layers that it lacks. up.sh does this; after another images.sh, run `in.sh load.sh`.
set -euo pipefail; . "$(dirname "$0")/common.sh"
[[ "$(hostname)" = node[12] ]] || { echo "run this through in.sh" >&2; exit 1; }
cd "$LAYOUT"
present=$(ctr -n k8s.io content ls -q)
files=(oci-layout index.json)
for blob in blobs/sha256/*; do grep -qx "sha256:${blob##*/}" <<<"$present" || files+=("$blob"); done
tar -c "${files[@]}" | ctr -n k8s.io images import -
