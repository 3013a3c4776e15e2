#!/bin/bash
# test.sh node|nodes COMMAND...: builds the images, starts the cluster, runs the command inside it, and always takes it down.
set -euo pipefail; . "$(dirname "$0")/common.sh"
[ ! -e "$S" ] || { echo "A test cluster is up, or was left behind. Run $HERE/down.sh first." >&2; exit 2; }
"$HERE/install.sh"
"$HERE/images.sh"
trap '"$HERE/down.sh"' EXIT
trap 'exit 130' INT TERM HUP
"$HERE/up.sh" "$1"
"$HERE/in.sh" "${@:2}"
