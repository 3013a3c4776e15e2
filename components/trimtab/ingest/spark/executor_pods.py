"""Executors as pods of the Spark image, for `spark.master: k8s://`."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from tempfile import NamedTemporaryFile
from typing import NoReturn

from trimtab.errors import InputError, StepFailed
from trimtab.spec.kubernetes import Pod, Workers
from trimtab.spec.pipeline import Pipeline, Settings
from trimtab.spec.pods import NO_SIDECAR, POD_LABEL

IMAGE_VARIABLE = "TRIMTAB_SPARK_IMAGE"
"""Set by the Helm chart."""
_OWN_PODS = re.compile(r"spark\.kubernetes\.(executor\.)?(container\.image|podTemplateFile)")
_RIGHTS = (("create", "pods"), ("watch", "pods"), ("deletecollection", "pods"), ("create", "configmaps"))
_UNMADE_SECONDS = 120
_BACKEND = "org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend"
_OPTIONS = {
    "--driver-url": "SPARK_DRIVER_URL",
    "--executor-id": "SPARK_EXECUTOR_ID",
    "--cores": "SPARK_EXECUTOR_CORES",
    "--app-id": "SPARK_APPLICATION_ID",
    "--hostname": "SPARK_EXECUTOR_POD_IP",
    "--resourceProfileId": "SPARK_RESOURCE_PROFILE_ID",
    "--podName": "SPARK_EXECUTOR_POD_NAME",
}


@contextmanager
def executor_settings(pipeline: Settings) -> Iterator[dict[str, str]]:
    """Settings for pods that are like the step's own, and end with it. None where `spark.conf` describes the pods."""
    spark, image = pipeline.spark, os.environ.get(IMAGE_VARIABLE)
    if not (image and spark.master.startswith("k8s://")) or any(map(_OWN_PODS.fullmatch, spark.conf)):
        yield {}
        return
    from trimtab.workers.kubernetes.api import Cluster
    from trimtab.workers.kubernetes.objects import companion_pod

    cluster = Cluster()
    # Spark would ask for its pods again and again, and never fail.
    if lacking := [f"{verb} {kind}" for verb, kind in _RIGHTS if not cluster.may(verb, kind)]:
        raise InputError(
            f"spark.master: this service account may not {', '.join(lacking)}, which executors need. "
            "Set the chart's rbac.sparkExecutors to true."
        )
    owner, release = cluster.own_pod(), os.environ.get("TRIMTAB_RELEASE", "trimtab")
    settings = pipeline.kubernetes.for_step("materialize") if isinstance(pipeline, Pipeline) else Pod()
    pod = companion_pod(owner, os.environ, settings, {"name": "executor", "image": image})
    labels = {POD_LABEL: release, "app.kubernetes.io/component": "executor"}
    # Spark sizes its pods itself. It sets no limit on their CPU, which a quota may demand as it did of the step.
    has_limit, cores = "cpu" in settings.resources.get("limits", {}), str(spark.conf.get("spark.executor.cores", 1))
    settings = settings.under(Pod(labels=NO_SIDECAR)).model_copy(update={"resources": {}})
    with NamedTemporaryFile("w", prefix="trimtab-executor-", suffix=".json") as file:
        template = settings.applied({"metadata": {"labels": labels}, "spec": pod}, {})
        json.dump({"apiVersion": "v1", "kind": "Pod", **template}, file)
        file.flush()
        yield {
            "spark.kubernetes.container.image": image,
            "spark.kubernetes.container.image.pullPolicy": pod["containers"][0]["imagePullPolicy"],
            "spark.kubernetes.executor.podTemplateFile": file.name,
            "spark.kubernetes.namespace": cluster.namespace,
            "spark.kubernetes.driver.pod.name": owner["metadata"]["name"],
            # Any pod can reach the driver's port, and Spark deserialises what it is sent. It makes the secret.
            "spark.authenticate": "true",
            "spark.python.daemon.module": "trimtab.ingest.spark.daemon",
        } | ({"spark.kubernetes.executor.limit.cores": cores} if has_limit else {})


def wait_for_an_executor(pipeline: Settings, application: str) -> None:
    """To Spark, pods that never find a place are no failure, so a job would wait for good."""
    from trimtab.workers.kubernetes.api import POLL_SECONDS, Cluster
    from trimtab.workers.kubernetes.objects import why_pending

    cluster, began = Cluster(), time.monotonic()
    most = (pipeline.kubernetes.workers if isinstance(pipeline, Pipeline) else Workers()).wait_seconds
    while True:
        pods = cluster.pods(f"spark-app-selector={application}")
        if any(pod["status"]["phase"] != "Pending" for pod in pods):
            return
        if time.monotonic() > began + (most if pods else _UNMADE_SECONDS):
            reason = why_pending(pods[0]) if pods else "Kubernetes made none of their pods; the step's log has why"
            raise StepFailed(f"Spark's executors found no place: {reason}. Ask for less in spark.conf.")
        time.sleep(POLL_SECONDS)


def become_executor() -> NoReturn:
    """Spark describes the executor in its pod's environment."""
    if absent := [name for name in (*_OPTIONS.values(), "SPARK_EXECUTOR_MEMORY") if name not in os.environ]:
        raise InputError(f"{absent[0]} is not set. Only Spark runs this command, in an executor's pod.")
    home, memory = str(files("pyspark")), os.environ["SPARK_EXECUTOR_MEMORY"]
    numbered = {int(found[1]): name for name in os.environ if (found := re.fullmatch(r"SPARK_JAVA_OPT_(\d+)", name))}
    folders = [os.environ.get(name) for name in ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "SPARK_CLASSPATH")]
    command = ["java", *(os.environ[numbered[index]] for index in sorted(numbered)), f"-Xms{memory}", f"-Xmx{memory}"]
    command += ["-cp", os.pathsep.join([*filter(None, folders), f"{home}/jars/*"]), _BACKEND]
    command += [part for option, name in _OPTIONS.items() for part in (option, os.environ[name])]
    os.execvpe("java", command, {**os.environ, "SPARK_HOME": home})
