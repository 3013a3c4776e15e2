#!/bin/sh
# Spark needs Java 17 or newer.
has_java() {
  version=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
  [ "${version:-0}" -ge 17 ]
}
has_java && exit 0
for package in openjdk-17-jre-headless openjdk-21-jre-headless; do
  "$(dirname "$0")/apt-install.sh" $package && break
done
has_java && exit 0
echo "Spark needs Java 17: run 'sudo apt-get install openjdk-17-jre-headless' or 'brew install openjdk@17', and point JAVA_HOME at it or unset it." >&2
exit 1
