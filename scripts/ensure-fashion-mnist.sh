#!/bin/sh
# The slow tests and the benchmark read Fashion-MNIST (Zalando Research, MIT licence) from Debian's package.
[ -f "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}/train-images-idx3-ubyte.gz" ] && exit 0
"$(dirname "$0")/apt-install.sh" dataset-fashion-mnist && exit 0
echo "Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to a folder with its train-*-ubyte.gz files." >&2
exit 1
