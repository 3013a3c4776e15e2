#!/usr/bin/env bash
# build.sh build|push REGISTRY TAG IMAGE...: what `make images` and `make push-images` run.
# Reads BUILDER, BUILD_FLAGS, BASE_IMAGE and S3A from the environment.
set -euo pipefail
cd "$(dirname "$0")/.."
action=$1 registry=$2 tag=$3
shift 3

fail() { echo "$*" >&2; exit 2; }

for image in "$@"; do
  case $image in
    light | spark | tensorflow | tensorflow-cuda | petastorm) ;;
    *) fail "There is no image '$image'. IMAGES takes light, spark, tensorflow, tensorflow-cuda and petastorm." ;;
  esac
done

builder=${BUILDER:-}
for candidate in docker podman buildah; do
  # `info` fails for a client that has no engine.
  if [ -z "$builder" ] && "$candidate" info >/dev/null 2>&1; then builder=$candidate; fi
done
[ -n "$builder" ] || fail "None of docker, podman and buildah works here. Install or start one, or name it as BUILDER."

read -ra flags <<<"${BUILD_FLAGS:-}"
flags+=(--file images/Dockerfile)
[ "$(basename "$builder")" != buildah ] || flags+=(--layers) # The others cache layers unasked.
[ -z "${BASE_IMAGE:-}" ] || flags+=(--build-arg "BASE_IMAGE=$BASE_IMAGE")
[ -z "${S3A:-}" ] || flags+=(--build-arg "S3A=$S3A")

for image in "$@"; do
  name=$registry/trimtab-$image:$tag
  if [ "$action" = push ]; then
    "$builder" push "$name"
  else
    "$builder" build "${flags[@]}" --target "$image" --tag "$name" .
  fi
done
