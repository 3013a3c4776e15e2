#!/bin/bash
# Builds localhost/trimtab-{light,spark,tensorflow}:{dev,released} without a registry, and leaves them where load.sh finds them.
# It runs outside the cluster's network namespace, because builds install packages.
set -euo pipefail; . "$(dirname "$0")/common.sh"
B=$W/build; mkdir -p "$B"
b() { "$HERE/buildah" "$@"; }
has() { b inspect --type image "$1" >/dev/null 2>&1; }

if ! has localhost/base:dev; then      # Debian with Python, from this machine's own mirror
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
  rm -rf --one-file-system "$B/rootfs"
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$B/rootfs" ${mirror:+"$mirror"} \
    >"$B/debootstrap.log"
  rm -f "$B"/rootfs/var/cache/apt/archives/*.deb
  c=$(b from scratch); b add -q "$c" "$B/rootfs" /
  b config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$c"
  b commit -q --rm "$c" localhost/base:dev; rm -rf --one-file-system "$B/rootfs"
fi
if ! has localhost/pause:dev; then     # what holds each pod's namespaces
  c=$(b from scratch); b add -q "$c" "$(readlink -f /usr/bin/catatonit)" /pause
  b config --entrypoint '["/pause","-P"]' "$c"; b commit -q --rm "$c" localhost/pause:dev
fi

CA=/etc/ssl/certs/ca-certificates.crt  # this machine's CA bundle, for RUN steps only
build() {
  make -C "$1" --no-print-directory images REGISTRY=localhost TAG="$2" IMAGES="light spark tensorflow" \
    BUILDER="$HERE/buildah" BASE_IMAGE=localhost/base:dev \
    BUILD_FLAGS="--isolation chroot --network host --pull-never --volume $CA:$CA:ro"
}
build "$HERE/../.." dev

# The last release, to upgrade from. Its code goes on today's packages, which spares building and loading them twice.
rm -rf --one-file-system "$W/released"; mkdir "$W/released"
git -C "$HERE/../.." archive 18bf043 | tar -x -C "$W/released"
rm -r "$W"/released/{images,requirements}; cp -r "$HERE"/../../{images,requirements} "$W/released"
build "$W/released" released

# One OCI layout for all, uncompressed: a layer is written once, however many images and builds share it.
# `buildah push` would compress every layer again each time.
for name in pause:dev trimtab-{light,spark,tensorflow}:{dev,released}; do
  unshare --mount --propagation private skopeo copy --quiet --dest-oci-accept-uncompressed-layers \
    "containers-storage:[overlay@$B/store+$B/run]localhost/$name" "oci:$LAYOUT:localhost/$name"
done

# Drop what only earlier builds used.
cd "$LAYOUT"
index=$(jq '.manifests |= map(select(.annotations["org.opencontainers.image.ref.name"]))' index.json)
echo "$index" >index.json
used=$(jq -r '.manifests[].digest[7:]' index.json | while read -r manifest; do
  echo "$manifest"; jq -r '(.config, .layers[]).digest[7:]' "blobs/sha256/$manifest"
done)
for blob in blobs/sha256/*; do grep -qx "${blob##*/}" <<<"$used" || rm "$blob"; done
