#!/bin/sh
# pip install, for exactly what is named.
# With SOURCE_DATE_EPOCH set, bytecode is checked against its source's hash. Layers do not keep times exactly.
SOURCE_DATE_EPOCH=315532800 exec python -m pip install --quiet --no-deps --no-cache-dir \
  --disable-pip-version-check --root-user-action ignore --timeout 180 "$@"
