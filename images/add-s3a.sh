#!/bin/sh
# Has Spark fetch the S3A connector that matches its Hadoop, with the AWS SDK, and keeps the jars on its class path.
set -eu
jars=$(python -c 'import pyspark; print(pyspark.__path__[0])')/jars
version=$(basename "$jars"/hadoop-client-api-*.jar .jar)
scratch=$(mktemp -d)
touch "$scratch/nothing.py"
spark-submit --conf "spark.jars.ivy=$scratch" \
  --packages "org.apache.hadoop:hadoop-aws:${version#hadoop-client-api-}" "$scratch/nothing.py"
cp "$scratch"/jars/*.jar "$jars"
rm -r "$scratch"
