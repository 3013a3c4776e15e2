#!/bin/sh
# The slow tests open MLflow in the Chromium that is on the PATH.
command -v chromium >/dev/null && exit 0
"$(dirname "$0")/apt-install.sh" chromium && exit 0
echo "Install Debian's chromium, or put a Chromium or Chrome on the PATH under the name chromium." >&2
exit 1
