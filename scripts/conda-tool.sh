#!/bin/sh
# Prints the path of a program: from PATH, or else installed from conda-forge under .tools/PACKAGE.
set -eu
if [ $# -ne 2 ]; then
  echo "Usage: $0 PACKAGE BINARY" >&2
  exit 2
fi
package=$1 binary=$2
command -v "$binary" && exit 0

prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/$package
if [ ! -x "$prefix/bin/$binary" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "$binary is not on PATH: install it, or install micromamba, which can fetch conda-forge's $package." >&2
    exit 1
  fi
  mkdir -p "$(dirname "$prefix")"
  micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$package" >"$prefix.log" 2>&1 || true
  if [ ! -x "$prefix/bin/$binary" ]; then
    echo "micromamba did not get $binary from conda-forge's $package: see $prefix.log, or put $binary on PATH." >&2
    exit 1
  fi
fi
echo "$prefix/bin/$binary"
