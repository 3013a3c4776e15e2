# Targets: light, spark, tensorflow, tensorflow-cuda, petastorm. The context is the repository's root. See docs/images.md.
# Packages come first and are shared between the targets; Trimtab itself is each image's last layer.
# They are pinned to the versions in requirements/dev.txt, or for Petastorm in requirements/petastorm.txt.
# The CUDA image has NVIDIA's CUDA 12 libraries, and the node supplies the driver.
# Another base needs Python 3.11 as python3 with venv, and apt-get with openjdk-17-jre-headless.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS environment
USER 0
# Nothing can write bytecode to a read-only root, and the official Python images ship their library without it.
RUN groupadd --gid 10001 trimtab \
 && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home --no-log-init trimtab \
 && install -d -o 10001 -g 10001 /store \
 && python3 -m compileall -q -x '/(tests?|site-packages)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
 && python3 -m venv /opt/trimtab
COPY images/install-pinned.sh /usr/local/bin/install-pinned
ENV PATH=/opt/trimtab/bin:$PATH \
    HOME=/tmp \
    USER=trimtab \
    NSS_UNKNOWN_HOME=/tmp \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    GIT_PYTHON_REFRESH=quiet \
    MLFLOW_DISABLE_TELEMETRY=true
WORKDIR /tmp
ENTRYPOINT ["trimtab"]

FROM environment AS light-packages
COPY requirements/image-light.txt /opt/trimtab/requirements/
RUN install-pinned -r /opt/trimtab/requirements/image-light.txt

FROM light-packages AS spark-packages
# Spark's launch scripts call ps. Hadoop needs a name for its user id, and libnss-unknown has one for any.
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      libnss-unknown openjdk-17-jre-headless procps >/dev/null \
 && apt-get clean && rm -rf /var/lib/apt/lists/* /tmp/hsperfdata_root
COPY requirements/image-spark.txt /opt/trimtab/requirements/
RUN install-pinned -r /opt/trimtab/requirements/image-spark.txt
COPY images/add-s3a.sh /usr/local/bin/add-s3a
# With true, Spark downloads hadoop-aws and the AWS SDK during the build. A store on S3 needs neither.
ARG S3A=false
RUN case "$S3A" in true) add-s3a ;; false) ;; *) echo "S3A is '$S3A'. Use true or false." >&2; exit 2 ;; esac

FROM light-packages AS tensorflow-packages
COPY requirements/image-tensorflow.txt /opt/trimtab/requirements/
# The headers, a fifth of the package, serve only to compile custom operations.
RUN install-pinned -r /opt/trimtab/requirements/image-tensorflow.txt \
 && rm -r /opt/trimtab/lib/python3*/site-packages/tensorflow/include

FROM tensorflow-packages AS cuda-packages
COPY requirements/image-tensorflow-cuda.txt /opt/trimtab/requirements/
RUN install-pinned -r /opt/trimtab/requirements/image-tensorflow-cuda.txt

# The library needs older releases than the light image holds, so these packages share no layer with it.
FROM environment AS petastorm-packages
COPY requirements/image-petastorm.txt /opt/trimtab/requirements/
RUN install-pinned -r /opt/trimtab/requirements/image-petastorm.txt \
 && rm -r /opt/trimtab/lib/python3*/site-packages/tensorflow/include /opt/trimtab/lib/python3*/site-packages/pyspark/jars

FROM environment AS code
COPY requirements/image-build.txt /source/
RUN install-pinned -r /source/image-build.txt
COPY pyproject.toml README.md LICENSE /source/
COPY components/trimtab /source/components/trimtab
RUN install-pinned --no-build-isolation --no-warn-script-location --root /installed /source

FROM light-packages AS light
USER 10001:10001
COPY --from=code /installed/opt/trimtab /opt/trimtab

FROM spark-packages AS spark
USER 10001:10001
COPY --from=code /installed/opt/trimtab /opt/trimtab

FROM tensorflow-packages AS tensorflow
USER 10001:10001
COPY --from=code /installed/opt/trimtab /opt/trimtab

FROM cuda-packages AS tensorflow-cuda
# GKE mounts the driver there, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
COPY --from=code /installed/opt/trimtab /opt/trimtab

FROM petastorm-packages AS petastorm
USER 10001:10001
COPY --from=code /installed/opt/trimtab /opt/trimtab
